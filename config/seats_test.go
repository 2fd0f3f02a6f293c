package config

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestSeatsAreReadAndStored(t *testing.T) {
	for written, stored := range map[string]string{
		`8`: `8`, `"8"`: `8`, `1_000`: `1000`, `auto`: `"auto"`, `" Auto"`: `"auto"`, `UNLIMITED`: `"unlimited"`,
		`0`: "", `-1`: "", `-2`: "", `10001`: "", `2.5`: "", `none`: "",
	} {
		s, err := ParseSettings([]byte("max_concurrency: " + written))
		if stored == "" {
			if err == nil || !strings.Contains(err.Error(), "auto, unlimited or a whole number") {
				t.Errorf("%s: got %v", written, err)
			}
			continue
		}
		got, _ := json.Marshal(s)
		var again Settings
		if err != nil || string(got) != `{"max_concurrency":`+stored+`}` || json.Unmarshal(got, &again) != nil || *again.MaxConcurrency != *s.MaxConcurrency {
			t.Errorf("%s is stored as %s; error: %v", written, got, err)
		}
	}
}
