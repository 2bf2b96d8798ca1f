package journal_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/journal"
)

var seeds = flag.Int("seeds", 6, "how many seeds TestRandomFaults tries")

// history is what anyone has been told is committed. It fails the test when two
// accounts differ.
type history struct {
	*cluster
	mu      sync.Mutex
	records map[ids.Txid]string
	last    ids.Txid
	serving ids.Epoch // the highest epoch that Confirm has passed
}

func (h *history) learn(records []journal.Record) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, r := range records {
		account := fmt.Sprintf("epoch %d %.30q", r.Epoch, r.Data)
		if known, ok := h.records[r.Txid]; ok && known != account {
			h.Errorf("txid %d was %s, and is now %s", r.Txid, known, account)
		}
		h.records[r.Txid], h.last = account, max(h.last, r.Txid)
	}
	return nil
}

func (h *history) now() (ids.Txid, ids.Epoch) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.last, h.serving
}

func (h *history) confirm(ctx context.Context, w *journal.Writer) {
	_, serving := h.now()
	if w.Confirm(ctx) != nil {
		return
	}
	if serving > w.Epoch() {
		h.Errorf("epoch %d was confirmed after epoch %d had served", w.Epoch(), serving)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.serving = max(h.serving, w.Epoch())
}

// compete takes over again and again.
func (h *history) compete(ctx context.Context, q *journal.Quorum, luck *rand.Rand) {
	var succeeds ids.Epoch
	for ctx.Err() == nil {
		applied, _ := h.now()
		w, err := q.Lead(ctx, journal.LeadOptions{Applied: applied, Succeeds: succeeds})
		if succeeds = 0; err == nil {
			var reading sync.WaitGroup
			reading.Go(func() {
				_ = w.CatchUp(ctx, applied-min(applied, 10), h.learn) // it may be trimmed or deposed
				for ; w.Err() == nil && ctx.Err() == nil; time.Sleep(15 * time.Millisecond) {
					h.confirm(ctx, w)
				}
			})
			h.write(ctx, w, luck)
			w.Close()
			reading.Wait()
			if errors.Is(w.Err(), journal.ErrRenew) {
				succeeds = w.Epoch()
				continue
			}
		} else if ctx.Err() == nil && !errors.Is(err, errs.Fenced) {
			h.Errorf("Lead: %v", err)
		}
		time.Sleep(time.Duration(luck.IntN(1500)) * time.Millisecond)
	}
}

func (h *history) write(ctx context.Context, w *journal.Writer, luck *rand.Rand) {
	for {
		var records []journal.Record
		for range 1 + luck.IntN(4) {
			data := fmt.Append(nil, luck.Uint64(), strings.Repeat(".", luck.IntN(3000)))
			txid, err := w.Append(data)
			if err != nil {
				return
			}
			records = append(records, journal.Record{Txid: txid, Epoch: w.Epoch(), Data: data})
		}
		last := records[len(records)-1].Txid
		if _, err := w.Committed(ctx, last-1); err != nil {
			return
		}
		_ = h.learn(records)
		w.Trim(last-min(last, 60), last)
		time.Sleep(time.Duration(luck.IntN(30)) * time.Millisecond)
	}
}

func (h *history) follow(ctx context.Context, q *journal.Quorum) {
	for after := ids.Txid(0); ctx.Err() == nil; {
		err := q.Tail(ctx, after, func(records []journal.Record) error {
			for _, r := range records {
				if after++; r.Txid != after {
					h.Errorf("tailed txid %d, want %d", r.Txid, after)
				}
			}
			return h.learn(records)
		})
		if errors.Is(err, errs.Trimmed) {
			after, _ = h.now()
		}
	}
}

// slowDisk lets faults land between a write and its sync, and sometimes fails.
func (c *cluster) slowDisk(i int, seed uint64) {
	c.flaky = true
	var mu sync.Mutex
	luck := rand.New(rand.NewPCG(seed, 0))
	c.disks[i].SetHook(func(op, _ string) error {
		mu.Lock()
		delay, fail := time.Duration(luck.IntN(8000))*time.Microsecond, luck.IntN(1500) == 0
		mu.Unlock()
		if strings.HasPrefix(op, "Sync") {
			time.Sleep(delay)
			if fail {
				return syscall.EIO
			}
		}
		return nil
	})
}

func (c *cluster) injure(luck *rand.Rand, mayWipe bool) {
	node, client := luck.IntN(len(c.disks)), []string{"a", "b", "standby"}[luck.IntN(3)]
	restart := func(i int) {
		if c.stops[i] == nil {
			c.slowDisk(i, luck.Uint64())
			c.start(i)
		}
	}
	switch luck.IntN(12) {
	case 0, 1:
		c.cutPower(node, luck)
	case 2:
		for i := range c.disks {
			c.cutPower(i, luck)
		}
		fallthrough
	case 3, 4:
		for i := range c.disks {
			restart(i)
		}
	case 5:
		c.net.Partition(client, host(node))
	case 6:
		c.net.Cut(host(node), client)
	case 7:
		c.net.Delay(client, host(node), time.Duration(luck.IntN(200))*time.Millisecond)
	case 8:
		c.net.Reset(client)
	case 9:
		if mayWipe {
			c.wipe(luck.IntN(len(c.disks) / 2)) // never more than a minority
		}
	default:
		c.net.Heal()
	}
}

// Two NameNodes compete and a third follows while power, disks and links fail.
// The seed fixes the faults; goroutines still interleave freely.
func TestRandomFaults(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			simulate(t, 3+2*int(seed%4/3), func(c *cluster) {
				luck := rand.New(rand.NewPCG(seed, 1))
				h := &history{cluster: c, records: map[ids.Txid]string{}}
				mayWipe := seed%2 == 1
				if mayWipe { // a node left unformatted would be a second loss
					c.takeOver("first").Close()
				}
				for i := range c.disks {
					c.slowDisk(i, luck.Uint64())
				}
				ctx, cancel := context.WithCancel(c.Context())
				var running sync.WaitGroup
				a, b, standby := c.connect("a"), c.connect("b"), c.connect("standby")
				running.Go(func() { h.compete(ctx, a, rand.New(rand.NewPCG(seed, 2))) })
				running.Go(func() { h.compete(ctx, b, rand.New(rand.NewPCG(seed, 3))) })
				running.Go(func() { h.follow(ctx, standby) })
				for range 100 {
					time.Sleep(time.Duration(luck.IntN(200_000)) * time.Microsecond)
					c.injure(luck, mayWipe)
				}
				cancel()
				running.Wait()
				h.wantRecovery(a)
			})
		})
	}
}

// wantRecovery ends the faults, and checks that every node ends up with the
// history that was acknowledged.
func (h *history) wantRecovery(q *journal.Quorum) {
	h.net.Heal()
	for i := range h.disks {
		h.stop(i)
		h.disks[i].SetHook(nil)
		h.start(i)
	}
	time.Sleep(3 * time.Second)
	applied, _ := h.now()
	w := h.lead(q, journal.LeadOptions{Applied: applied})
	last := h.commit(w, "the end")
	h.Logf("%d records in %d epochs", last, w.Epoch())
	for i := range h.disks {
		h.awaitWhole(i, last)
		name := fmt.Sprint("reader", i)
		for other := range h.disks {
			if other != i {
				h.net.Partition(name, host(other))
			}
		}
		reader, done := h.connect(name), errors.New("done")
		time.Sleep(200 * time.Millisecond)
		h.wantError(reader.Tail(h.briefly(), last-min(last, 10), func(records []journal.Record) error {
			if _ = h.learn(records); records[len(records)-1].Txid == last {
				return done
			}
			return nil
		}), done)
		reader.Close()
	}
	h.must(w.CatchUp(h.briefly(), q.First()-1, h.learn))
}
