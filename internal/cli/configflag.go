package cli

import (
	"github.com/spf13/cobra"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/keyspace"
)

// configFlag is --config of a command that connects. Its admin and etcd flags share it.
type configFlag struct {
	path   string
	loaded *config.Config
}

// addConfigFlag returns the command's flag, which it adds if need be.
func addConfigFlag(cmd *cobra.Command) *configFlag {
	if cmd.Flags().Lookup("config") == nil {
		cmd.Flags().VarP(new(configFlag), "config", "c", "find the proxy and etcd in this configuration `file`")
	}
	return cmd.Flags().Lookup("config").Value.(*configFlag)
}

// describeConfigFlag is for a command that takes more than addresses from the file.
func describeConfigFlag(cmd *cobra.Command, usage string) *configFlag {
	f := addConfigFlag(cmd)
	cmd.Flags().Lookup("config").Usage = usage
	return f
}

func (f *configFlag) String() string        { return f.path }
func (f *configFlag) Type() string          { return "string" }
func (f *configFlag) Set(path string) error { f.path = path; return nil }

func (f *configFlag) given() bool { return f.path != "" }

// load reads the file as serve would. It does so once, since the file may be a pipe.
func (f *configFlag) load() (_ *config.Config, err error) {
	if f.loaded == nil {
		f.loaded, err = config.Load(f.path, nil)
	}
	return f.loaded, err
}

// loadRules also compiles the file's rules.
func (f *configFlag) loadRules() (*config.Config, *keyspace.Rules, error) {
	cfg, err := f.load()
	if err != nil {
		return nil, nil, err
	}
	compiled, err := keyspace.Compile(cfg.Rules())
	return cfg, compiled, err
}
