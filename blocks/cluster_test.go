package blocks_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/blocks"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/testkit/memdisk"
	"github.com/steadfs/steadfs/internal/testkit/simnet"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	chunkSize = 4096
	frameSize = 4100
)

var (
	quiet      = slog.New(slog.DiscardHandler)
	rs32       = ids.Layout{Data: 3, Parity: 2}
	replicated = ids.Layout{Data: 1, Parity: 2}
	stripe     = int(rs32.StripeSize())
)

// cluster is real DataNodes dn0, dn1, ... and a client, with two mock NameNodes.
type cluster struct {
	t       testing.TB
	config  *config.Config
	net     *simnet.Net
	network func(host string) rpc.Network
	disks   map[string]disk.FS
	stops   map[string]func()
	nn, nn2 *nameNode
	client  *blocks.Client
	blocks  uint64
}

// simulate runs test in a bubble, once every DataNode knows that nn is active.
func simulate(t *testing.T, nodes int, tune func(*config.Config), test func(*cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{t: t, net: simnet.New(), disks: map[string]disk.FS{}}
		c.network = func(host string) rpc.Network { return c.net.Host(host) }
		c.configure(nodes, "/", func(name string) string { return name + ":1" })
		if tune != nil {
			tune(c.config)
		}
		for i := range nodes {
			c.disks[dn(i)] = memdisk.New()
		}
		c.boot()
		test(c)
	})
}

func dn(i int) string { return fmt.Sprint("dn", i) }

func (c *cluster) configure(nodes int, root string, address func(string) string) {
	c.config = config.Default()
	c.config.Cluster = "test"
	for _, name := range []string{"nn", "nn2"} {
		c.config.NameNodes = append(c.config.NameNodes, config.NameNode{Name: ids.Node(name), Address: address(name)})
	}
	for i := range nodes {
		node := config.DataNode{Name: ids.Node(dn(i)), Address: address(dn(i)), Dirs: []string{filepath.Join(root, dn(i), "a")}}
		c.config.DataNodes = append(c.config.DataNodes, node)
	}
}

func (c *cluster) boot() {
	c.stops = map[string]func(){}
	c.nn, c.nn2 = &nameNode{cluster: c, name: "nn", epoch: 1}, &nameNode{cluster: c, name: "nn2"}
	c.nn.start()
	c.nn2.start()
	c.client = c.newClient()
	c.t.Cleanup(func() {
		for _, stop := range c.stops {
			stop()
		}
		c.nn.stop()
		c.nn2.stop()
	})
	for _, n := range c.config.DataNodes {
		c.start(string(n.Name))
	}
	for _, n := range c.config.DataNodes {
		c.await("the first epoch", 10*time.Second, func() bool { return c.nn.report(string(n.Name)).last.GetEpoch() == 1 })
	}
}

func (c *cluster) newClient() *blocks.Client {
	client := blocks.NewClient(c.config.Endpoint(c.network("client")), quiet)
	c.t.Cleanup(client.Close)
	return client
}

func background(run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		run(ctx)
	}()
	return func() {
		cancel()
		<-done
	}
}

func (c *cluster) node(name string) config.Node {
	nodes := c.config.Nodes()
	return nodes[slices.IndexFunc(nodes, func(n config.Node) bool { return string(n.Name) == name })]
}

func (c *cluster) address(name string) string { return c.node(name).Address }

func (c *cluster) env(name string) daemon.Env {
	return daemon.Env{Config: c.config, Name: ids.Node(name), Network: c.network(name), Disk: c.disks[name], Log: quiet}
}

// start returns once the node has made its full report.
func (c *cluster) start(name string) {
	c.t.Helper()
	before := c.nn.report(name).streams
	c.launch(name)
	c.await("a full report", 10*time.Second, func() bool {
		r := c.nn.report(name)
		return r.streams > before && r.last.GetReported()
	})
}

func (c *cluster) launch(name string) {
	env := c.env(name)
	c.stops[name] = background(func(ctx context.Context) {
		if err := blocks.RunDataNode(ctx, env); err != nil {
			c.t.Errorf("%s: %v", name, err)
		}
	})
}

func (c *cluster) stop(name string) { c.stops[name]() }

func (c *cluster) disk(name string) *memdisk.Disk { return c.disks[name].(*memdisk.Disk) }

// powerCut restarts a node with what its disk keeps; see memdisk.Disk.Crash.
func (c *cluster) powerCut(name string, luck *rand.Rand) {
	c.t.Helper()
	c.disks[name] = c.disk(name).Crash(luck)
	c.stop(name)
	c.start(name)
}

// stall blocks the matching operations on a node's disk until resumed.
func (c *cluster) stall(name string, match func(op, path string) bool) (resume func()) {
	ctx, resume := context.WithCancel(c.t.Context())
	c.disk(name).SetHook(func(op, path string) error {
		if match(op, path) {
			<-ctx.Done()
		}
		return nil
	})
	return resume
}

func everything(_, _ string) bool { return true }

func (c *cluster) freeze(name string) { c.net.Partition(name, "client") }

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) wantError(err, want error) {
	c.t.Helper()
	if !errors.Is(err, want) {
		c.t.Fatalf("got error %v, want %v", err, want)
	}
}

func (c *cluster) await(what string, within time.Duration, ready func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(within); !ready(); time.Sleep(min(within/50, 10*time.Millisecond)) {
		if time.Now().After(deadline) {
			c.t.Fatalf("waited %v for %s", within, what)
		}
	}
}

// awaitState takes a shard that is not reported as gone.
func (c *cluster) awaitState(node string, b *wire.Block, want wire.Shard_State, within time.Duration) {
	c.t.Helper()
	c.await(fmt.Sprintf("the shard on %s to be %v", node, want), within, func() bool {
		s := c.nn.shard(node, b)
		return s != nil && s.State == want || s == nil && want == wire.Shard_GONE
	})
}

func (c *cluster) status(name string) *wire.NodeStatus {
	c.t.Helper()
	conn := c.config.Endpoint(c.network("client")).Client(c.address(name))
	defer conn.Close()
	status, err := wire.Status.Call(c.t.Context(), conn, &wire.Empty{})
	c.must(err)
	return status
}

func (c *cluster) location(column int, node string) *wire.Location {
	return &wire.Location{Column: uint32(column), Node: node, Address: c.address(node)}
}

// allocate puts column i on dn(i).
func (c *cluster) allocate(l ids.Layout) *wire.Block {
	c.blocks++
	b := &wire.Block{Id: c.blocks, Layout: wire.NewLayout(l), Generation: 1}
	for i := range l.Shards() {
		b.Shards = append(b.Shards, c.location(i, dn(i)))
	}
	return b
}

func (c *cluster) writer(b *wire.Block) *blocks.Writer {
	w := c.client.Write(b)
	c.t.Cleanup(w.Close)
	return w
}

func (c *cluster) append(w *blocks.Writer, data []byte, sync bool) (int64, error) {
	return w.Append(c.t.Context(), [][]byte{data}, sync)
}

func (c *cluster) mustAppend(w *blocks.Writer, data []byte, sync bool) int64 {
	c.t.Helper()
	offset, err := c.append(w, data, sync)
	c.must(err)
	return offset
}

// store returns a sealed block and its bytes.
func (c *cluster) store(l ids.Layout, size int) (*wire.Block, []byte) {
	c.t.Helper()
	b := c.allocate(l)
	data, w := noise(b.Id, size), c.writer(b)
	c.mustAppend(w, data, true)
	w.Close()
	c.seal(b, w.Length())
	return b, data
}

func (c *cluster) seal(b *wire.Block, length int64) {
	c.t.Helper()
	b.Length, b.Sealed = length, true
	for _, at := range b.Shards {
		c.must(c.nn.order(at.Node, wire.Order_SEAL, b, at.Column, 0))
	}
}

func (c *cluster) read(b *wire.Block, offset int64, size int) ([]byte, error) {
	p := bytes.Repeat([]byte{0xaa}, size)
	return p, c.client.Read(c.t.Context(), b, offset, p)
}

func (c *cluster) wantBytes(b *wire.Block, offset int64, want []byte) {
	c.t.Helper()
	got, err := c.read(b, offset, len(want))
	c.must(err)
	if !bytes.Equal(got, want) {
		c.t.Fatalf("wrong bytes in %d at offset %d of %v", len(want), offset, b)
	}
}

func (c *cluster) wantSound(b *wire.Block) {
	c.t.Helper()
	if faults, readable, err := c.client.Verify(c.t.Context(), b); len(faults) > 0 || !readable || err != nil {
		c.t.Fatalf("Verify = %v, %v, %v", faults, readable, err)
	}
}

// files returns the paths of a block's shards on a node.
func (c *cluster) files(node string, b *wire.Block) (paths []string) {
	c.t.Helper()
	i := slices.IndexFunc(c.config.DataNodes, func(n config.DataNode) bool { return string(n.Name) == node })
	for _, dir := range c.config.DataNodes[i].Dirs {
		names, err := c.disks[node].List(dir + "/shards")
		c.must(err)
		for _, name := range names {
			if strings.HasPrefix(name, fmt.Sprintf("b%d-", b.Id)) {
				paths = append(paths, dir+"/shards/"+name)
			}
		}
	}
	return paths
}

func (c *cluster) file(node string, b *wire.Block) string {
	c.t.Helper()
	paths := c.files(node, b)
	if len(paths) != 1 {
		c.t.Fatalf("%s has %q for block %d", node, paths, b.Id)
	}
	return paths[0]
}

func (c *cluster) content(node string, b *wire.Block) []byte {
	c.t.Helper()
	content, err := disk.ReadFile(c.disks[node], c.file(node, b))
	c.must(err)
	return content
}

func (c *cluster) overwrite(node string, b *wire.Block, content []byte) {
	c.t.Helper()
	f, err := c.disks[node].Open(c.file(node, b))
	c.must(err)
	_, err = f.WriteAt(content, 0)
	c.must(errors.Join(err, f.Truncate(int64(len(content))), f.Sync(), f.Close()))
}

func (c *cluster) flip(node string, b *wire.Block, at int) {
	c.t.Helper()
	content := c.content(node, b)
	content[at] ^= 0x10
	c.overwrite(node, b, content)
}

func noise(seed uint64, size int) []byte {
	p := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(p) // it cannot fail
	return p
}
