package mount

import (
	"context"
	"fmt"
	"net"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/fuse"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/web"
	"github.com/steadfs/steadfs/internal/ops/local"
	"github.com/steadfs/steadfs/internal/ops/metrics"
	"github.com/steadfs/steadfs/internal/ops/site"
)

// mountWeb is a mount's metrics and health.
type mountWeb struct {
	address  string
	listener net.Listener
}

func (m *mountWeb) addFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&m.address, "web-address", "", "serve metrics and health at `HOST:PORT` (default none, or for a local cluster a free loopback port)")
}

// listen takes the address before anything is mounted, and returns its URL if that is local.
func (m *mountWeb) listen(cmd *cobra.Command, env daemon.Env) (url string, err error) {
	if m.address == "" {
		path, _ := cli.ConfigPath(cmd) // env is from it
		if _, ok := local.Of(path); !ok {
			return "", nil
		}
		m.address = "127.0.0.1:0"
	}
	if m.listener, err = net.Listen("tcp", m.address); err != nil {
		return "", fmt.Errorf("cannot serve metrics (%w): give --web-address a free HOST:PORT", err)
	}
	if !web.Loopback(m.address) && env.Config.Security.Credentials == "" {
		return "", fmt.Errorf("%s is not a loopback address, so it needs TLS: set credentials under [security]", m.address)
	}
	if m.address = m.listener.Addr().String(); !web.Loopback(m.address) {
		return "", nil
	}
	return web.URL(config.Node{WebAddress: m.address}), nil
}

// serve answers until stop is called. A mount is well while a NameNode answers it.
func (m *mountWeb) serve(env daemon.Env, name string, client *vfs.Client, server *fuse.Server) (stop func()) {
	if m.listener == nil {
		return func() {}
	}
	s := site.New(env, name, config.RoleMount, func(ctx context.Context) bool {
		_, err := client.Space(ctx)
		return err == nil
	}, mountMetrics(server.Stats))
	return cli.Beside(context.Background(), func(ctx context.Context) {
		if err := s.Serve(ctx, m.listener, m.address); err != nil {
			env.Log.Warn("cannot serve metrics and health", "error", err)
		}
	})
}

func mountMetrics(current func() fuse.Stats) metrics.Source {
	return func(_ context.Context, s metrics.Scrape) {
		stats := current()
		s.Counter("mount_requests_total", "Requests from the kernel.", stats.Requests)
		s.Counter("mount_read_bytes_total", "Bytes that the kernel read.", stats.ReadBytes)
		s.Counter("mount_written_bytes_total", "Bytes that the kernel wrote.", stats.WrittenBytes)
		s.Counter("mount_io_errors_total", "Requests that were answered with EIO.", stats.Failures)
		s.Gauge("mount_waiting_requests", "Requests that have been running for over a tenth of a second.", float64(stats.Waiting))
	}
}
