package journal_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/testkit/memdisk"
	"github.com/steadfs/steadfs/internal/testkit/simnet"
	"github.com/steadfs/steadfs/journal"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const dir = "/journal"

// cluster is JournalNodes j0, j1... on a simulated network.
type cluster struct {
	*testing.T
	net    *simnet.Net
	config *config.Config
	disks  []*memdisk.Disk
	stops  []func()
	// flaky says that a disk may fail while its node is claiming it.
	flaky bool
}

func simulate(t *testing.T, nodes int, test func(*cluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{T: t, net: simnet.New(), config: config.Default(), stops: make([]func(), nodes)}
		c.config.Cluster, c.config.Journal.Keep, c.config.Journal.Cap = "test", 64<<10, 256<<10
		for i := range nodes {
			c.config.JournalNodes = append(c.config.JournalNodes, config.JournalNode{Name: ids.Node(host(i)), Address: host(i) + ":1", Dir: dir})
			c.disks = append(c.disks, memdisk.New())
		}
		for i := range nodes {
			c.start(i)
			t.Cleanup(func() { c.stop(i) })
		}
		test(c)
	})
}

func host(i int) string { return fmt.Sprint("j", i) }

func (c *cluster) env(name string) daemon.Env {
	cfg := *c.config
	cfg.JournalNodes = slices.Clone(cfg.JournalNodes)
	log := slog.New(slog.NewTextHandler(c.Output(), nil)).With("on", name)
	return daemon.Env{Config: &cfg, Name: ids.Node(name), Network: c.net.Host(name), Log: log}
}

func (c *cluster) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *cluster) wantError(err, want error) {
	c.Helper()
	if !errors.Is(err, want) {
		c.Fatalf("got error %v, want %v", err, want)
	}
}

func (c *cluster) start(nodes ...int) {
	for _, i := range nodes {
		env := c.env(host(i))
		env.Disk = c.disks[i]
		ctx, cancel := context.WithCancel(context.Background())
		done := make(chan error)
		go func() { done <- journal.RunNode(ctx, env) }()
		c.stops[i] = func() {
			cancel()
			if err := <-done; err != nil && (!c.flaky || !errors.Is(err, syscall.EIO)) {
				c.Errorf("%s: %v", host(i), err)
			}
		}
	}
	synctest.Wait()
}

func (c *cluster) stop(nodes ...int) {
	for _, i := range nodes {
		if c.stops[i] != nil {
			c.stops[i]()
			c.stops[i] = nil
		}
	}
}

func (c *cluster) cutPower(i int, luck *rand.Rand) {
	c.disks[i] = c.disks[i].Crash(luck)
	c.net.Reset(host(i))
	c.stop(i)
}

func (c *cluster) wipe(i int) {
	c.stop(i)
	c.disks[i] = memdisk.New()
	c.start(i)
}

// rot flips a bit of the stored record whose data is text.
func (c *cluster) rot(i int, text string) {
	c.Helper()
	names, err := c.disks[i].List(dir)
	c.must(err)
	for _, name := range names {
		content, err := disk.ReadFile(c.disks[i], dir+"/"+name)
		c.must(err)
		if at := strings.Index(string(content), text); at >= 0 {
			f, err := c.disks[i].Open(dir + "/" + name)
			c.must(err)
			_, err = f.WriteAt([]byte{content[at] ^ 1}, int64(at))
			c.must(errors.Join(err, f.Sync(), f.Close()))
			return
		}
	}
	c.Fatalf("%s does not hold %q", host(i), text)
}

// stallDisk blocks a node's syncs until the result is called.
func (c *cluster) stallDisk(i int) (resume func()) {
	gate := make(chan struct{})
	c.disks[i].SetHook(func(op, _ string) error {
		if op == "Sync" {
			<-gate
		}
		return nil
	})
	resume = sync.OnceFunc(func() { close(gate) })
	c.Cleanup(resume)
	return resume
}

func (c *cluster) connect(name string) *journal.Quorum {
	q := journal.Connect(c.env(name))
	c.Cleanup(q.Close)
	return q
}

// briefly ends after five simulated seconds.
func (c *cluster) briefly() context.Context {
	ctx, cancel := context.WithTimeout(c.Context(), 5*time.Second)
	c.Cleanup(cancel)
	return ctx
}

func (c *cluster) lead(q *journal.Quorum, o journal.LeadOptions) *journal.Writer {
	c.Helper()
	w, err := q.Lead(c.briefly(), o)
	c.must(err)
	return w
}

func (c *cluster) takeOver(name string) *journal.Writer {
	c.Helper()
	return c.lead(c.connect(name), journal.LeadOptions{})
}

func (c *cluster) append(w *journal.Writer, text string) ids.Txid {
	c.Helper()
	txid, err := w.Append([]byte(text))
	c.must(err)
	return txid
}

func (c *cluster) commitOnMajority(w *journal.Writer, text string) ids.Txid {
	c.Helper()
	txid := c.append(w, text)
	_, err := w.Committed(c.briefly(), txid-1)
	c.must(err)
	return txid
}

// commit commits each text as a batch of its own, on every node that is well.
func (c *cluster) commit(w *journal.Writer, texts ...string) (last ids.Txid) {
	c.Helper()
	for _, text := range texts {
		last = c.commitOnMajority(w, text)
		time.Sleep(journal.Linger)
		synctest.Wait()
	}
	return last
}

func (c *cluster) wantUncommitted(w *journal.Writer, text string) {
	c.Helper()
	if mark, err := w.Committed(c.briefly(), c.append(w, text)-1); err == nil {
		c.Fatalf("committed %q, through %d", text, mark)
	}
}

func (c *cluster) wantNoTakeover(name string) {
	c.Helper()
	_, err := c.connect(name).Lead(c.briefly(), journal.LeadOptions{})
	c.wantError(err, context.DeadlineExceeded)
}

func collect(texts *[]string) func([]journal.Record) error {
	return func(records []journal.Record) error {
		for _, r := range records {
			if len(r.Data) > 0 {
				*texts = append(*texts, string(r.Data))
			}
		}
		return nil
	}
}

// wantHistory checks what w recovered.
func (c *cluster) wantHistory(w *journal.Writer, want ...string) {
	c.Helper()
	var got []string
	c.must(w.CatchUp(c.briefly(), 0, collect(&got)))
	if diff := cmp.Diff(want, got); diff != "" {
		c.Fatalf("recovered history (-want +got):\n%s", diff)
	}
}

// wantTail checks all that a standby is given.
func (c *cluster) wantTail(q *journal.Quorum, after ids.Txid, want ...string) {
	c.Helper()
	var got []string
	c.wantError(q.Tail(c.briefly(), after, collect(&got)), context.DeadlineExceeded)
	if diff := cmp.Diff(want, got); diff != "" {
		c.Fatalf("tailed history (-want +got):\n%s", diff)
	}
}

func (c *cluster) status(i int) *wire.NodeStatus {
	c.Helper()
	client := c.env("admin").Endpoint().Client(c.config.JournalNodes[i].Address)
	defer client.Close()
	status, err := wire.Status.Call(c.briefly(), client, &wire.Empty{})
	c.must(err)
	return status
}

func (c *cluster) await(what string, done func() bool) {
	c.Helper()
	for deadline := time.Now().Add(5 * time.Second); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (c *cluster) awaitWhole(i int, txid ids.Txid) {
	c.Helper()
	c.await(host(i)+" has caught up", func() bool {
		s := c.status(i)
		return s.Ready && s.Problem == "" && ids.Txid(s.Txid) == txid
	})
}

// within fails if do takes longer than limit on the simulated clock.
func (c *cluster) within(limit time.Duration, do func()) {
	c.Helper()
	began := time.Now()
	do()
	if took := time.Since(began); took > limit {
		c.Fatalf("took %v, want at most %v", took, limit)
	}
}
