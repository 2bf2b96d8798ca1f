package compactor_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	pebblefs "github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/blocks"
	"github.com/steadfs/steadfs/client/compactor"
	"github.com/steadfs/steadfs/client/fsck"
	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/nameservice"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/testkit/memdisk"
	"github.com/steadfs/steadfs/internal/testkit/simnet"
	"github.com/steadfs/steadfs/journal"
	"github.com/steadfs/steadfs/metadata"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	every    = 2 * time.Second
	stripe   = 192 << 10
	diskSize = 100 << 20
)

// cluster is the real daemons and a client under virtual time, with no compactor.
type cluster struct {
	t       *testing.T
	cfg     *config.Config
	net     *simnet.Net
	running sync.WaitGroup
	service *nameservice.Service
	client  *vfs.Client
	dice    *rand.ChaCha8
	// files has what each file should hold.
	files map[vfs.Inode][]byte
	disks map[string]*memdisk.Disk
}

func simulate(t *testing.T, test func(*cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{t: t, cfg: config.Default(), net: simnet.New(), dice: rand.NewChaCha8([32]byte{}), files: map[vfs.Inode][]byte{}, disks: map[string]*memdisk.Disk{}}
		c.cfg.Cluster, c.cfg.HA.Election = "test", config.ElectionManual
		c.cfg.Storage.CompactEvery.Duration, c.cfg.Storage.SealIdle.Duration, c.cfg.Storage.DeadAfter.Duration = every, every/2, 2*every
		c.cfg.NameNodes = []config.NameNode{{Name: "nn", Address: "nn:1", Dir: "/data"}}
		c.cfg.JournalNodes = []config.JournalNode{{Name: "jn", Address: "jn:1", Dir: "/data"}}
		for i := range 5 {
			name := fmt.Sprint("dn", i)
			c.disks[name] = memdisk.New()
			c.disks[name].SetCapacity(diskSize)
			c.cfg.DataNodes = append(c.cfg.DataNodes, config.DataNode{Name: ids.Node(name), Address: name + ":1", Dirs: []string{"/data"}})
		}
		t.Cleanup(c.running.Wait)
		c.start("jn", journal.RunNode)
		c.start("nn", func(ctx context.Context, env daemon.Env) error {
			return metadata.Run(ctx, env, metadata.WithStateFS(pebblefs.NewMem()))
		})
		for _, n := range c.cfg.DataNodes {
			c.start(string(n.Name), blocks.RunDataNode)
		}
		time.Sleep(time.Second)
		env := c.env("client")
		conn := env.Endpoint().Client("nn:1")
		defer conn.Close()
		_, err := wire.Transition.Call(t.Context(), conn, &wire.TransitionRequest{Active: true, Election: 1})
		c.must(err)
		c.service = nameservice.Connect(c.cfg, env.Network)
		defer c.service.Close()
		c.client, err = vfs.Connect(t.Context(), env, vfs.Options{})
		c.must(err)
		defer func() { c.must(c.client.Close()) }()
		test(c)
	})
}

func (c *cluster) env(name string) daemon.Env {
	return daemon.Env{Config: c.cfg, Name: ids.Node(name), Network: c.net.Host(name), Disk: cmp.Or(c.disks[name], memdisk.New()), Log: slog.New(slog.DiscardHandler)}
}

func (c *cluster) start(name string, run func(context.Context, daemon.Env) error) {
	env := c.env(name)
	c.running.Go(func() {
		if err := run(c.t.Context(), env); err != nil {
			c.t.Errorf("%s: %v", name, err)
		}
	})
}

func (c *cluster) startCompactor(host string) {
	c.start(host, func(ctx context.Context, env daemon.Env) error {
		compactor.Run(ctx, env)
		return nil
	})
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) create(size int) vfs.Inode {
	attr, err := c.client.Make(c.t.Context(), vfs.Root, fmt.Sprint(len(c.files)), vfs.Node{Mode: syscall.S_IFREG | 0o644})
	c.must(err)
	c.write(attr.Inode, size, 0)
	return attr.Inode
}

func (c *cluster) edit(inode vfs.Inode, change func(*vfs.Handle)) {
	h, err := c.client.Open(c.t.Context(), inode, vfs.OpenOptions{Write: true})
	c.must(err)
	defer h.Release()
	change(h)
	c.must(h.Sync(c.t.Context()))
}

func (c *cluster) model(inode vfs.Inode, offset, size int) []byte {
	c.files[inode] = append(c.files[inode], make([]byte, max(offset+size-len(c.files[inode]), 0))...)
	return c.files[inode][offset : offset+size]
}

// write puts new bytes at each offset, in one commit.
func (c *cluster) write(inode vfs.Inode, size int, offsets ...int) {
	c.edit(inode, func(h *vfs.Handle) {
		for _, offset := range offsets {
			p := c.model(inode, offset, size)
			_, _ = c.dice.Read(p) // it cannot fail
			c.must(h.Write(c.t.Context(), p, int64(offset)))
		}
	})
}

func (c *cluster) clone(to vfs.Inode, offset int, from vfs.Inode, fromOffset, size int) {
	source, err := c.client.Open(c.t.Context(), from, vfs.OpenOptions{})
	c.must(err)
	defer source.Release()
	c.edit(to, func(h *vfs.Handle) {
		for done := 0; done < size; {
			n, err := h.Clone(c.t.Context(), int64(offset+done), source, int64(fromOffset+done), int64(size-done))
			if done += int(n); n == 0 {
				c.t.Fatalf("cloned %d of %d bytes: %v", done, size, err)
			}
		}
	})
	copy(c.model(to, offset, size), c.files[from][fromOffset:])
}

func (c *cluster) punch(inode vfs.Inode, offset, size int) {
	c.edit(inode, func(h *vfs.Handle) { c.must(h.Punch(c.t.Context(), int64(offset), int64(size))) })
	clear(c.model(inode, offset, size))
}

func (c *cluster) setPolicy(inode vfs.Inode, policy ids.Layout) {
	_, err := wire.SetPolicy.Call(c.t.Context(), c.service, &wire.SetPolicyRequest{Inode: uint64(inode), Policy: wire.NewLayout(policy)})
	c.must(err)
}

func (c *cluster) extents(inode vfs.Inode) []*wire.Extent {
	page, err := wire.GetExtents.Call(c.t.Context(), c.service, &wire.ExtentsRequest{Inode: uint64(inode)})
	c.must(err)
	return page.Extents
}

// wantStale checks that a reader with an old description of a block is sent back to the NameNode.
func (c *cluster) wantStale(b *wire.Block, offset int64) {
	env := c.env("reader")
	reader := blocks.NewClient(env.Endpoint(), env.Log)
	defer reader.Close()
	if err := reader.Read(c.t.Context(), b, offset, make([]byte, 1)); !errors.Is(err, errs.Stale) {
		c.t.Errorf("the read gave %v", err)
	}
}

func (c *cluster) txid() uint64 {
	audit, err := wire.Audit.Call(c.t.Context(), c.service, new(wire.Empty))
	c.must(err)
	return audit.Txid
}

// settle waits until rounds pass with nothing journaled, checks every file, and
// returns the length of the blocks of each layout.
func (c *cluster) settle() map[string]int64 {
	c.t.Helper()
	for last, tries := uint64(0), 0; last != c.txid(); tries++ {
		if last = c.txid(); tries == 5 {
			c.t.Fatal("the compactor never rests")
		}
		time.Sleep(3 * every)
	}
	for inode, want := range c.files {
		h, err := c.client.Open(c.t.Context(), inode, vfs.OpenOptions{})
		c.must(err)
		got := make([]byte, len(want)+1)
		n, err := h.Read(c.t.Context(), got, 0)
		if h.Release(); err != nil || !bytes.Equal(got[:n], want) {
			c.t.Fatalf("inode %d has wrong bytes: %v", inode, err)
		}
	}
	checker := fsck.New(c.env("client"), c.service)
	defer checker.Close()
	lengths, seen := map[string]int64{}, map[uint64]bool{}
	report, err := checker.Check(c.t.Context(), "/", fsck.Options{Audit: true, Verify: true, Visit: func(f *fsck.File) {
		for _, b := range f.Blocks {
			if !seen[b.Block.Id] {
				seen[b.Block.Id] = true
				lengths[b.Block.Layout.Value().String()] += b.Block.Length
			}
		}
	}})
	if c.must(err); !report.Healthy() || report.Files != len(c.files) || report.DegradedBlocks > 0 {
		c.t.Fatalf("fsck finds %+v", report)
	}
	return lengths
}
