package store

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/testkit/memdisk"
	"github.com/steadfs/steadfs/journal/internal/protocol"
	"github.com/steadfs/steadfs/journal/internal/record"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const testSegment = 4 * sector

var testOptions = Options{SegmentSize: testSegment, Recycle: true}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, fs disk.FS) *Log {
	t.Helper()
	l, err := Open(fs, "/", testOptions)
	must(t, err)
	return l
}

func formatted(t testing.TB, fs disk.FS) *Log {
	l := open(t, fs)
	must(t, errors.Join(l.Restart(record.Position{}), l.MarkWhole()))
	return l
}

// put appends a batch of the given epoch after a txid that the log holds.
func put(l *Log, after ids.Txid, epoch ids.Epoch, commit ids.Txid, texts ...string) error {
	var run []byte
	for i, text := range texts {
		run = append(run, record.New(record.Position{Txid: after + 1 + ids.Txid(i), Epoch: epoch}, []byte(text))...)
	}
	return l.Append(l.index.at(after), run, commit)
}

// contents describes all that a log promises to keep.
func contents(t testing.TB, l *Log) string {
	t.Helper()
	out := fmt.Sprint("promised ", l.manifest.Promised, " base ", l.index.base, ":")
	for at := l.index.base; at != l.index.last; {
		_, run, err := l.Read(at.Txid, l.index.last)
		must(t, err)
		at, err = record.Check(at, run)
		must(t, err)
		for r := range record.All(run) {
			out += fmt.Sprintf(" %.3s", r.Data())
		}
	}
	return out
}

func TestAPowerCutAtAnyStepLeavesTheLogBeforeOrAfter(t *testing.T) {
	long := func(s string) string { return strings.Repeat(s, 700) }
	steps := []struct {
		do   func(*Log) error
		want string
	}{
		{func(l *Log) error { return l.Promise(1, 7) }, "promised 1 base {0 0}:"},
		{func(l *Log) error { return put(l, 0, 1, 0, "a", "b", long("c")) }, "promised 1 base {0 0}: a b ccc"},
		{func(l *Log) error { return put(l, 3, 1, 1, long("d"), long("e"), long("f")) }, "promised 1 base {0 0}: a b ccc ddd eee fff"},
		{func(l *Log) error { return put(l, 1, 1, 1, "b") }, "promised 1 base {0 0}: a b ccc ddd eee fff"},
		{func(l *Log) error { return put(l, 2, 2, 2, long("x")) }, "promised 1 base {0 0}: a b xxx"},
		{func(l *Log) error { return l.Trim(9, 9, 3*sector+testSegment+sector, 1<<20) }, "promised 1 base {2 1}: xxx"},
		{func(l *Log) error { return put(l, 3, 2, 3, "y") }, "promised 1 base {2 1}: xxx y"},
		{func(l *Log) error { return l.Restart(record.Position{Txid: 50, Epoch: 3}) }, "promised 1 base {50 3}:"},
		{func(l *Log) error { return put(l, 50, 3, 50, long("z")) }, "promised 1 base {50 3}: zzz"},
	}
	for cut, finished := 0, false; !finished; cut++ {
		for seed := range uint64(6) {
			d := memdisk.New()
			l := formatted(t, d)
			var mu sync.Mutex
			left := cut
			d.SetHook(func(_, _ string) error {
				mu.Lock()
				defer mu.Unlock()
				if left--; left < 0 {
					return syscall.EIO
				}
				return nil
			})
			allowed := []string{"promised 0 base {0 0}:"}
			for _, step := range steps {
				if step.do(l) != nil {
					allowed = append(allowed, step.want)
					break
				}
				allowed[0] = step.want
			}
			finished = len(allowed) == 1
			l.Close()
			l = open(t, d.Crash(rand.New(rand.NewPCG(seed, uint64(cut)))))
			must(t, l.Damage())
			if got := contents(t, l); !slices.Contains(allowed, got) {
				t.Fatalf("cut %d, seed %d: got %q, want one of %q", cut, seed, got, allowed)
			}
			l.Close()
		}
	}
}

func overwrite(fs disk.FS, path string, offset int64, b []byte) error {
	f, err := fs.Open(path)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(b, offset)
	return errors.Join(err, f.Sync(), f.Close())
}

func snapshot(t *testing.T, fs disk.FS) map[string]string {
	names, err := fs.List("/")
	must(t, err)
	files := map[string]string{}
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return slices.Contains(spareNames[:], name) }) {
		content, err := disk.ReadFile(fs, "/"+name)
		must(t, err)
		files[name] = string(content)
	}
	return files
}

func TestOpenTellsATornBatchFromDamage(t *testing.T) {
	const older, newest = "/segment-000000000000", "/segment-000000000001"
	junk := []byte("junk")
	for name, test := range map[string]struct {
		harm func(disk.FS) error
		want protocol.Condition
	}{
		"nothing":             {func(disk.FS) error { return nil }, protocol.Condition_WHOLE},
		"last batch's header": {func(fs disk.FS) error { return overwrite(fs, newest, 2*sector, junk) }, protocol.Condition_TORN},
		"last batch's record": {func(fs disk.FS) error { return overwrite(fs, newest, 2*sector+batchHeader, junk) }, protocol.Condition_TORN},
		"earlier batch":       {func(fs disk.FS) error { return overwrite(fs, newest, sector, junk) }, protocol.Condition_LOST},
		"earlier batch zeroed": {
			func(fs disk.FS) error { return overwrite(fs, newest, sector, zeros[:sector]) }, protocol.Condition_LOST,
		},
		"end of an older segment zeroed": {
			func(fs disk.FS) error { return overwrite(fs, older, 3*sector, zeros[:sector]) }, protocol.Condition_LOST,
		},
		"older segment zeroed": {
			func(fs disk.FS) error { return overwrite(fs, older, sector, zeros[:3*sector]) }, protocol.Condition_LOST,
		},
		"segment header":         {func(fs disk.FS) error { return overwrite(fs, newest, 8, junk) }, protocol.Condition_LOST},
		"newest segment missing": {func(fs disk.FS) error { return fs.Remove(newest) }, protocol.Condition_LOST},
		"newest segment cut short": {func(fs disk.FS) error {
			content, err := disk.ReadFile(fs, newest)
			return errors.Join(err, disk.ReplaceFile(fs, newest, content[:2*sector]))
		}, protocol.Condition_LOST},
		"state file": {func(fs disk.FS) error { return overwrite(fs, "/state", 8, junk) }, protocol.Condition_LOST},
		"both copies of the manifest": {func(fs disk.FS) error {
			return errors.Join(overwrite(fs, "/manifest", 12, junk), overwrite(fs, "/manifest", manifestSize+12, junk))
		}, protocol.Condition_LOST},
		"manifest missing":   {func(fs disk.FS) error { return fs.Remove("/manifest") }, protocol.Condition_LOST},
		"state file missing": {func(fs disk.FS) error { return fs.Remove("/state") }, protocol.Condition_LOST},
	} {
		t.Run(name, func(t *testing.T) {
			d := memdisk.New()
			l := formatted(t, d)
			for txid := range ids.Txid(5) {
				must(t, put(l, txid, 1, 0, "text"))
			}
			l.Close()
			must(t, test.harm(d))
			before := snapshot(t, d)
			for range 2 {
				l = open(t, d)
				if got := l.State().Condition; got != test.want {
					t.Errorf("got %v (%v), want %v", got, l.Damage(), test.want)
				}
				l.Close()
			}
			if test.want != protocol.Condition_TORN && !cmp.Equal(before, snapshot(t, d)) {
				t.Error("Open changed the directory")
			}
		})
	}
}

func TestASegmentInsideATornRecordIsNotDamage(t *testing.T) {
	d := memdisk.New()
	l := formatted(t, d)
	inner := batch{run: record.New(record.Position{Txid: 1, Epoch: 1}, nil)}.encode(nil, 2*sector)
	must(t, put(l, 0, 1, 0, strings.Repeat(".", sector-batchHeader-record.Overhead)+string(inner)))
	l.Close()
	must(t, overwrite(d, "/segment-000000000000", sector, zeros[:sector]))
	l = open(t, d)
	defer l.Close()
	if got := l.State().Condition; got != protocol.Condition_TORN {
		t.Errorf("got %v", got)
	}
}

func TestWhatOpenShowsIsSynced(t *testing.T) {
	d := memdisk.New()
	l := formatted(t, d)
	l.background.Wait()
	d.SetHook(func(op, _ string) error {
		if op == "Sync" {
			return syscall.EIO
		}
		return nil
	})
	if put(l, 0, 1, 0, "a") == nil {
		t.Fatal("a failed sync went unreported")
	}
	l.Close()
	d.SetHook(nil)
	l = open(t, d)
	shown := contents(t, l)
	l.Close()
	l = open(t, d.Crash(nil))
	defer l.Close()
	if got := contents(t, l); got != shown {
		t.Errorf("showed %q, and kept %q", shown, got)
	}
}

func TestTheCommitMarkPassesOnlyMatchedRecords(t *testing.T) {
	l := formatted(t, memdisk.New())
	defer l.Close()
	must(t, put(l, 0, 1, 0, "a", "b", "stale"))
	must(t, put(l, 1, 1, 9, "b"))
	if got := l.State().Commit; got != 2 {
		t.Errorf("the commit mark is %d, want 2", got)
	}
	if err := put(l, 1, 2, 0, "other"); !errors.Is(err, errs.Invalid) {
		t.Errorf("replacing a committed record: %v", err)
	}
}
