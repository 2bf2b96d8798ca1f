package store

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/google/go-cmp/cmp"

	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/journal"
)

const stored = "2 [a=1 b=2]"

// settled returns a closed state of two checkpoints, which has no compaction left to do.
func settled(t *testing.T) *vfs.MemFS {
	fs := vfs.NewCrashableMem()
	synctest.Test(t, func(t *testing.T) {
		s := open(t, fs)
		set(t, s, "a", "1")
		must(t, s.Checkpoint(t.Context()))
		set(t, s, "b", "2")
		must(t, s.Checkpoint(t.Context()))
		time.Sleep(time.Minute)
	})
	return fs
}

func files(t *testing.T, fs vfs.FS, dir, part string) (paths []string) {
	names, err := fs.List(dir)
	must(t, err)
	for _, name := range slices.Sorted(slices.Values(names)) {
		if strings.Contains(name, part) {
			paths = append(paths, dir+"/"+name)
		}
	}
	return paths
}

// flip reports whether the file has a byte there.
func flip(t *testing.T, fs vfs.FS, path string, at int64, bits byte) bool {
	f, err := fs.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	must(t, err)
	defer func() { must(t, f.Close()) }()
	b := []byte{0}
	if n, err := f.ReadAt(b, at); n == 0 && errors.Is(err, io.EOF) {
		return false
	}
	_, err = f.WriteAt([]byte{b[0] ^ bits}, at)
	must(t, errors.Join(err, f.Sync()))
	return true
}

func unpaced(int) error { return nil }

func TestAFlippedByteIsFoundOrHarmless(t *testing.T) {
	whole, found := settled(t), 0
	for _, path := range files(t, whole, "/state", "") {
		step := int64(5)
		if strings.Contains(path, "OPTIONS") {
			step = 61
		}
		for at := int64(0); ; at += step {
			fs := whole.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(1, 0))})
			if !flip(t, fs, path, at, []byte{0xff, 1}[at%2]) {
				break
			}
			tables := files(t, fs, "/state", tableSuffix)
			s, err := Open(fs, "/", slog.New(slog.DiscardHandler), nil)
			must(t, err)
			verified := s.Verify(t.Context(), unpaced)
			view, err := s.View()
			if err == nil {
				got := fmt.Sprint(view.Txid(), scan(view, "a", "z"))
				if err = view.Err(); err == nil && got != stored {
					t.Errorf("byte %d of %s made the state %s", at, path, got)
				}
				view.Close()
			}
			if err != nil {
				found++
				if !errors.Is(err, ErrDamaged) || !errors.Is(verified, ErrDamaged) || s.Damage() == nil || s.Applied() != 2 {
					t.Errorf("byte %d of %s: a read gave %v and the check %v, at txid %d", at, path, err, verified, s.Applied())
				}
			}
			must(t, s.Close())
			if diff := cmp.Diff(tables, files(t, fs, "/state", tableSuffix)); err != nil && diff != "" {
				t.Errorf("byte %d of %s cost tables: %s", at, path, diff)
			}
		}
	}
	if found == 0 {
		t.Error("no flip did any harm")
	}
}

func TestTheCheckFindsRotThatCachesHide(t *testing.T) {
	for _, part := range []string{tableSuffix, "/MANIFEST"} {
		fs := vfs.NewMem()
		s := open(t, fs)
		set(t, s, "a", "1")
		must(t, errors.Join(s.Checkpoint(t.Context()), s.Verify(t.Context(), unpaced)))
		before := content(t, s)
		for _, path := range files(t, fs, "/state", "") {
			if strings.Contains(path, part) {
				flip(t, fs, path, 10, 0xff)
			}
		}
		if err := s.Verify(t.Context(), unpaced); !errors.Is(err, ErrDamaged) || s.Damage() == nil || content(t, s) != before {
			t.Errorf("rot in %s gave %v", part, err)
		}
	}
}

func TestACompactionReportsDamage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fs := vfs.NewMem()
		s := open(t, fs)
		set(t, s, "a", "1")
		must(t, s.Checkpoint(t.Context()))
		synctest.Wait()
		flip(t, fs, files(t, fs, "/state", tableSuffix)[0], 10, 1)
		for i := 0; s.Damage() == nil; i++ {
			if i == 100 {
				t.Fatal("no compaction met the damage")
			}
			set(t, s, "a", "2")
			must(t, s.Checkpoint(t.Context()))
			time.Sleep(time.Second) // never ends if Pebble retries with no pause
		}
	})
}

func TestOnlyTheFilesFaultsAreDamage(t *testing.T) {
	for errno, isDamage := range map[syscall.Errno]bool{syscall.EMFILE: false, syscall.ENOSPC: false, syscall.EACCES: false, syscall.EIO: true} {
		var failing atomic.Bool
		failing.Store(true)
		s := open(t, errorfs.Wrap(settled(t), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpOpen && strings.HasSuffix(op.Path, tableSuffix) && failing.Load() {
				return errno
			}
			return nil
		})))
		if s.Closed() == nil || (s.Damage() != nil) != isDamage || s.Applied() != 2 {
			t.Errorf("%v gave %v, and damage %v, at txid %d", errno, s.Closed(), s.Damage(), s.Applied())
		}
		failing.Store(false)
		if must(t, s.Reopen()); content(t, s) != stored {
			t.Errorf("after %v the state is %s", errno, content(t, s))
		}
	}
}

func TestAStateWithNoMarkOpensOnlyIfItsManifestIsWhole(t *testing.T) {
	for _, bits := range []byte{0, 0xff} {
		fs := settled(t)
		must(t, fs.Remove(files(t, fs, "/state", markPrefix)[0]))
		for _, path := range files(t, fs, "/state", "MANIFEST") {
			if !strings.Contains(path, "marker") {
				flip(t, fs, path, 10, bits)
			}
		}
		if s := open(t, fs); (s.Damage() != nil) != (bits != 0) || s.Applied() == 0 || bits == 0 && content(t, s) != stored {
			t.Errorf("flipping %#x gave %v, at txid %d", bits, s.Damage(), s.Applied())
		}
	}
}

// allWritten is what a crash leaves if all that was unsynced had reached the disk. A plain
// clone would have a renamed directory under both its names, as no real filesystem does.
func allWritten(t *testing.T, fs *vfs.MemFS, dice *rand.Rand) *vfs.MemFS {
	clone := fs.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: dice})
	for _, path := range files(t, clone, "", "") {
		if _, err := fs.Stat(path); err != nil {
			must(t, clone.RemoveAll(path))
		}
	}
	return clone
}

func TestACrashWhileMendingKeepsTheDamagedState(t *testing.T) {
	var mu sync.Mutex
	var crashes []*vfs.MemFS
	fs, dice := settled(t), rand.New(rand.NewPCG(1, 0))
	tables := files(t, fs, "/state", tableSuffix)
	for _, path := range tables {
		flip(t, fs, path, 10, 1)
	}
	must(t, fs.MkdirAll("/"+DamagedDir+"/earlier", 0o700))
	s := open(t, errorfs.Wrap(fs, errorfs.InjectorFunc(func(op errorfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			crashes = append(crashes, fs.CrashClone(vfs.CrashCloneCfg{}), allWritten(t, fs, dice))
		}
		return nil
	})))
	if err := s.Replace(func() (*wire.ImagePage, error) { return nil, io.ErrUnexpectedEOF }, nil); err == nil || s.Damage() == nil {
		t.Fatalf("a broken copy gave %v, and damage %v", err, s.Damage())
	}
	must(t, s.Replay(func(apply func([]journal.Record) error) error {
		return errors.Join(apply(encode(1)), apply(encode(2, &Write{Key: []byte("b"), Value: []byte("new")})))
	}))
	must(t, s.Close())
	seen := map[string]bool{}
	for _, after := range append(crashes, fs) {
		s, kept := open(t, after), "/state"
		if s.Damage() == nil {
			kept = "/" + DamagedDir
			seen[content(t, s)] = true
		}
		lost := func(table string) bool { return len(files(t, after, kept, fs.PathBase(table))) == 0 }
		if seen[kept] = true; slices.ContainsFunc(tables, lost) || !lost("earlier") {
			t.Errorf("%s holds %q", kept, files(t, after, kept, ""))
		}
		must(t, s.Close())
	}
	if diff := cmp.Diff(map[string]bool{"/state": true, "/" + DamagedDir: true, "2 [b=new]": true}, seen); diff != "" {
		t.Error(diff)
	}
}

// In a bubble, a sleep under a mutex that another goroutine wants would never end.
func TestAFailingFlushHoldsUpNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var full atomic.Bool
		s := open(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpCreate && strings.HasSuffix(op.Path, tableSuffix) && full.Load() {
				return syscall.ENOSPC
			}
			return nil
		})))
		full.Store(true)
		for range 3 * memTables {
			set(t, s, "a", "1")
			if err := s.Checkpoint(t.Context()); !errors.Is(err, syscall.ENOSPC) || content(t, s) == "" || s.Durable() != 0 {
				t.Fatalf("a checkpoint gave %v, at txid %d", err, s.Durable())
			}
		}
		full.Store(false)
		if must(t, s.Checkpoint(t.Context())); s.Durable() != s.Applied() || s.Damage() != nil {
			t.Errorf("txid %d of %d is durable, with damage %v", s.Durable(), s.Applied(), s.Damage())
		}
	})
}
