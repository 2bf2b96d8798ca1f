package journal

import (
	"context"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/journal/internal/protocol"
)

const (
	// askEvery is how often a node is asked about a leader whose beat is overdue.
	askEvery = 25 * time.Millisecond
	// mostCredit is the most silence that one answer proves. Time in which the asker,
	// the node or the link between them stood still is thus not held against the leader.
	mostCredit = 3 * askEvery
	// voteLasts is how long a node's word counts unless it is repeated.
	voteLasts = 150 * time.Millisecond

	// After a false alarm the new leader is not suspected for firstBackOff, or for twice
	// as long as last time if that ended less than lastBackOff ago.
	firstBackOff = 30 * time.Second
	lastBackOff  = 16 * time.Minute
	// accusationLasts is how soon a takeover must follow a silence to be its result.
	accusationLasts = 5 * time.Second
	// backWithin is how soon after it was accused a leader must be heard for that to have been
	// a false alarm: the long timeouts would then have spared it.
	backWithin = 800 * time.Millisecond
)

// suspicion is what a NameNode remembers of suspecting and of being suspected.
type suspicion struct {
	usual time.Duration

	mu          sync.Mutex
	sparedUntil time.Time
	backOff     time.Duration
	backOffEnds time.Time
	accusation  *accusation
}

// accusation is a silence that was reported.
type accusation struct {
	panel  *panel
	leader ids.Node
	made   time.Time
	// counts has what each node that voted had heard, and zero for the others.
	counts []uint64
}

// patience is the silence from now on that this NameNode asks to be allowed.
func (s *suspicion) patience() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return max(s.usual, time.Until(s.sparedUntil), time.Until(s.backOffEnds))
}

func (s *suspicion) spare(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sparedUntil = time.Now().Add(d)
}

func (s *suspicion) backOffAgain() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.backOff = min(2*s.backOff, lastBackOff); time.Since(s.backOffEnds) >= lastBackOff {
		s.backOff = firstBackOff
	}
	s.backOffEnds = time.Now().Add(s.backOff)
	return s.backOff
}

// swap replaces the accusation, and returns the one before if it is recent.
func (s *suspicion) swap(a *accusation) *accusation {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.accusation, a = a, s.accusation; a != nil && time.Since(a.made) < accusationLasts {
		return a
	}
	return nil
}

// vote is one node's word that it has not heard the leader for as long as that asked.
type vote struct {
	node  int
	count uint64
	given time.Time
}

// AwaitSilence returns nil once a majority of JournalNodes has heard leader under
// election, and then nothing for as long as it asked to be allowed. It decides
// nothing that matters for safety.
func (q *Quorum) AwaitSilence(ctx context.Context, leader ids.Node, election ids.Election) error {
	return q.whileSeated(ctx, func(ctx context.Context, seated *panel) error { return seated.hearSilence(ctx, leader, election) })
}

func (q *panel) hearSilence(ctx context.Context, leader ids.Node, election ids.Election) error {
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	votes := make(chan vote)
	for i := range q.peers {
		asking.Go(func() { q.poll(ctx, i, leader, election, votes) })
	}
	latest := make([]vote, len(q.peers))
	for {
		select {
		case v := <-votes:
			latest[v.node] = v
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		a, voters := &accusation{q, leader, time.Now(), make([]uint64, len(latest))}, 0
		for i, v := range latest {
			if time.Since(v.given) < voteLasts {
				a.counts[i], voters = v.count, voters+1
			}
		}
		if voters > len(latest)/2 {
			q.suspicion.swap(a)
			return nil
		}
	}
}

// poll measures one node's silence in its answers, and keeps voting while that is too long.
func (q *panel) poll(ctx context.Context, i int, leader ids.Node, election ids.Election, votes chan<- vote) {
	var (
		count    uint64
		quiet    time.Duration
		answered time.Time
	)
	for pause := time.Duration(0); pace.Sleep(ctx, pause); {
		heard, err := q.listen(ctx, i, leader, election)
		if err != nil {
			count, pause = 0, pauseAfter(err)
			continue
		}
		if quiet += min(time.Since(answered), mostCredit); heard.Count != count {
			count, quiet = heard.Count, protocol.Overdue
		}
		answered, pause = time.Now(), askEvery
		if quiet >= max(time.Duration(heard.PatienceMs)*time.Millisecond, leastPatience) {
			select {
			case votes <- vote{i, count, answered}:
			case <-ctx.Done():
			}
		}
	}
}

func (q *panel) listen(ctx context.Context, i int, leader ids.Node, election ids.Election) (*protocol.Heard, error) {
	p := q.peers[i]
	return protocol.Listen.Call(ctx, p.link.Load().control, &protocol.ListenRequest{
		Node: p.name, Voters: string(q.voters), Number: q.number, Leader: string(leader), Election: uint64(election),
	})
}

// review backs off if this writer came of a false alarm: the leader that was taken for
// lost is soon back, so the failover gained little.
func (w *Writer) review() {
	q := w.quorum
	if !pace.Sleep(w.life, time.Until(w.serveAt)) {
		return
	}
	a := q.suspicion.swap(nil)
	if a == nil || !pace.Sleep(w.life, time.Until(a.made.Add(backWithin))) {
		return
	}
	ctx, cancel := context.WithTimeout(w.life, settlingIn)
	defer cancel()
	var (
		asking sync.WaitGroup
		once   sync.Once
	)
	defer asking.Wait()
	for i, count := range a.counts {
		asking.Go(func() {
			if heard, _ := a.panel.listen(ctx, i, a.leader, 0); count != 0 && heard.GetCount() > count {
				once.Do(func() {
					q.log.Warn("the failover was a false alarm: only the long timeouts apply for a while", "namenode", a.leader, "for", q.suspicion.backOffAgain())
				})
			}
		})
	}
}
