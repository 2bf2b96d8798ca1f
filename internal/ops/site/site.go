// Package site serves a process's web address: its metrics, its health and, for a
// NameNode, the status page. A site that fails never stops the process that it is about.
package site

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/survey"
	"github.com/steadfs/steadfs/internal/cluster/web"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/metrics"
	"github.com/steadfs/steadfs/internal/ops/overview"
	"github.com/steadfs/steadfs/internal/ops/page"
)

const listenRetry = 2 * time.Second

// New returns what every daemon and mount serves.
func New(env daemon.Env, name, role string, healthy func(context.Context) bool, source metrics.Source) web.Site {
	site := web.Site{Token: func() string { return "" }, Log: env.Log, Healthy: func(ctx context.Context) bool {
		ctx, cancel := context.WithTimeout(ctx, survey.Patience)
		defer cancel()
		return healthy(ctx)
	}}
	sources := []metrics.Source{metrics.Health(site.Healthy), source}
	if dir := env.Config.Security.Credentials; dir != "" {
		bundle := credentials.At(dir)
		site.Token, site.TLS = bundle.WebToken, bundle.ServerTLS()
		sources = append(sources, metrics.Certificate(bundle))
	}
	site.Metrics = metrics.Handler(metrics.Identity{Nameservice: env.Config.Nameservice, Node: name, Role: role}, sources...)
	return site
}

// ServeDaemon serves a daemon's web address, if it has one. It learns what it shows
// by calling the daemon as any peer would, so a daemon that does not answer is unwell.
func ServeDaemon(ctx context.Context, env daemon.Env, n config.Node, probe overview.ZooKeeperProbe) (stop func()) {
	if n.WebAddress == "" {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	self := env.Endpoint().Client(n.Address)
	site := New(env, string(n.Name), n.Role, func(ctx context.Context) bool {
		status, _ := wire.Status.Call(ctx, self, new(wire.Empty))
		return status.GetReady() && status.GetProblem() == ""
	}, metrics.Daemon(self))
	var running sync.WaitGroup
	if n.Role == config.RoleNameNode {
		p := page.New(ctx, env, site.Token, probe)
		site.Page = p
		running.Go(func() { p.Sample(ctx) })
	}
	// Files matter more than their monitoring, so the daemon runs even without the port.
	running.Go(func() {
		for warned := false; ; warned = true {
			l, err := net.Listen("tcp", n.WebAddress)
			if err == nil {
				err = site.Serve(ctx, l, n.WebAddress)
			}
			if err != nil && !warned {
				env.Log.Warn("cannot serve metrics and health; trying until that is cured, or web-address is changed", "error", err)
			}
			if !pace.Sleep(ctx, listenRetry) {
				return
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
		self.Close()
	}
}
