package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestLayoutIsChecked(t *testing.T) {
	for layout, want := range map[string]string{
		"Kubernetes": "<nil>", "KCP": "layout: kcp, so it spans several clusters", "k3s": "is not kubernetes or kcp",
	} {
		_, err := Parse([]byte("{apiserver: {rule: r}, quotas: [{name: r, kubernetes: {layout: " + layout + "}}]}"))
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", layout, err, want)
		}
	}
}
