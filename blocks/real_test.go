package blocks_test

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/steadfs/steadfs/blocks"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// loopback hands out listeners opened beforehand, so that no port can be taken
// between choosing it and using it.
type loopback struct {
	rpc.TCP
	listeners map[string]net.Listener
}

func (l loopback) Listen(address string) (net.Listener, error) { return l.listeners[address], nil }

// realCluster is five DataNodes on real disks and sockets.
func realCluster(t testing.TB) (c *cluster, root string) {
	c, root = &cluster{t: t, disks: map[string]disk.FS{}}, t.TempDir()
	network := loopback{listeners: map[string]net.Listener{}}
	c.network = func(string) rpc.Network { return network }
	c.configure(5, root, func(name string) string {
		l, err := network.TCP.Listen("127.0.0.1:0")
		c.must(err)
		network.listeners[l.Addr().String()], c.disks[name] = l, disk.OS{}
		return l.Addr().String()
	})
	c.boot()
	return c, root
}

func TestASyncAloneWritesWhatARealDiskHeldBack(t *testing.T) {
	c, _ := realCluster(t)
	b, data := c.allocate(rs32), noise(1, 3*stripe)
	w := c.writer(b)
	c.mustAppend(w, data, false)
	for i := range rs32.Shards() {
		c.await("the append to arrive", 10*time.Second, func() bool { return len(c.files(dn(i), b)) > 0 && len(c.content(dn(i), b)) > 0 })
	}
	length, err := w.Sync(t.Context())
	c.must(err)
	c.seal(b, length)
	for i := range rs32.Shards() {
		if got, want := len(c.content(dn(i), b)), 3*16*frameSize; got != want {
			t.Errorf("%s has %d bytes, not %d", dn(i), got, want)
		}
	}
	c.wantBytes(b, 0, data)
}

func TestWholeBlockOnRealDisks(t *testing.T) {
	c, root := realCluster(t)
	b, data := c.allocate(rs32), noise(1, 22*stripe)
	w := c.writer(b)
	for w.Length() < rs32.Capacity() {
		c.mustAppend(w, data, false)
	}
	_, err := c.append(w, []byte{1}, false)
	c.wantError(err, blocks.ErrFull)
	length, err := w.Sync(t.Context())
	c.must(err)
	c.seal(b, length)

	var occupied int64
	c.must(filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error {
		var s syscall.Stat_t
		err := syscall.Stat(path, &s)
		if filepath.Base(path) != "ballast" {
			occupied += s.Blocks * 512
		}
		return err
	}))
	if ratio := float64(occupied) / float64(length); ratio < 1.6 || ratio > 1.7 {
		t.Errorf("%d bytes occupy %.3f times their size", length, ratio)
	}

	c.flip("dn0", b, 5)
	c.overwrite("dn1", b, c.content("dn1", b)[:frameSize+1])
	c.wantBytes(b, 0, data)
	c.wantBytes(b, length-int64(len(data)), data)
	// A read may have gone round a slow node before it met the damage.
	b.Length = rs32.StripeSize()
	if faults, readable, err := c.client.Verify(t.Context(), b); len(faults) != 2 || !readable || err != nil {
		t.Fatalf("Verify = %v, %v, %v", faults, readable, err)
	}
	c.awaitState("dn0", b, wire.Shard_BAD, 10*time.Second)
	c.awaitState("dn1", b, wire.Shard_BAD, 10*time.Second)
}

func BenchmarkStream(b *testing.B) {
	c, _ := realCluster(b)
	data := noise(1, 16*stripe)
	b.SetBytes(int64(40 * len(data)))
	for b.Loop() {
		w := c.writer(c.allocate(rs32))
		for i := range 40 {
			c.mustAppend(w, data, i == 39)
		}
		w.Close()
	}
}

func BenchmarkSyncedAppend4K(b *testing.B) {
	c, _ := realCluster(b)
	w, data := c.writer(c.allocate(replicated)), noise(1, 4096)
	b.ReportAllocs()
	for b.Loop() {
		if w.Length() == replicated.Capacity() {
			w = c.writer(c.allocate(replicated))
		}
		c.mustAppend(w, data, true)
	}
}

func BenchmarkRead(b *testing.B) {
	c, _ := realCluster(b)
	for _, l := range []ids.Layout{rs32, replicated} {
		block, data := c.store(l, 64<<20)
		for _, size := range []int{4 << 10, 1 << 20} {
			for _, lost := range []uint{0, 0b11} {
				b.Run(fmt.Sprintf("%v/%dKiB/lost=%b", l, size>>10, lost), func(b *testing.B) {
					block, p := without(block, lost), make([]byte, size)
					b.SetBytes(int64(size))
					b.ReportAllocs()
					for b.Loop() {
						if err := c.client.Read(b.Context(), block, int64(rand.IntN(len(data)/size)*size), p); err != nil {
							b.Fatal(err)
						}
					}
				})
			}
		}
	}
}
