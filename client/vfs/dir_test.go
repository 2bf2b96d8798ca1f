package vfs

import (
	"context"
	"flag"
	"log/slog"
	"runtime"
	"strconv"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/testkit/simnet"
)

var entries = flag.Int("entries", 80_000, "the size of the directory to list, up to nine million")

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// connectToNumbers connects to a NameNode whose one directory has the numbers
// from first up to end, which have as many digits.
func connectToNumbers(t *testing.T, first, end int) *Client {
	cfg, network := config.Default(), simnet.New()
	cfg.Cluster, cfg.NameNodes = "test", []config.NameNode{{Name: "nn", Address: "nn:1"}}
	env := daemon.Env{Config: cfg, Network: network.Host("nn"), Log: slog.New(slog.DiscardHandler)}
	server := env.Endpoint().Server(env.Log)
	wire.Watch.Handle(server, func(ctx context.Context, r *wire.WatchRequest) (*wire.NameNodeState, error) {
		if r.Version > 0 {
			<-ctx.Done()
		}
		return &wire.NameNodeState{Active: true, Epoch: 1, Version: 1}, nil
	})
	wire.OpenSession.Handle(server, func(context.Context, *wire.SessionInfo) (*wire.OpenSessionReply, error) {
		return &wire.OpenSessionReply{Session: 1}, nil
	})
	wire.ReadDir.Handle(server, func(_ context.Context, r *wire.ReadDirRequest) (*wire.ReadDirReply, error) {
		after, _ := strconv.Atoi(string(r.After)) // zero at the start
		reply, n := &wire.ReadDirReply{Dir: &wire.Attr{Inode: r.Inode}}, max(after+1, first)
		for ; n < end && len(reply.Entries) < wire.MaxBatch; n++ {
			reply.Entries = append(reply.Entries, &wire.Entry{Name: []byte(strconv.Itoa(n)), Attr: &wire.Attr{Inode: uint64(n)}})
		}
		reply.More = n < end
		return reply, nil
	})
	listener, err := env.Network.Listen("nn:1")
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { server.Serve(ctx, listener) })
	t.Cleanup(func() { stop(); serving.Wait() })
	c, err := Connect(ctx, env, Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func TestEntriesComeOnceInBoundedMemory(t *testing.T) {
	const first, limit = 1_000_000, 14 << 20
	end := first + *entries
	dir := connectToNumbers(t, first, end).OpenDir(Root)
	defer dir.Release()
	next := first
	for cookie, room := uint64(2), 0; room != 300; { // past the dots; the kernel takes part of a page
		room = 300
		err := dir.Read(t.Context(), cookie, func(e Entry) bool {
			if room == 0 {
				return false
			}
			if e.Name != strconv.Itoa(next) {
				t.Fatalf("got %s, want %d", e.Name, next)
			}
			cookie, next, room = e.Next, next+1, room-1
			return true
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	t.Logf("%d KiB of heap", memory.HeapAlloc>>10)
	if next != end || memory.HeapAlloc > limit {
		t.Errorf("%d entries were listed, leaving %d bytes in use", next-first, memory.HeapAlloc)
	}
}
