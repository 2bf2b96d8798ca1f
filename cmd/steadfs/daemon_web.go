package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/survey"
	"github.com/steadfs/steadfs/internal/cluster/web"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/metrics"
	"github.com/steadfs/steadfs/internal/ops/page"
)

const listenRetry = 2 * time.Second

// newSite is what every daemon and mount serves.
func newSite(env daemon.Env, name, role string, healthy func(context.Context) bool, source metrics.Source) web.Site {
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

// serveWeb serves a daemon's web address, if it has one. It learns what it shows
// by calling the daemon as any peer would, so a daemon that does not answer is unwell.
func serveWeb(ctx context.Context, env daemon.Env, n config.Node) (stop func()) {
	if n.WebAddress == "" {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	self := env.Endpoint().Client(n.Address)
	site := newSite(env, string(n.Name), n.Role, func(ctx context.Context) bool {
		status, _ := wire.Status.Call(ctx, self, new(wire.Empty))
		return status.GetReady() && status.GetProblem() == ""
	}, metrics.Daemon(self))
	var running sync.WaitGroup
	if n.Role == config.RoleNameNode {
		p := page.New(ctx, env, site.Token)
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

// pageLinks returns the link to each NameNode's status page, with its name.
func pageLinks(cfg *config.Config) (links [][2]string, err error) {
	if cfg.Security.Credentials == "" {
		return nil, errors.New("the status page needs the token in a bundle: take insecure out of [security], and give each host credentials")
	}
	bundle, err := credentials.Load(cfg.Security.Credentials)
	if err != nil {
		return nil, err
	}
	if !bundle.Certificate().Role.Covers(credentials.Admin) {
		return nil, errors.New("a client's bundle lacks the status page's token: use an admin's or a node's")
	}
	for _, n := range cfg.Nodes() {
		if n.Role == config.RoleNameNode && n.WebAddress != "" {
			links = append(links, [2]string{string(n.Name), web.Link(web.URL(n), bundle.WebToken())})
		}
	}
	if len(links) == 0 {
		return nil, errors.New("no NameNode serves a status page: give each a web-address in the config file")
	}
	return links, nil
}

func printLinks(cmd *cobra.Command) error {
	cfg, err := loadConfig(cmd)
	if err != nil {
		return err
	}
	links, err := pageLinks(cfg)
	for _, link := range links {
		fmt.Fprintln(cmd.OutOrStdout(), link[1])
	}
	return err
}

// offerPage prints the link to a standby's page, if there is one: that stays up
// when the user tries killing the active.
func offerPage(w io.Writer, cfg *config.Config, active string) {
	links, _ := pageLinks(cfg) // a cluster may have no page
	for i, link := range links {
		if link[0] != active || i == len(links)-1 {
			fmt.Fprintf(w, "Status page: %s\n", link[1])
			return
		}
	}
}
