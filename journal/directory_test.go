package journal_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/testkit/memdisk"
	"github.com/steadfs/steadfs/journal"
)

func (c *cluster) attach(name string, store *memdisk.Disk) *journal.Access {
	env := c.env(name)
	env.Disk, env.Config.JournalNodes, env.Config.HA.JournalDir = store, nil, dir
	return journal.Attach(env)
}

// holder takes the journal in a directory, and commits to it until it cannot.
type holder struct {
	recovered, acknowledged []string
}

func (h *holder) run(c *cluster, store *memdisk.Disk, name string, records int) error {
	access := c.attach(name, store)
	defer access.Close()
	ctx := c.briefly()
	q, release, err := access.Take(ctx)
	if err != nil {
		return err
	}
	defer release()
	w, err := q.Lead(ctx, journal.LeadOptions{})
	if err != nil {
		return err
	}
	defer w.Close()
	if err := w.CatchUp(ctx, 0, collect(&h.recovered)); err != nil {
		return err
	}
	return h.commit(ctx, w, name, records)
}

func (h *holder) commit(ctx context.Context, w *journal.Writer, name string, records int) error {
	for i := range records {
		text := fmt.Sprint(name, i, strings.Repeat(".", 6<<10)) // a few fill a segment
		txid, err := w.Append([]byte(text))
		if err == nil {
			_, err = w.Committed(ctx, txid-1)
		}
		if err != nil {
			return err
		}
		h.acknowledged = append(h.acknowledged, text)
	}
	return nil
}

func (c *cluster) wantKept(store *memdisk.Disk, step int64, holders ...*holder) {
	c.Helper()
	var last holder
	c.must(last.run(c, store, "last", 1))
	for _, h := range holders {
		for _, text := range slices.Concat(h.recovered, h.acknowledged) {
			if !slices.Contains(last.recovered, text) {
				c.Fatalf("with the fault at step %d, %.8s is lost", step, text)
			}
		}
	}
}

// atEachStep runs test with a store that has a history, and a fault that strikes at
// each of a second holder's disk operations in turn.
func atEachStep(t *testing.T, test func(c *cluster, store *memdisk.Disk, first *holder, step int64) (struck bool)) {
	step := int64(1)
	for struck := true; struck && !t.Failed(); step++ {
		simulate(t, 0, func(c *cluster) {
			store, first := memdisk.New(), new(holder)
			c.must(first.run(c, store, "first", 4))
			struck = test(c, store, first, step)
		})
	}
	if step < 30 {
		t.Errorf("the fault struck only %d times", step)
	}
}

func TestADirectoryKeepsItsHistoryThroughAPowerCutAtAnyStep(t *testing.T) {
	atEachStep(t, func(c *cluster, store *memdisk.Disk, first *holder, step int64) bool {
		var steps atomic.Int64
		store.SetHook(func(string, string) error {
			if steps.Add(1) >= step {
				return syscall.EIO
			}
			return nil
		})
		second := new(holder)
		_ = second.run(c, store, "second", 4)
		c.wantKept(store.Crash(rand.New(rand.NewPCG(uint64(step), 0))), step, first, second)
		return steps.Load() >= step
	})
}

func TestAHolderThatFreezesAtAnyStepHarmsNoSuccessor(t *testing.T) {
	atEachStep(t, func(c *cluster, store *memdisk.Disk, first *holder, step int64) bool {
		var steps atomic.Int64
		thaw, ended := make(chan struct{}), make(chan error)
		store.SetHook(func(string, string) error {
			if steps.Add(1) == step {
				<-thaw
			}
			return nil
		})
		frozen, successor := new(holder), new(holder)
		go func() { ended <- frozen.run(c, store, "frozen", 4) }()
		time.Sleep(time.Second)
		synctest.Wait()
		struck := steps.Swap(step) >= step // the successor is spared
		err := successor.run(c, store, "successor", 4)
		close(thaw)
		<-ended
		c.must(err)
		c.wantKept(store, step, first, frozen, successor)
		return struck
	})
}

func TestADirectoryIsWrittenAgainAfterASpellOfErrors(t *testing.T) {
	simulate(t, 0, func(c *cluster) {
		store := memdisk.New()
		access := c.attach("nn", store)
		defer access.Close()
		q, release, err := access.Take(c.Context())
		c.must(err)
		defer release()
		w := c.lead(q, journal.LeadOptions{})
		c.commit(w, "one")
		store.SetHook(func(op, path string) error {
			if strings.Contains(path, "segment-") && (op == "ReadAt" || op == "WriteAt") {
				return syscall.EIO
			}
			return nil
		})
		c.append(w, "two")
		time.Sleep(3 * time.Second)
		store.SetHook(nil)
		c.commit(w, "three")
	})
}

func TestTakingABareMountPointDoesNotMakeItTheJournal(t *testing.T) {
	simulate(t, 0, func(c *cluster) {
		access := c.attach("nn", memdisk.New())
		defer access.Close()
		_, release, err := access.Take(c.Context())
		c.must(err)
		release()
		access.Probe(func() bool { return true })
		if err := access.Reachable(); err == nil || !strings.Contains(err.Error(), "there is no journal") {
			c.Errorf("got %v", err)
		}
	})
}

func TestAMoveThatIsRunAgainClosesAMajority(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		w := c.takeOver("a")
		c.commit(w, "one")
		w.Close()
		env := c.env("convert")
		env.Disk = memdisk.New()
		to := *env.Config
		to.JournalNodes, to.HA.JournalDir = nil, dir
		move := journal.Move{To: &to, Keep: func(*journal.Writer) error {
			c.stop(1, 2)
			return nil
		}}
		c.wantError(move.Run(c.Context(), env), errs.Unavailable)
		c.start(1)
		c.must(move.Run(c.Context(), env))
		c.start(2)
		c.stop(0)
		_, err := c.connect("stale").Lead(c.briefly(), journal.LeadOptions{})
		c.wantError(err, errs.Unsupported)
	})
}
