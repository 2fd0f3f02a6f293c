package config

import (
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Size is a number of bytes.
type Size int64

var sizeSyntax = regexp.MustCompile(`^\+?(\d+\.?\d*|\.\d+)[\s\p{Zs}]*(?:([kmgtpe])(i?))?(?:b|bytes?)?$`)

// ParseSize reads a size such as "512", "2 MiB", "1.5Gi" or "10MB". KiB and
// Ki are binary, KB and K decimal, and letter case does not matter. A fraction
// of a byte is dropped.
func ParseSize(text string) (Size, error) {
	clean := strings.ToLower(strings.TrimSpace(text))
	parts := sizeSyntax.FindStringSubmatch(clean)
	switch {
	case len(clean) > 64:
		return 0, fmt.Errorf("%.20q… is too long for a size", text)
	case strings.HasPrefix(clean, "-"):
		return 0, fmt.Errorf("size %q is negative", text)
	case strings.Contains(clean, ","):
		return 0, fmt.Errorf("size %q has a comma: use a point for decimals (1.5Gi) and no thousands separator", text)
	case parts == nil:
		return 0, fmt.Errorf("%q is not a size: write a number and a unit, like 512KiB, 1.5Gi or 10MB", text)
	}
	bytes, _ := new(big.Rat).SetString(parts[1]) // sizeSyntax has checked it
	if parts[2] == "" && strings.Contains(parts[1], ".") {
		// "1.000" may be one byte or a thousand.
		return 0, fmt.Errorf("size %q has a point but no unit: write whole bytes, or add a unit like MiB", text)
	}
	if parts[2] != "" {
		base := big.NewRat(1000, 1)
		if parts[3] != "" {
			base = big.NewRat(1024, 1)
		}
		for range strings.Index("kmgtpe", parts[2]) + 1 {
			bytes.Mul(bytes, base)
		}
	}
	whole := new(big.Int).Quo(bytes.Num(), bytes.Denom())
	if !whole.IsInt64() || whole.Int64() > maxSize {
		return 0, fmt.Errorf("size %q is too large: the most is %s", text, Size(maxSize))
	}
	return Size(whole.Int64()), nil
}

// maxSize leaves room to add a reserve and a write to a limit without overflow.
const maxSize = 1 << 60

// String is exact: it uses the largest unit that divides s.
func (s Size) String() string {
	best := strconv.FormatInt(int64(s), 10) + "B"
	binary, decimal := Size(1), Size(1)
	for _, unit := range "KMGTPE" {
		binary, decimal = binary*1024, decimal*1000
		switch {
		case s == 0:
		case s%binary == 0:
			best = fmt.Sprintf("%d%ciB", s/binary, unit)
		case s%decimal == 0:
			best = fmt.Sprintf("%d%cB", s/decimal, unit)
		}
	}
	return best
}

// MarshalText implements encoding.TextMarshaler.
func (s Size) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler with ParseSize.
func (s *Size) UnmarshalText(text []byte) (err error) {
	*s, err = ParseSize(string(text))
	return err
}

// Rate is a budget of bytes written in each period.
type Rate struct {
	Bytes Size
	Per   time.Duration
}

// ParseRate reads a rate such as "64MiB/min", "1MB/s" or "1GiB/5m".
func ParseRate(text string) (Rate, error) {
	size, period, ok := strings.Cut(text, "/")
	if !ok {
		return Rate{}, fmt.Errorf("%q is not a rate: write a size and a period, like 64MiB/min", text)
	}
	bytes, err := ParseSize(size)
	if err != nil {
		return Rate{}, err
	}
	period = strings.TrimSpace(period)
	if period != "" && (period[0] < '0' || period[0] > '9') {
		period = "1" + period
	}
	per, err := ParseDuration(period)
	if err != nil || per <= 0 {
		return Rate{}, fmt.Errorf("rate %q has no usable period: write s, min, h, d, or a duration like 5m", text)
	}
	return Rate{bytes, per}, nil
}

func (r Rate) String() string {
	period := r.Per.String()
	switch r.Per {
	case time.Second:
		period = "s"
	case time.Minute:
		period = "min"
	case time.Hour:
		period = "h"
	case day:
		period = "d"
	}
	return r.Bytes.String() + "/" + period
}

// MarshalText implements encoding.TextMarshaler.
func (r Rate) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler with ParseRate.
func (r *Rate) UnmarshalText(text []byte) (err error) {
	*r, err = ParseRate(string(text))
	return err
}

var durationWords = strings.NewReplacer(" ", "", "seconds", "s", "second", "s", "sec", "s",
	"minutes", "m", "minute", "m", "min", "m", "hours", "h", "hour", "h", "hr", "h", "days", "d", "day", "d")

const day = 24 * time.Hour

var leadingDays = regexp.MustCompile(`^\d{1,5}d`)

// ParseDuration reads a duration such as "30s", "90 min" or "1d12h". A day is 24 hours.
func ParseDuration(text string) (time.Duration, error) {
	clean := leadingDays.ReplaceAllStringFunc(durationWords.Replace(strings.ToLower(text)), func(days string) string {
		n, _ := strconv.Atoi(strings.TrimSuffix(days, "d")) // leadingDays has checked it
		return strconv.Itoa(n*24) + "h"
	})
	d, err := time.ParseDuration(clean)
	if err != nil {
		return 0, fmt.Errorf("%q is not a duration: write a number and s, m, h or d, like 30s or 6h", text)
	}
	if d < 0 {
		return 0, fmt.Errorf("duration %q is negative", text)
	}
	return d, nil
}

// Percent is a percentage: 80 is 80%.
type Percent float64

// ParsePercent reads a percentage above 0 and up to 100, such as "80%". The
// sign is required, since "0.8" and "1" could be read in two ways.
func ParsePercent(text string) (Percent, error) {
	number, ok := strings.CutSuffix(strings.TrimSpace(text), "%")
	p, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if !ok || err != nil {
		return 0, fmt.Errorf("%q is not a percentage: write it with its sign, like 80%%", text)
	}
	if p > 0 && p <= 100 {
		return Percent(p), nil
	}
	return 0, fmt.Errorf("%q must be above 0%% and at most 100%%", text)
}

func (p Percent) String() string { return strconv.FormatFloat(float64(p), 'f', -1, 64) + "%" }

// MarshalText implements encoding.TextMarshaler.
func (p Percent) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler with ParsePercent.
func (p *Percent) UnmarshalText(text []byte) (err error) {
	*p, err = ParsePercent(string(text))
	return err
}

func parseCount(text string) (int64, error) {
	n, err := strconv.ParseInt(strings.ReplaceAll(strings.TrimSpace(text), "_", ""), 10, 64)
	switch {
	case n < 0:
		return 0, fmt.Errorf("%q is negative", text)
	case n > maxSize:
		return 0, fmt.Errorf("%q is too large", text)
	case err != nil:
		return 0, fmt.Errorf("%q is not a whole number: write digits only, like 50000", text)
	}
	return n, nil
}

func parseSwitch(text string) (bool, error) {
	i := slices.Index([]string{"false", "true", "no", "yes", "off", "on", "0", "1"}, strings.ToLower(text))
	if i < 0 {
		return false, fmt.Errorf("%q is not true or false", text)
	}
	return i%2 == 1, nil
}
