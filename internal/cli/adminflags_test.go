package cli

import (
	"testing"

	"github.com/spf13/cobra"

	"github.com/quotaproxy/quotaproxy/config"
)

func TestAListenerOnEveryAddressIsAskedAtLoopback(t *testing.T) {
	t.Setenv("QUOTAPROXY_ADMIN", "")
	for listen, want := range map[string]string{
		":9": "127.0.0.1:9", "0.0.0.0:9": "127.0.0.1:9", "[::]:9": "127.0.0.1:9", "[::1]:9": "[::1]:9", "unix://admin.sock": "unix://admin.sock",
	} {
		f := addAdminFlags(new(cobra.Command))
		*f.config = configFlag{"file", &config.Config{Admin: config.Admin{Listen: listen}}}
		if _, err := f.readConfig(); err != nil || f.address != want {
			t.Errorf("%s: got %s, %v", listen, f.address, err)
		}
	}
}
