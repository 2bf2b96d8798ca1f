package scenario

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/version"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/ops/overview"
)

func init() {
	register(rig.Scenario{
		Name:  "status-page",
		Story: "In Chromium, the link that `up` prints shows the cluster and follows it through a failover and a lost DataNode, at a phone's width too; a file's name stays text.",
		Needs: []rig.Need{rig.Chromium}, CI: true,
		Run: statusPage,
	}, rig.Scenario{
		Name:  "metrics-and-health",
		Story: "Every daemon and the mount has health, and metrics behind the token, even if a web port was taken; they and `status` follow faults, and until then the logs are quiet.",
		Run:   metricsAndHealth,
	})
}

// pageLink finds the link in what `up` printed.
func pageLink(t *rig.T, up rig.Output) *url.URL {
	link, err := url.Parse(regexp.MustCompile(`http://\S+`).FindString(up.Stdout))
	if err != nil || link.Query().Get("token") == "" {
		t.Fatalf("up printed no link with a token:\n%s", up.Stdout)
	}
	return link
}

func takeOverview(l *rig.Local) (c overview.Cluster) {
	l.Steadfs("status", "--json").JSON(&c)
	return c
}

func statusPage(t *rig.T) {
	l := t.Local()
	link := pageLink(t, l.Up("--no-restart").OK())
	t.Must(rig.Pattern(1).WriteFile(filepath.Join(l.Mount, "file"), 24<<20))
	const hostile = `<img src=x onerror="document.title='run'"><script>&amp;`
	open, err := os.Create(filepath.Join(l.Mount, hostile))
	t.Must(err)
	defer func() { _ = open.Close() }()

	l.Steadfs("volume", "create", "/<b>team", "--quota", "1GiB").OK()

	b := t.Browser()
	shows := func(checker, selector, pattern string) {
		t.Check(checker, t.Eventually(rig.Patience, func() error {
			if text := b.Eval(fmt.Sprintf("document.querySelector(%q).innerText", selector)); !regexp.MustCompile(pattern).MatchString(text) {
				return fmt.Errorf("%s does not match %q: %q", selector, pattern, text)
			}
			return nil
		}))
	}
	b.Open("http://" + link.Host)
	shows("token", "body", `^This needs the token`)
	b.Open(link.String())
	active := l.Active()
	shows("page", "#verdict", `^Safe .*2 DataNodes, 1 JournalNode and 1 NameNode`)
	shows("page", "#active", active.Name)
	shows("page", "#hosts", `jn3\s+up\s+journalnode at txid [1-9]\d*, lag 0`)
	shows("page", "#hosts", `dn5\s+up\s+[\d.]+ MiB in [1-9]\d* shards?, [\d.]+ .iB free`)
	shows("page", "#versions", regexp.QuoteMeta(version.Number)+`\s+on 12 daemons`)
	shows("names-stay-text", "#volumes", `/<b>team\s+0 B of 1.0 GiB`)
	shows("page", "#certificates", `In [\d,]+ days`)
	shows("page", "#zookeeper", map[bool]string{true: "1 of 1 up", false: "Not used"}[t.Election == config.ElectionZooKeeper])
	t.Must(syscall.Flock(int(open.Fd()), syscall.LOCK_EX))
	waiter := t.Start("flock", open.Name(), "true")
	shows("names-stay-text", "#waits", `flock\s+`+regexp.QuoteMeta("/"+hostile))
	shows("names-stay-text", "#files", regexp.QuoteMeta("/"+hostile))
	t.Expect("names-stay-text", b.Eval("document.querySelectorAll('body img, body script').length") == "0", "a file's name became an element")
	t.Expect("page", b.Eval("getComputedStyle(document.querySelector('main')).display") == "grid", "the style sheet was refused")

	l.Signal(syscall.SIGKILL, active, l.Status(config.RoleDataNode)[0])
	shows("refreshes", "#failovers", "took over from "+active.Name)
	shows("refreshes", "#verdict", `(?s)^Degraded .*dn1 is down`)
	shows("refreshes", "#repair", `[1-9]\d* blocks? to go`)
	t.Await("a graph to show the writes", func() bool {
		// The first may have come before the first sample.
		t.Must(rig.Pattern(2).WriteFile(filepath.Join(l.Mount, "more"), 256<<10))
		return b.Eval("[...document.querySelectorAll('.graph polyline')].filter(l => [...l.points].some(p => p.y < 100)).length >= 3") == "true"
	})
	shows("dead-has-no-room", "#hosts", `dn1\s+down\s+datanode, had [\d.]+ MiB\s+dn2`)
	t.Await("the mount to be the busiest client", func() bool {
		t.Must(rig.Pattern(2).WriteFile(filepath.Join(l.Mount, "more"), 256<<10))
		return strings.Contains(b.Eval("document.querySelector('#clients').innerText"), l.Mount)
	})
	for name, width := range map[string]int{"desktop.png": 1200, "phone.png": 375} {
		b.Resize(width)
		wide := b.Eval("[document.documentElement, ...document.querySelectorAll('section, .long')].filter(e => e.scrollWidth > e.clientWidth).map(e => e.id || e.innerText)")
		t.Expect("fits", wide == "", "at %d pixels these scroll sideways: %s", width, wide)
		b.Screenshot(name)
	}

	t.Must(open.Close())
	waiter.Wait().OK()
	l.Signal(syscall.SIGKILL, l.Active())
	shows("refreshes", "body", "no longer serves this page")
	b.Close()
}

// get returns a reply's status and body; 0 and the error if there is none.
func get(t *rig.T, url, token string) (int, string) {
	request, err := http.NewRequestWithContext(t.Soon(), http.MethodGet, url, nil)
	t.Must(err)
	if request.Close = true; token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer func() { _ = reply.Body.Close() }()
	body, err := io.ReadAll(reply.Body)
	t.Must(err)
	return reply.StatusCode, string(body)
}

func awaitHealth(t *rig.T, n overview.Node, wantCode int, wantBody string) {
	t.Check("health", t.Eventually(rig.Patience, func() error {
		if code, body := get(t, n.Web+"/healthz", ""); code != wantCode || body != wantBody {
			return fmt.Errorf("%s answers %d %q", n.Name, code, body)
		}
		return nil
	}))
}

// sumMetric adds up a metric over nodes.
func sumMetric(t *rig.T, nodes []overview.Node, token, name string) (sum float64) {
	for _, n := range nodes {
		_, body := get(t, n.Web+"/metrics", token)
		for _, match := range regexp.MustCompile(`(?m)^`+name+`\{.*\} (\S+)$`).FindAllStringSubmatch(body, -1) {
			value, err := strconv.ParseFloat(match[1], 64)
			t.Must(err)
			sum += value
		}
	}
	return sum
}

func metricsAndHealth(t *rig.T) {
	l := t.Local()
	first := pageLink(t, l.Up("--no-restart").OK())
	const size = 12 << 20
	t.Must(rig.Pattern(1).WriteFile(filepath.Join(l.Mount, "file"), size))
	c, token := takeOverview(l), first.Query().Get("token")
	t.Expect("status", c.Verdict == overview.Safe && len(c.Warnings) == 0 && len(c.Nodes) == 13, "status says %+v", c)
	for _, n := range c.Nodes {
		awaitHealth(t, n, http.StatusOK, "ok\n")
		code, body := get(t, n.Web+"/metrics", "wrong")
		t.Expect("token", code == http.StatusUnauthorized && !strings.Contains(body, "steadfs_"), "%s answers a wrong token with %d", n.Name, code)
	}
	expect := func(name string, least, most float64) {
		sum := sumMetric(t, c.Nodes, token, name)
		t.Expect("metrics", sum >= least && sum <= most, "%s adds up to %v, not %v to %v", name, sum, least, most)
	}
	expect("steadfs_healthy", 13, 13)
	expect("steadfs_namenode_active", 1, 1)
	expect("steadfs_inodes", 2, 2)
	expect("steadfs_volume_bytes", size, size)
	expect("steadfs_namenode_call_seconds_count", 2, 1000)
	expect("steadfs_mount_written_bytes_total", size, size)
	expect("steadfs_datanode_written_bytes_total", size*5/3, 4*size)
	logs, err := filepath.Glob(filepath.Join(l.Dir, "logs", "*.log"))
	t.Must(err)
	for _, path := range logs {
		text, err := os.ReadFile(path)
		t.Must(err)
		t.Expect("quiet-logs", !regexp.MustCompile(`level=(WARN|ERROR)`).Match(text), "%s:\n%s", filepath.Base(path), text)
	}

	l.Down().OK()
	stranger, err := net.Listen("tcp", first.Host)
	t.Must(err)
	defer func() { _ = stranger.Close() }()
	l.Up("--no-restart").OK()
	links := l.Steadfs("status", "--link").OK().Stdout
	t.Expect("taken-port", !strings.Contains(links, first.Host+"/") && strings.Count(links, token) == 2, "the links are %s", links)

	awaitVerdict := func(want overview.Verdict) {
		t.Await("status to say "+string(want), func() bool { c = takeOverview(l); return c.Verdict == want })
	}
	awaitVerdict(overview.Safe)
	l.Signal(syscall.SIGKILL, l.Status(config.RoleDataNode)[:3]...)
	awaitVerdict(overview.Unreadable)
	t.Expect("metrics", sumMetric(t, c.Having(config.RoleNameNode), token, "steadfs_missing_blocks") > 0, "no block is missing")
	l.Signal(syscall.SIGKILL, l.Status(config.RoleJournalNode)[:2]...)
	for _, n := range c.Having(config.RoleMount, config.RoleNameNode) {
		awaitHealth(t, n, http.StatusServiceUnavailable, "unwell\n")
	}
	awaitVerdict(overview.Unavailable)
}
