package config

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// Seats is a max_concurrency: a number, AutoSeats or UnlimitedSeats.
type Seats int64

// The values of Seats that are words, and the highest number.
const (
	AutoSeats      = Seats(keyspace.AutoSeats)
	UnlimitedSeats = Seats(keyspace.NoLimit)
	MaxSeats       = 10_000
)

// ParseSeats reads "auto", "unlimited", or a number from 1 to MaxSeats.
func ParseSeats(text string) (Seats, error) {
	text = strings.TrimSpace(text)
	for _, word := range []Seats{AutoSeats, UnlimitedSeats} {
		if strings.EqualFold(text, word.String()) {
			return word, nil
		}
	}
	n, err := parseCount(text)
	if err != nil || n < 1 || n > MaxSeats {
		return 0, fmt.Errorf("must be auto, unlimited or a whole number from 1 to %d, not %.20q", MaxSeats, text)
	}
	return Seats(n), nil
}

func (s Seats) String() string {
	switch s {
	case AutoSeats:
		return "auto"
	case UnlimitedSeats:
		return "unlimited"
	}
	return strconv.FormatInt(int64(s), 10)
}

// UnmarshalText implements encoding.TextUnmarshaler with ParseSeats.
func (s *Seats) UnmarshalText(text []byte) (err error) {
	*s, err = ParseSeats(string(text))
	return err
}

// MarshalYAML keeps a number a number, as earlier releases wrote it.
func (s Seats) MarshalYAML() (any, error) {
	if s > 0 {
		return int64(s), nil
	}
	return s.String(), nil
}

// MarshalJSON does the same.
func (s Seats) MarshalJSON() ([]byte, error) {
	value, _ := s.MarshalYAML()
	return json.Marshal(value)
}

// UnmarshalJSON reads what MarshalJSON writes.
func (s *Seats) UnmarshalJSON(data []byte) error {
	return s.UnmarshalText([]byte(strings.Trim(string(data), `"`)))
}
