package fs

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/client/webhdfs"
	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/ops/control"
)

// defaultGateway has the port that Hadoop's client assumes.
const defaultGateway = "127.0.0.1:9870"

// gatewayRun is one run of the webhdfs command.
type gatewayRun struct {
	webhdfs.Options
	listen  string
	timeout time.Duration
}

func webhdfsCommand() *cobra.Command {
	g := new(gatewayRun)
	cmd := &cobra.Command{
		Use:     "webhdfs",
		GroupID: cli.GroupUse,
		Short:   "Serve the filesystem to Hadoop's clients",
		Long: `Runs a WebHDFS gateway in the foreground: plain HTTP on loopback, TLS anywhere
else. Callers prove who they are with a client certificate or a token.`,
		Example: `  steadfs webhdfs --listen 127.0.0.1:9870 --trust-user-name
  steadfs webhdfs --listen :9871`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return g.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&g.listen, "listen", defaultGateway, "the `HOST:PORT` to listen on")
	flags.BoolVar(&g.TLS, "tls", false, "speak TLS on loopback too")
	flags.BoolVar(&g.TrustUserName, "trust-user-name", false, "believe user.name, so that whoever can connect can be any user, root included")
	flags.DurationVar(&g.timeout, "timeout", 50*time.Second, "fail a request that has waited so long for the cluster; 0 waits for ever")
	cmd.AddCommand(tokenCommand())
	return cmd
}

func (g *gatewayRun) run(cmd *cobra.Command) error {
	address, err := net.ResolveTCPAddr("tcp", g.listen)
	switch {
	case err != nil || g.listen == "":
		return cli.ExitWith(cli.ExitUsage, fmt.Errorf("cannot listen on %q: give --listen a HOST:PORT, such as %s", g.listen, defaultGateway))
	case g.timeout < 0:
		return cli.ExitWith(cli.ExitUsage, errors.New("--timeout cannot be negative: write it like 30s"))
	}
	env, err := cli.ClientEnv(cmd)
	if err != nil {
		return err
	}
	g.Log, g.Layout, g.TLS = env.Log, env.Config.Storage.Layout.Layout, g.TLS || !address.IP.IsLoopback()
	if g.TLS || !g.TrustUserName || env.Config.Security.Credentials != "" {
		if g.Bundle, err = gatewayBundle(env.Config); err != nil {
			return err
		}
	}
	if g.TLS && len(g.Bundle.Certificate().Hosts) == 0 {
		return errors.New("this host's certificate names no host, so callers could not verify it: get one from 'steadfs cert issue NAME --role client --host HOST'")
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return fmt.Errorf("%w: choose another address with --listen", err)
	}
	defer func() { _ = listener.Close() }() // Serve closes it too
	client, err := control.Reach(cmd.Context(), func(ctx context.Context) (*vfs.Client, error) {
		return vfs.Connect(ctx, env, vfs.Options{Timeout: g.timeout})
	})
	if err != nil {
		return err
	}
	scheme := "webhdfs"
	if g.TLS {
		scheme = "swebhdfs"
	}
	if g.TrustUserName {
		g.Log.Warn("believing user.name: whoever can connect can be any user, root included")
	}
	defer cli.DumpStacksOnSignal(cmd.ErrOrStderr())()
	fmt.Fprintf(cmd.OutOrStdout(), "Serving %s at %s://%s\n", env.Config.Nameservice, scheme, listener.Addr())
	err = webhdfs.Serve(cmd.Context(), listener, client, g.Options)
	// What is still buffered belongs to requests that were never answered.
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_ = client.Shutdown(ended)
	return err
}

func gatewayBundle(cfg *config.Config) (*credentials.Bundle, error) {
	if cfg.Security.Credentials == "" {
		return nil, errors.New("this cluster has no credentials, and so no TLS or tokens: turn security on, or run the gateway on loopback with --trust-user-name")
	}
	bundle, err := credentials.Load(cfg.Security.Credentials)
	if err == nil {
		err = bundle.Check(cfg.Cluster)
	}
	return bundle, err
}

func tokenCommand() *cobra.Command {
	var gateway string
	var valid time.Duration
	cmd := &cobra.Command{
		Use:   "token USER",
		Short: "Print a token that lets its holder act as a user",
		Long: `Prints a token, signed with this host's credentials, that every gateway of the
cluster accepts. USER is a name on the gateway's host, or UID:GID.`,
		Example: `  curl "http://127.0.0.1:9870/webhdfs/v1/?op=LISTSTATUS&delegation=$(steadfs webhdfs token $USER)"
  export HADOOP_TOKEN=$(steadfs webhdfs token etl --gateway swebhdfs://gw1:9871 --valid 12h)`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if valid < time.Second {
				return cli.ExitWith(cli.ExitUsage, errors.New("--valid must be at least 1s: write it like 12h"))
			}
			token := webhdfs.Token{User: args[0], Expires: time.Now().Add(valid)}
			if err := addressToken(&token, gateway); err != nil {
				return cli.ExitWith(cli.ExitUsage, err)
			}
			cfg, err := cli.LoadConfig(cmd)
			if err != nil {
				return err
			}
			bundle, err := gatewayBundle(cfg)
			if err != nil {
				return err
			}
			text, err := token.Issue(bundle)
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), text)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&gateway, "gateway", "webhdfs://"+defaultGateway, "the `URL` for which Hadoop's client is to pick this token")
	cmd.Flags().DurationVar(&valid, "valid", 24*time.Hour, "how long the token lasts")
	return cmd
}

// addressToken names the gateway as Hadoop's client will: by its IP address.
func addressToken(token *webhdfs.Token, gateway string) error {
	u, err := url.Parse(gateway)
	if err != nil || u.Scheme != "webhdfs" && u.Scheme != "swebhdfs" || u.Port() == "" || u.Hostname() == "" {
		return fmt.Errorf("%q is not a gateway: write --gateway like swebhdfs://HOST:PORT", gateway)
	}
	address, err := net.ResolveTCPAddr("tcp", u.Host)
	if err != nil {
		return fmt.Errorf("%w: give --gateway the address that callers use", err)
	}
	token.Scheme, token.Service = u.Scheme, address.String()
	return nil
}
