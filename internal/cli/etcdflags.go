package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/term"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quotaproxy/quotaproxy/config"
	"github.com/quotaproxy/quotaproxy/internal/proxy/upstream"
)

const redialPause = 100 * time.Millisecond

// etcdFlags are etcdctl's flags for reaching etcd, each with its ETCDCTL_ variable.
type etcdFlags struct {
	set         *pflag.FlagSet
	config      *configFlag
	client      upstream.Client
	dialTimeout time.Duration
	unattended  bool // never ask for a password
}

func addEtcdFlags(cmd *cobra.Command) *etcdFlags {
	f := &etcdFlags{set: pflag.NewFlagSet("etcd", pflag.ContinueOnError), config: addConfigFlag(cmd)}
	f.set.StringSliceVar(&f.client.Endpoints, "endpoints", config.Default().Etcd.Endpoints, "etcd's client `URLs`")
	f.set.StringVar(&f.client.CAFile, "cacert", "", "verify etcd with this CA `file`")
	f.set.StringVar(&f.client.CertFile, "cert", "", "client certificate `file` for etcd")
	f.set.StringVar(&f.client.KeyFile, "key", "", "client key `file` for etcd")
	f.set.StringVar(&f.client.Username, "user", "", "etcd user, as `name[:password]`; with no password it is asked for")
	f.set.StringVar(&f.client.Password, "password", "", "the user's password; --user is then the name alone")
	f.set.DurationVar(&f.dialTimeout, "dial-timeout", 5*time.Second, "how long to wait for etcd's first answer")
	cmd.Flags().AddFlagSet(f.set)
	return f
}

// readEnvironment fills in the flags that were not given.
func (f *etcdFlags) readEnvironment() (err error) {
	f.set.VisitAll(func(flag *pflag.Flag) {
		name := "ETCDCTL_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if value := os.Getenv(name); value != "" && !flag.Changed {
			if bad := flag.Value.Set(value); bad != nil {
				err = fmt.Errorf("%s: %w", name, bad)
			}
			flag.Changed = true
		}
	})
	return err
}

// open takes from --config what no flag or variable gives. Endpoints from
// elsewhere may be another etcd's, so they never get the file's credentials.
func (f *etcdFlags) open() (*upstream.Cluster, error) {
	c := &f.client
	if !f.config.given() {
		return upstream.Dial(*c, nil)
	}
	cfg, err := f.config.load()
	if err != nil {
		return nil, err
	}
	if f.set.Changed("endpoints") {
		return upstream.Dial(*c, nil)
	}
	file := cfg.Etcd
	file.Forward = config.Forward{} // its files are for clients' calls, and there are none
	c.Endpoints, c.CAFile = file.Endpoints, cmp.Or(c.CAFile, file.TLS.CAFile)
	ownCertificate := c.CertFile+c.KeyFile != ""
	if !ownCertificate {
		c.CertFile, c.KeyFile = file.TLS.CertFile, file.TLS.KeyFile
	}
	if ownCertificate || c.Username != "" { // the file's user would take the place of either
		return upstream.Dial(*c, nil)
	}
	file.TLS.CAFile = c.CAFile
	return upstream.Open(file, nil)
}

// connect returns once etcd has answered.
func (f *etcdFlags) connect(cmd *cobra.Command) (*upstream.Cluster, error) {
	if err := f.readEnvironment(); err != nil {
		return nil, err
	}
	if err := f.readPassword(cmd); err != nil {
		return nil, err
	}
	cluster, err := f.open()
	if err != nil {
		return nil, err
	}
	if err := awaitEtcd(cmd.Context(), cluster, f.dialTimeout); err != nil {
		_ = cluster.Close()
		return nil, err
	}
	return cluster, nil
}

func (f *etcdFlags) readPassword(cmd *cobra.Command) error {
	c := &f.client
	if c.Username == "" || c.Password != "" {
		return nil
	}
	var found bool
	if c.Username, c.Password, found = strings.Cut(c.Username, ":"); found {
		return nil
	}
	stdin := int(os.Stdin.Fd())
	state, err := term.GetState(stdin)
	if err != nil || f.unattended {
		return errors.New("--user needs a password: write name:password, or set --password or ETCDCTL_PASSWORD")
	}
	fmt.Fprint(cmd.ErrOrStderr(), "Password: ")
	defer fmt.Fprintln(cmd.ErrOrStderr())
	// Ctrl-C only ends the context, which a read from the terminal does not notice.
	read := make(chan error, 1)
	go func() {
		password, err := term.ReadPassword(stdin)
		c.Password = string(password)
		read <- err
	}()
	select {
	case err := <-read:
		return err
	case <-cmd.Context().Done():
		return errors.Join(cmd.Context().Err(), term.Restore(stdin, state))
	}
}

// awaitEtcd keeps asking, which gives the cluster time to pass over endpoints that are down.
func awaitEtcd(ctx context.Context, cluster *upstream.Cluster, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	cause := "no answer in " + timeout.String()
	for ctx.Err() == nil {
		_, err := pb.NewKVClient(cluster.Own()).Range(ctx, &pb.RangeRequest{Key: []byte{0}, Serializable: true, CountOnly: true})
		switch s := status.Convert(err); s.Code() {
		case codes.Unavailable:
			cause = strings.TrimPrefix(s.Message(), "quotaproxy: cannot reach etcd: ")
		case codes.DeadlineExceeded, codes.Canceled:
		case codes.OK, codes.PermissionDenied: // the command may need other rights than this read
			return nil
		default:
			return fmt.Errorf("etcd at %s: %s", cluster.Endpoint(), strings.TrimPrefix(s.Message(), "quotaproxy: "))
		}
		time.Sleep(redialPause)
	}
	return fmt.Errorf("cannot reach etcd at %s: %s", cluster.Endpoint(), cause)
}
