package store

import (
	"bytes"
	"log/slog"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steadfs/steadfs/blocks/internal/chunk"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/testkit/memdisk"
)

var goldenNames = map[string]Info{
	"b7-r2-i99-g3-n1.sealed":                 {Block: 7, Column: 2, Replica: true, Instance: 99, Generation: 3, Chunks: 1, State: wire.Shard_SEALED},
	"b8-c13-i1-g1-n0.open":                   {Block: 8, Column: 13, Instance: 1, Generation: 1, State: wire.Shard_OPEN},
	"b18446744073709551615-c0-i5-g2-n16.bad": {Block: 1<<64 - 1, Instance: 5, Generation: 2, Chunks: 16, State: wire.Shard_BAD},
}

func TestGoldenNames(t *testing.T) {
	for name, want := range goldenNames {
		if got, ok := parseName(name); !ok || got != want || want.name() != name {
			t.Errorf("%s reads as %+v, %v, and is written as %s", name, got, ok, want.name())
		}
	}
}

// A directory of format 1, spelt out by hand, must always be readable.
func TestGoldenDirectory(t *testing.T) {
	frame := slices.Concat([]byte("hello"), make([]byte, 4091), []byte{0x2e, 0xfd, 0x3a, 0x7a})
	fs, cfg := memdisk.New(), config.Default()
	cfg.Cluster = "golden"
	env, node := daemon.Env{Config: cfg, Name: "dn1", Disk: fs, Log: slog.New(slog.DiscardHandler)}, config.DataNode{Name: "dn1", Dirs: []string{"/d"}}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	release, err := env.Claim(config.RoleDataNode, "/d", 1)
	must(err)
	release()
	must(disk.MakeDir(fs, "/d/shards"))
	for path, content := range map[string][]byte{
		"/d/epoch-12":                               nil,
		"/d/shards/b7-r2-i99-g3-n1.sealed":          frame,
		"/d/shards/b7-r2-i100-g3-n1.sealed.partial": frame[:10],
	} {
		must(disk.ReplaceFile(fs, path, content))
	}
	s, err := Open(env, node)
	must(err)
	defer s.Close()
	got := make([]byte, chunk.FrameSize)
	must(s.Read(chunk.KeyOf(7, 2, true), 2, 0, got))
	must(s.Verify(t.Context(), 7, 99, NewThrottle(0)))
	names, err := fs.List("/d/shards")
	must(err)
	if diff := cmp.Diff([]string{"b7-r2-i99-g3-n1.sealed"}, names); diff != "" || !bytes.Equal(got, frame) || s.Epoch() != 12 {
		t.Errorf("epoch %d, bytes %q, files %s", s.Epoch(), got[:8], diff)
	}
}

func FuzzShardName(f *testing.F) {
	for name := range goldenNames {
		f.Add(name)
	}
	for _, name := range []string{"", "----.", "b0-c0-i1-g1-n0.open", "b1-c4294967296-i1-g1-n0.open", "b1-c0-i1-g1-n99999999.sealed", "b01-c0-i1-g1-n1.gone"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		info, ok := parseName(name)
		if ok && (info.name() != name || info.Block == 0 || info.Chunks < 0 || info.Chunks > chunk.MaxShard || info.State == wire.Shard_GONE) {
			t.Fatalf("%q reads as %+v", name, info)
		}
	})
}
