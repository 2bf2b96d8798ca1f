package store

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/journal"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, fs vfs.FS) *Store {
	s, err := Open(fs, "/", slog.New(slog.DiscardHandler), nil)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func encode(txid ids.Txid, writes ...*Write) []journal.Record {
	data, _ := proto.Marshal(&Record{Format: Format, Writes: writes})
	return []journal.Record{{Txid: txid, Data: data}}
}

func set(t *testing.T, s *Store, key, value string) {
	must(t, s.Apply(encode(s.Applied()+1, &Write{Key: []byte(key), Value: []byte(value)}), nil))
}

func scan(r Reader, from, to string) (pairs []string) {
	for key, value := range r.Scan([]byte(from), []byte(to)) {
		pairs = append(pairs, fmt.Sprintf("%s=%s", key, value))
	}
	return pairs
}

func content(t *testing.T, s *Store) string {
	view, err := s.View()
	must(t, err)
	defer view.Close()
	return fmt.Sprint(view.Txid(), scan(view, "a", "z"))
}

func matches(t *testing.T, r Reader, want map[string]string, from, to string) {
	t.Helper()
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(want)) {
		if from <= key && key < to {
			pairs = append(pairs, key+"="+want[key])
		}
	}
	if diff := cmp.Diff(pairs, scan(r, from, to)); diff != "" {
		t.Fatal(diff)
	}
	if value, ok := r.Get([]byte(from)); string(value) != want[from] || ok != (want[from] != "") {
		t.Fatalf("%s is %q, want %q", from, value, want[from])
	}
}

// Mutations see the writes in flight; views see only what has been applied.
func TestOverlayAndViewsMatchAModel(t *testing.T) {
	s, dice := open(t, vfs.NewMem()), rand.New(rand.NewPCG(1, 0))
	overlay, err := s.Overlay()
	must(t, err)
	defer overlay.Close()
	// Some keys are rare, so that the overlay forgets them.
	key := func() string { return string(rune('a'+dice.IntN(12))) + strings.Repeat("+", max(dice.IntN(100)-90, 0)) }
	states, records := []map[string]string{{}}, []journal.Record{{}}
	for step := range 2000 {
		txn, state := overlay.Begin(ids.Txid(len(states))), maps.Clone(states[len(states)-1])
		for range dice.IntN(6) {
			switch k := key(); dice.IntN(7) {
			case 0:
				txn.Undo()
				state = maps.Clone(states[len(states)-1])
			case 1, 2, 3:
				txn.Delete([]byte(k))
				delete(state, k)
			default:
				state[k] = fmt.Sprint(step) + strings.Repeat(" ", dice.IntN(2)<<11)
				txn.Set([]byte(k), []byte(state[k]))
			}
			if dice.IntN(3) == 0 { // a scan puts the keys in order
				matches(t, txn, state, key(), key())
			}
		}
		txn.Keep()
		records, states = append(records, encode(ids.Txid(len(states)), txn.Writes()...)...), append(states, state)
		if flying := records[s.Applied()+1:]; dice.IntN(4) == 0 {
			must(t, s.Apply(flying[:dice.IntN(len(flying)+1)], nil))
		}
		if dice.IntN(3) == 0 {
			overlay.Retire(s.Applied())
		}
		if dice.IntN(50) > 0 { // a view settles the backlog
			continue
		}
		view, err := s.View()
		must(t, err)
		matches(t, view, states[s.Applied()], key(), "z")
		view.Close()
	}
}

func TestACrashKeepsTheLastCheckpoint(t *testing.T) {
	fs := vfs.NewCrashableMem()
	s := open(t, fs)
	set(t, s, "a", "1")
	must(t, s.Checkpoint(t.Context()))
	set(t, s, "b", "2")
	if got := content(t, open(t, fs.CrashClone(vfs.CrashCloneCfg{}))); s.Durable() != 1 || got != "1 [a=1]" {
		t.Errorf("with txid %d durable, a crash left %s", s.Durable(), got)
	}
}

func TestACrashDuringReplaceLeavesTheOldStateOrTheNew(t *testing.T) {
	var mu sync.Mutex
	var crashes []*vfs.MemFS
	fs, dice := vfs.NewCrashableMem(), rand.New(rand.NewPCG(1, 0))
	crash := func(op errorfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if len(crashes) > 0 && op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			crashes = append(crashes, fs.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100 * dice.IntN(2), RNG: dice}))
		}
		return nil
	}
	s := open(t, errorfs.Wrap(fs, errorfs.InjectorFunc(crash)))
	set(t, s, "a", "old")
	must(t, s.Checkpoint(t.Context()))
	mu.Lock()
	crashes = append(crashes, fs.CrashClone(vfs.CrashCloneCfg{}))
	mu.Unlock()
	must(t, s.Replace(func() (*wire.ImagePage, error) {
		return &wire.ImagePage{Txid: 9, Pairs: []*wire.Pair{{Key: []byte("b"), Value: []byte("new")}}}, nil
	}, nil))
	must(t, s.Close())
	seen := map[string]bool{}
	for _, after := range crashes {
		s := open(t, after)
		seen[content(t, s)] = true
		must(t, s.Close())
	}
	if diff := cmp.Diff(map[string]bool{"1 [a=old]": true, "9 [b=new]": true}, seen); diff != "" {
		t.Error(diff)
	}
}

func TestADiskErrorDuringReplaceIsCuredByTheNext(t *testing.T) {
	image := func() (*wire.ImagePage, error) { return &wire.ImagePage{Txid: 9}, nil }
	var failing atomic.Bool
	s := open(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpRemoveAll && op.Path == "/"+stateDir && failing.Swap(false) {
			return errorfs.ErrInjected
		}
		return nil
	})))
	failing.Store(true)
	if err := s.Replace(image, nil); !errors.Is(err, errorfs.ErrInjected) {
		t.Fatal(err)
	}
	if must(t, s.Replace(image, nil)); content(t, s) != "9 []" {
		t.Errorf("the state is %s", content(t, s))
	}
}

func TestAnotherHistoryIsRefused(t *testing.T) {
	fs := vfs.NewMem()
	s := open(t, fs)
	must(t, s.Apply([]journal.Record{{Txid: 1, Epoch: 1}, {Txid: 2, Epoch: 1, Follows: 1}}, nil))
	must(t, errors.Join(s.Checkpoint(t.Context()), s.Close()))
	s = open(t, fs)
	if err := s.Apply([]journal.Record{{Txid: 3, Epoch: 2, Follows: 2}}, nil); !errors.Is(err, errs.Corrupt) {
		t.Errorf("a record that follows another record 2 gave %v", err)
	}
	must(t, s.Apply([]journal.Record{{Txid: 3, Epoch: 2, Follows: 1}}, nil))
}

func TestRefusalsChangeNothing(t *testing.T) {
	s := open(t, vfs.NewMem())
	set(t, s, "a", "1")
	newer, _ := proto.Marshal(&Record{Format: Format + 1})
	for want, err := range map[error]error{
		errs.Internal: s.Apply(encode(3), nil),
		errs.Corrupt:  s.Apply([]journal.Record{{Txid: 2, Data: []byte{0xff}}}, nil),
		errs.TooNew:   s.Apply([]journal.Record{{Txid: 2, Data: newer}}, nil),
		errs.Stale:    s.Replace(func() (*wire.ImagePage, error) { return nil, errs.Stale }, nil),
	} {
		if !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	if err := s.Replace(func() (*wire.ImagePage, error) { return &wire.ImagePage{Format: Format + 1}, nil }, nil); !errors.Is(err, errs.TooNew) {
		t.Errorf("a newer image gave %v", err)
	}
	if got := content(t, s); got != "1 [a=1]" {
		t.Errorf("the state is %s", got)
	}
}

func TestViewsShareAStateOnlyUntilTheNextWrite(t *testing.T) {
	s := open(t, vfs.NewMem())
	set(t, s, "a", "1")
	first, err := s.View()
	must(t, err)
	defer first.Close()
	second, err := s.View()
	must(t, err)
	if second.Close(); first.shared != second.shared {
		t.Error("two views of one state have a snapshot each")
	}
	var done atomic.Bool
	var reading sync.WaitGroup
	reading.Go(func() {
		for !done.Load() {
			live := first.db.view()
			seen := live.Txid()
			view, err := s.View()
			if err != nil {
				t.Error(err)
				return
			}
			if value, _ := view.Get([]byte("a")); view.Txid() < seen || string(value) != fmt.Sprint(view.Txid()) {
				t.Errorf("after txid %d was seen, a view has %s at txid %d", seen, value, view.Txid())
			}
			view.Close()
		}
	})
	for txid := 2; txid < 2000; txid++ {
		set(t, s, "a", fmt.Sprint(txid))
		if got, want := content(t, s), fmt.Sprintf("%d [a=%[1]d]", txid); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	done.Store(true)
	reading.Wait()
	matches(t, first, map[string]string{"a": "1"}, "a", "z")
}

func TestWarmingReadsEveryTable(t *testing.T) {
	var mu sync.Mutex
	read := map[string]bool{}
	s := open(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		read[op.Path] = read[op.Path] || op.Kind == errorfs.OpFileReadAt
		return nil
	})))
	set(t, s, "a", "1")
	must(t, s.Checkpoint(t.Context()))
	_, tables, err := s.tables()
	must(t, err)
	reads := func(work func()) bool {
		mu.Lock()
		clear(read)
		mu.Unlock()
		work()
		mu.Lock()
		defer mu.Unlock()
		return read[tables[0]]
	}
	if len(tables) != 1 || !reads(func() { s.Warm(t.Context()) }) {
		t.Errorf("it has not read %v", tables)
	}
	for _, c := range []struct {
		misses int64
		free   uint64
		again  bool
	}{{coldMisses, 2 * maxWarmed, true}, {coldMisses - 1, 2 * maxWarmed, false}, {1, 2 * maxWarmed, false}, {coldMisses, maxWarmed, false}} {
		s.current.misses.Add(c.misses)
		if again := reads(func() { s.rewarm(t.Context(), c.free) }); again != c.again {
			t.Errorf("after %d misses, with %d bytes free, reading again is %t", c.misses, c.free, again)
		}
	}
}
