package node

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/steadfs/steadfs/journal/internal/protocol"
	"github.com/steadfs/steadfs/journal/internal/signal"
)

// maxLeaders bounds the NameNodes whose beats are counted, and maxName their names.
const maxLeaders, maxName = 256, 256

// dueWithin is how early a leader may be found overdue, so that not every append sets a timer.
const dueWithin = 10 * time.Millisecond

// hearing counts what comes from each NameNode that leads. It touches no disk, and
// a restart forgets it all, so that the node speaks only of leaders that it has heard.
type hearing struct {
	mu      sync.Mutex
	leaders map[string]*leader
	overdue signal.Signal
}

type leader struct {
	last  *protocol.Beat
	heard uint64
	// alarm sets overdue once due has come.
	alarm   *time.Timer
	due     time.Time
	overdue bool
}

func (n *node) serveBeats(_ context.Context, conn net.Conn) {
	stream := protocol.NewStream(conn)
	for {
		beat := new(protocol.Beat)
		if stream.Receive(beat) != nil || len(beat.Leader) > maxName {
			return
		}
		n.hearing.beat(beat)
	}
}

func (h *hearing) beat(beat *protocol.Beat) {
	h.mu.Lock()
	defer h.mu.Unlock()
	l := h.leaders[beat.Leader]
	if l == nil {
		if len(h.leaders) >= maxLeaders {
			return
		}
		l = new(leader)
		h.leaders[beat.Leader] = l
	}
	l.last = beat
	h.hear(l)
}

// appended counts an append as a beat, as either connection can be held up alone.
func (h *hearing) appended(holder uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, l := range h.leaders {
		if l.last.Holder == holder {
			h.hear(l)
		}
	}
}

func (h *hearing) hear(l *leader) {
	l.heard++
	due := time.Now().Add(protocol.Overdue)
	if !l.overdue && due.Sub(l.due) < dueWithin {
		return
	}
	l.overdue, l.due = false, due
	// A timer that is only put off still wakes an idle process at its old time.
	if l.alarm != nil {
		l.alarm.Stop()
	}
	l.alarm = time.AfterFunc(protocol.Overdue, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if l.overdue = !time.Now().Before(l.due); l.overdue {
			h.overdue.Fire()
		}
	})
}

func (n *node) listen(ctx context.Context, r *protocol.ListenRequest) (*protocol.Heard, error) {
	if _, _, err := n.admit(r, nil); err != nil {
		return nil, err
	}
	for h := &n.hearing; ; {
		h.mu.Lock()
		l, news := h.leaders[r.Leader], h.overdue.Wait()
		var reply *protocol.Heard
		switch {
		case l != nil && (r.Election == 0 || l.overdue && l.last.Election == r.Election):
			reply = &protocol.Heard{Count: l.heard, PatienceMs: l.last.PatienceMs}
		case r.Election == 0:
			reply = new(protocol.Heard)
		}
		if h.mu.Unlock(); reply != nil {
			return reply, nil
		}
		select {
		case <-news:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
