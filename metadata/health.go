package metadata

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/journal"
	"github.com/steadfs/steadfs/metadata/internal/state"
	"github.com/steadfs/steadfs/metadata/internal/stopwatch"
	"github.com/steadfs/steadfs/metadata/internal/store"
)

const (
	probeFile = "probe"
	// probeEvery is how soon a bad disk is noticed. Until then the active serves from memory.
	probeEvery = 2 * pace.Beat
	// troubleLasts is how long a failure counts if it does not come again.
	troubleLasts = 2 * retryPause
	// watchUnwell is how soon a recovery is noticed.
	watchUnwell = 50 * time.Millisecond
)

// health is what could make the NameNode unfit to be active.
type health struct {
	probing, applying activity
	// epoch is that of the last record applied.
	epoch atomic.Uint64
	// caveat says what is wrong although the NameNode is fit, or is empty.
	caveat atomic.Pointer[string]

	mu            sync.Mutex
	disk, trouble error
	troubleEnds   time.Time
	wasWell       bool
}

// activity times something that the disk could stall, by the NameNode's clock, so
// that a pause of the whole process is not held against the disk.
type activity struct{ since atomic.Int64 }

func (a *activity) begin(now time.Duration) { a.since.Store(int64(now) + 1) }
func (a *activity) end()                    { a.since.Store(0) }

func (a *activity) lasted(now time.Duration) time.Duration {
	if since := a.since.Load(); since != 0 {
		return now - time.Duration(since)
	}
	return 0
}

func (n *namenode) apply(records []journal.Record, decoded []*store.Record, observe func(ids.Txid, *store.Record)) error {
	n.health.applying.begin(n.clock.Now())
	defer n.health.applying.end()
	if len(records) > 0 {
		n.health.epoch.Store(uint64(records[len(records)-1].Epoch))
	}
	return n.store.ApplyDecoded(records, decoded, func(txid ids.Txid, record *store.Record) {
		n.env.Config.Learn(state.RosterIn(record))
		if n.history.Add(txid, ids.Session(record.Session), record.Notices); observe != nil {
			observe(txid, record)
		}
	})
}

// setTrouble records why the NameNode cannot follow or lead.
func (n *namenode) setTrouble(err error) {
	n.health.mu.Lock()
	n.health.trouble, n.health.troubleEnds = err, time.Now().Add(troubleLasts)
	n.health.mu.Unlock()
	n.assess()
}

func (n *namenode) monitor(ctx context.Context) {
	n.running.Go(func() { n.beat(ctx) })
	period := stopwatch.Period(n.env.Config)
	for pause := time.Millisecond; pace.Sleep(ctx, pause); {
		n.clock.Wind(period)
		if pause = min(2*pause, watchUnwell); n.assess() {
			pause = pace.Next(period)
		}
	}
}

// beat lets the JournalNodes hear that the NameNode is alive, whenever it leads.
func (n *namenode) beat(ctx context.Context) {
	for ctx.Err() == nil {
		order, leading := n.role.orders()
		if leading {
			n.journal.Beat(order, n.role.election)
		}
		<-order.Done()
	}
}

// assess publishes the NameNode's problem.
func (n *namenode) assess() (well bool) {
	h, now := &n.health, n.clock.Now()
	h.mu.Lock()
	defer h.mu.Unlock()
	var stalled error
	if limit := n.env.Config.HA.HealthTimeout.Duration; max(h.probing.lasted(now), h.applying.lasted(now)) > limit {
		stalled = fmt.Errorf("the disk under %s has stalled for over %v", n.dirs(), limit)
	}
	if time.Now().After(h.troubleEnds) && !n.images.fetching.Load() {
		h.trouble = nil
	}
	writing := n.store.Problem()
	if disk.IsFull(writing) {
		writing = nil // the memtables serve meanwhile, and describeRoom reports it
	}
	var unfit, caveats []error
	for _, describe := range []func() (bool, error){n.describeDamage, n.describeRoom} {
		if fit, problem := describe(); !fit {
			unfit = append(unfit, problem)
		} else if problem != nil {
			caveats = append(caveats, problem)
		}
	}
	if caveat := oneLine(caveats); caveat != *cmp.Or(h.caveat.Swap(&caveat), new("")) && caveat != "" {
		n.env.Log.Error("the NameNode needs attention", "problem", caveat)
	}
	own := cmp.Or(stalled, h.disk, cmp.Or(unfit...), writing, h.trouble)
	problem := cmp.Or(own, n.journal.Reachable())
	lapses := n.journal.Lapses()
	h.wasWell = h.wasWell || problem == nil
	n.role.edit(func(s *wire.NameNodeState) {
		text := ""
		if problem != nil {
			text = problem.Error()
		}
		if h.wasWell && !s.Starting && (text == "") != (s.Problem == "") {
			n.env.Log.Warn("health changed", "healthy", problem == nil, "problem", text)
		}
		s.Problem, s.Starting, s.Lapses = text, !h.wasWell && own == nil, lapses
	})
	return problem == nil
}

func oneLine(problems []error) string {
	texts := make([]string, len(problems))
	for i, problem := range problems {
		texts[i] = problem.Error()
	}
	return strings.Join(texts, "; also, ")
}

// probeDisk keeps syncing a byte: an idle NameNode would not notice a dead disk.
func (n *namenode) probeDisk(ctx context.Context) {
	for {
		n.health.probing.begin(n.clock.Now())
		err := n.probe()
		if err == nil || disk.IsFull(err) {
			err = n.measureRoom(err != nil || disk.IsFull(n.store.Problem()))
		}
		n.journal.Probe(n.knowsHistory)
		n.health.probing.end()
		n.health.mu.Lock()
		n.health.disk = err
		n.health.mu.Unlock()
		n.assess()
		if !pace.Sleep(ctx, pace.Next(min(probeEvery, n.env.Config.HA.HealthTimeout.Duration/2))) {
			return
		}
	}
}

// knowsHistory reports whether the state came from a journal, which must then exist.
func (n *namenode) knowsHistory() bool {
	applied, restored, err := n.position()
	return err != nil || applied > 0 && !restored
}

func (n *namenode) probe() error {
	path := filepath.Join(n.self.Dir, probeFile)
	f, err := n.env.Disk.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		f, err = n.env.Disk.Create(path)
	}
	if err != nil {
		return err
	}
	_, err = f.WriteAt([]byte{0}, 0)
	return errors.Join(err, f.Sync(), f.Close())
}

// dirs names what the probe touches.
func (n *namenode) dirs() string {
	if dir := n.env.Config.HA.JournalDir; dir != "" {
		return n.self.Dir + " or " + dir
	}
	return n.self.Dir
}
