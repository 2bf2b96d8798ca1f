package chaos

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	tenantDir = "tenant"
	giftSize  = 100 << 10
)

// tenant is a client that is limited to one volume. Among the faults its landlord keeps cloning a
// file of the root volume into it, which it must read, and never from the root volume's block.
type tenant struct {
	t                *rig.T
	landlord, client *vfs.Client
	top              vfs.Inode
	rounds           int
}

func startTenant(t *rig.T, c *rig.Cluster) *tenant {
	dir := t.NewDir(tenantDir)
	c.Steadfs("volume", "create", "/"+tenantDir, "--undo", "0").OK()
	c.Steadfs("cert", "issue", tenantDir, "--volume", "/"+tenantDir, "--out", filepath.Join(dir, credentials.BundleDir)).OK()
	t.Run("cp", c.ConfigPath(), dir).OK()
	connect := func(path string) *vfs.Client {
		cfg, err := config.Load(path)
		t.Must(err)
		client, err := vfs.Connect(t.Soon(), daemon.Env{Config: cfg, Network: rpc.TCP{}, Log: slog.New(slog.DiscardHandler)}, vfs.Options{})
		t.Must(err)
		return client
	}
	n := &tenant{t: t, landlord: connect(c.ConfigPath()), client: connect(filepath.Join(dir, filepath.Base(c.ConfigPath())))}
	top, err := n.landlord.Lookup(t.Soon(), vfs.Root, tenantDir)
	t.Must(err)
	n.top = top.Inode
	return n
}

func (n *tenant) run(ctx context.Context) {
	for dice := n.t.Dice(96); pace.Sleep(ctx, between(dice, time.Second, 3*time.Second)); {
		n.t.Check("one-volume", n.round(n.t.Context()))
	}
}

func (n *tenant) round(ctx context.Context) (err error) {
	n.rounds++
	name, gift, node := fmt.Sprint("gift-", n.rounds), rig.Pattern(n.rounds).Bytes(0, giftSize), vfs.Node{Mode: syscall.S_IFREG | 0o644}
	var files [2]*vfs.Handle
	for i, dir := range []vfs.Inode{vfs.Root, n.top} {
		if files[i], err = n.landlord.Create(ctx, dir, name, node, true); err != nil {
			return err
		}
		defer func() {
			files[i].Release()
			err = errors.Join(err, n.landlord.Remove(ctx, dir, name, false))
		}()
	}
	source, clone := files[0], files[1]
	if err := errors.Join(source.Write(ctx, gift, 0), source.Sync(ctx)); err != nil {
		return err
	}
	if cloned, err := clone.Clone(ctx, 0, source, 0, giftSize); cloned != giftSize {
		return errors.Join(err, fmt.Errorf("%d bytes were cloned", cloned))
	}
	if _, err := n.client.Extents(ctx, source.Attr().Inode, 0); !errors.Is(err, errs.Denied) {
		return errors.Join(err, errors.New("the tenant was not refused a file of the root volume"))
	}
	if err := n.read(ctx, name, gift); err != nil {
		return err
	}
	own, err := n.client.Extents(ctx, clone.Attr().Inode, 0)
	others, failure := n.landlord.Extents(ctx, source.Attr().Inode, 0)
	for _, b := range own.GetBlocks() {
		if slices.ContainsFunc(others.GetBlocks(), func(other *wire.Block) bool { return other.Id == b.Id }) {
			return fmt.Errorf("the tenant has a token for block %d, which has bytes of the root volume", b.Id)
		}
	}
	return errors.Join(err, failure)
}

func (n *tenant) read(ctx context.Context, name string, want []byte) error {
	attr, err := n.client.Lookup(ctx, n.top, name)
	if err != nil {
		return err
	}
	h, err := n.client.Open(ctx, attr.Inode, vfs.OpenOptions{})
	if err != nil {
		return err
	}
	defer h.Release()
	got := make([]byte, len(want))
	if _, err := h.Read(ctx, got, 0); !bytes.Equal(got, want) {
		return errors.Join(err, fmt.Errorf("the tenant has not read the bytes of %s", name))
	}
	return nil
}

func (n *tenant) finish() {
	n.t.Check("one-volume", n.round(n.t.Soon()))
	n.t.Must(errors.Join(n.client.Close(), n.landlord.Close()))
}
