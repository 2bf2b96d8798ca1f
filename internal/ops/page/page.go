// Package page is the status page that each NameNode serves.
//
// It is drawn here, by html/template, so that users' text stays text; its one
// script only fetches it again. It loads nothing else, and its content security
// policy allows nothing else. However many watch, the cluster is asked at most once
// a second.
package page

import (
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed" // the page's files
	"encoding/base64"
	"fmt"
	"html/template"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/survey"
	"github.com/steadfs/steadfs/internal/cluster/web"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/activity"
	"github.com/steadfs/steadfs/internal/ops/overview"
)

const (
	maxOpenFiles = 50
	topRows      = 5
	maxVolumes   = 20
	// zooKeeperEvery spaces out the probes, as each opens a session.
	zooKeeperEvery = 10 * time.Second
)

var (
	//go:embed page.html
	markup string
	//go:embed page.css
	style string
	//go:embed page.js
	script string
)

var layout = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("page").Funcs(template.FuncMap{
		"style":    func() template.CSS { return template.CSS(style) },
		"script":   func() template.JS { return template.JS(script) },
		"size":     func(n int64) string { return humanize.IBytes(uint64(n)) },
		"number":   func(n uint64) string { return humanize.Comma(int64(n)) },
		"count":    overview.Count[uint64],
		"sum":      func(a, b uint64) uint64 { return a + b },
		"taken":    func(total, free int64) int64 { return total - free },
		"text":     func(text any) string { return overview.Printable(fmt.Sprintf("%s", text)) },
		"ago":      overview.Ago,
		"link":     web.Link,
		"comma":    humanize.Comma,
		"fullness": overview.Fullness,
		"rate":     activity.PerSecond,
		"speed":    activity.Throughput,
		"millis":   activity.Millis,
		"waited":   func(ms int64) string { return activity.Millis(float64(max(ms, 1))) },
	}).Parse(markup))
})

// Page is one NameNode's page. It implements http.Handler.
type Page struct {
	env   daemon.Env
	token func() string
	// config is the file as it was when the page was last looked at.
	config    atomic.Pointer[config.Config]
	traffic   traffic
	recent    func() *view
	zooKeeper func() []overview.ZooKeeperServer
}

// view is what page.html draws.
type view struct {
	*overview.Cluster
	Self, Token string
	At          time.Time
	Graphs      []graph
	// Volumes has the fullest, and MoreVolumes counts the rest.
	Volumes     []*wire.VolumeInfo
	MoreVolumes int
	Cards       []card
	// Space, Files and Top are nil if no active NameNode gave them.
	Top   *activity.Top
	Space *wire.Space
	Files *wire.OpenFilesReply
}

// card is one of the small boxes of the second row.
type card struct {
	ID, Title string
	outlook
}

// New returns the page of the NameNode that env names, which works until ctx ends.
// The token is for the links to the other NameNodes' pages.
func New(ctx context.Context, env daemon.Env, token func() string, probe overview.ZooKeeperProbe) *Page {
	p := &Page{env: env, token: token}
	p.config.Store(env.Config)
	p.zooKeeper = web.Recent(zooKeeperEvery, func() []overview.ZooKeeperServer {
		env := env
		env.Config = p.config.Load()
		return overview.ZooKeeper(ctx, env, probe)
	})
	p.recent = web.Recent(time.Second, func() *view { return p.look(ctx) })
	return p
}

func (p *Page) look(ctx context.Context) *view {
	env := p.env
	// The NameNode itself reports a file that has become unusable.
	if cfg, err := env.Reload(); err == nil && cfg.Cluster == env.Config.Cluster {
		p.config.Store(cfg)
	}
	env.Config = p.config.Load()
	var servers []overview.ZooKeeperServer
	var asking sync.WaitGroup
	asking.Go(func() { servers = p.zooKeeper() })
	v := &view{Cluster: overview.Take(ctx, env, nil), Self: string(env.Name), Token: p.token(), At: time.Now().UTC()}
	v.Graphs = graphs(p.traffic.latest(), v.Terms)
	runsOut := outlook{Figure: "Unknown"}
	if v.Storage != nil {
		v.askActive(ctx, env)
	}
	if layout := env.Config.Storage.Layout.Layout; v.Space != nil {
		runsOut = p.traffic.forecast(v.Space.Free / int64(layout.Data) * int64(layout.Shards()))
	}
	asking.Wait()
	v.Cards = []card{
		{"forecast", "Space runs out", runsOut}, {"zookeeper", "ZooKeeper", ensemble(v.Election, servers)},
		{"versions", "Version", versions(v.Nodes)}, {"certificates", "A certificate expires", certificates(v.Nodes)},
	}
	return v
}

// askActive adds what only the active NameNode knows.
func (v *view) askActive(ctx context.Context, env daemon.Env) {
	active := v.Nodes[slices.IndexFunc(v.Nodes, func(n overview.Node) bool { return n.Name == v.Active })]
	conn := env.Endpoint().Client(active.Address)
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, survey.Patience)
	defer cancel()
	v.Space, _ = wire.GetSpace.Call(ctx, conn, new(wire.Empty))
	if v.Files, _ = wire.OpenFiles.Call(ctx, conn, new(wire.InodeRequest)); len(v.Files.GetFiles()) > maxOpenFiles {
		v.Files.Files, v.Files.More = v.Files.Files[:maxOpenFiles], true
	}
	volumes, _ := overview.Volumes(ctx, conn)
	v.Volumes, v.MoreVolumes = volumes[:min(len(volumes), maxVolumes)], max(len(volumes)-maxVolumes, 0)
	v.Top, _ = activity.Take(ctx, conn, topRows, wire.TopRequest_CALLS)
}

func (p *Page) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	var page bytes.Buffer
	if err := layout().Execute(&page, p.recent()); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", fmt.Sprintf(
		"default-src 'none'; style-src %s; script-src %s; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
		digest(style), digest(script)))
	_, _ = page.WriteTo(w) // the reader may have left
}

func digest(source string) string {
	sum := sha256.Sum256([]byte(source))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
