package config

import "testing"

func TestCheckNotEmpty(t *testing.T) {
	for text, empty := range map[string]bool{
		"": true, " \r\n\t": true, "\ufeff# rules\r\n": true, "---\n...\n": true, "\xff\xfe#\x00a\x00\n\x00": true, "\x00\x00\x00": true,
		"quotas: [] # none": false, "# rules\rquotas: []": false, "\xff\xfe{\x00}\x00": false, "--- {}": false,
	} {
		if err := CheckNotEmpty("q.yaml", text); (err != nil) != empty {
			t.Errorf("%q: %v", text, err)
		}
	}
}
