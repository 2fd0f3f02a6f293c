// Command quotaproxy counts and limits what each tenant stores in etcd.
package main

import (
	"os"

	"github.com/quotaproxy/quotaproxy/internal/cli"
)

func main() {
	os.Exit(cli.Main())
}
