package config_test

import (
	"testing"
	"time"

	"github.com/quotaproxy/quotaproxy/config"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]config.Size{
		"0": 0, "512": 512, "010": 10, "512B": 512, "3 bytes": 3, "1KiB": 1024, "1ki": 1024, "1KB": 1000, "1k": 1000,
		"2 mib": 2 << 20, "2\u00a0MiB": 2 << 20, "100m": 100e6, "1.5Gi": 3 << 29, ".5GB": 5e8, "1.001KB": 1001, "0.1KiB": 102, "1EiB": 1 << 60,
	} {
		got, err := config.ParseSize(text)
		if err != nil || got != want {
			t.Errorf("ParseSize(%q) = %d, %v; want %d", text, got, err, want)
		}
		if again, err := config.ParseSize(want.String()); err != nil || again != want {
			t.Errorf("%d prints as %s, which reads as %d, %v", want, want, again, err)
		}
	}
	for _, text := range []string{"", "MiB", "-1", "1,5Gi", "1.000", "1 000", "1e3", "0x10", "2EiB", "18446744073709551616", "1iB", "5 bits"} {
		if got, err := config.ParseSize(text); err == nil {
			t.Errorf("ParseSize(%q) = %d, want an error", text, got)
		}
	}
}

func TestParseRate(t *testing.T) {
	for text, per := range map[string]time.Duration{
		"1KiB/s": time.Second, "1Ki/Min": time.Minute, "1KiB/m": time.Minute, "1024 / hour": time.Hour, "1KiB/5min": 5 * time.Minute,
		"1KiB/day": 24 * time.Hour, "1KiB/2 days": 48 * time.Hour, "1KiB/1d12h": 36 * time.Hour,
	} {
		got, err := config.ParseRate(text)
		again, _ := config.ParseRate(got.String())
		if want := (config.Rate{Bytes: 1024, Per: per}); err != nil || got != want || again != want {
			t.Errorf("ParseRate(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"1KiB", "1KiB/", "1KiB/0s", "1KiB/-1s", "/s", "1KiB/month", "1KiB/1.5d", "1KiB/999999d"} {
		if got, err := config.ParseRate(text); err == nil {
			t.Errorf("ParseRate(%q) = %v, want an error", text, got)
		}
	}
}
