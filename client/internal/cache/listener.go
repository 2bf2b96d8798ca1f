package cache

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// wakePatience is how long a call waits for a term. It can do without, only more slowly.
	wakePatience = 100 * time.Millisecond
	// reportAfter is how long quick recalls wait for slow ones, to be reported together.
	reportAfter = 2 * time.Millisecond
	// refusedPause spaces out polls that are refused, as by a NameNode that is too old for them.
	refusedPause = time.Second
)

// Above is whatever keeps copies of what the cache gave: open files, and a kernel.
type Above interface {
	// Busy reports whether recalls must be heard even if nothing is asked, as for an open file.
	Busy() bool
	// Recall gets each recall that the cache has obeyed. It must not wait. It calls dropped
	// once no name, stat or read gives the old value, and then settled once nothing does.
	Recall(r *wire.Recall, dropped, settled func())
	// Reset says that the callbacks are over, with no word of what has changed. It must not
	// wait. It calls reopened once it has asked again for the files that are open.
	Reset(reopened func())
}

// Listener polls for recalls and renews the term while the cache is in use.
type Listener struct {
	cache    *Cache
	sessions *session.Renewer
	above    Above
	wake     chan struct{}
	// progress is signalled when a recall moves on.
	progress chan struct{}
	writable atomic.Bool
	// quietUntil is set by Succeed.
	quietUntil uptime.Time

	mu sync.Mutex
	// polled is closed when the next poll has been answered or refused.
	polled chan struct{}
	// unfinished has the recalls of the present holder that have not settled.
	unfinished map[uint64]*unfinished
	refused    bool
	// reopened is the holder for which Above has last reported so.
	reopened ids.Holder
}

type unfinished struct {
	txid    uint64
	dropped bool
}

// NewListener returns a listener that rests. Run it.
func NewListener(c *Cache, sessions *session.Renewer, above Above) *Listener {
	return &Listener{
		cache: c, sessions: sessions, above: above, wake: make(chan struct{}, 1), progress: make(chan struct{}, 1),
		polled: make(chan struct{}), unfinished: map[uint64]*unfinished{},
	}
}

func nudge(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Wake gets a term if there is none and that is quick, so that the cache can answer.
func (l *Listener) Wake(ctx context.Context) {
	if l.cache.Live() {
		return
	}
	for until := time.Now().Add(wakePatience); ; {
		l.mu.Lock()
		polled, refused := l.polled, l.refused
		l.mu.Unlock()
		nudge(l.wake)
		if refused || l.cache.Live() || !pace.SleepUntil(ctx, time.Until(until), polled) || !time.Now().Before(until) {
			return
		}
	}
}

// Writable reports whether the cluster has said within the term that it takes changes.
func (l *Listener) Writable() bool { return l.writable.Load() && l.cache.Live() }

// Run returns when ctx ends. The cache then gives nothing.
func (l *Listener) Run(ctx context.Context) {
	defer l.cache.renew(0)
	last := l.keepQuiet(ctx)
	for pace.SleepUntil(ctx, math.MaxInt64, l.wake) {
		for resting := false; ctx.Err() == nil && !resting; {
			resting = l.poll(ctx, &last)
		}
	}
}

// position is how far a session's polls have come.
type position struct {
	session                     *session.Session
	number, holder, heard, txid uint64
}

// poll makes one call, and reports whether the listener now rests.
func (l *Listener) poll(ctx context.Context, at *position) (resting bool) {
	s, err := l.sessions.Current(ctx)
	if err != nil {
		return false
	}
	if s != at.session {
		*at = position{session: s}
		l.cache.renew(0)
		l.reset(0)
	}
	at.number++
	request := &wire.PollRequest{Session: uint64(s.ID()), Number: at.number, Holder: at.holder, Heard: at.heard, Txid: at.txid, Brisk: l.cache.brisk()}
	if l.cache.rest() {
		request.Dozing = l.above.Busy()
		request.Resting = !request.Dozing
	}
	remaining := l.cache.remaining()
	if request.Dozing { // its kernel has pages
		remaining = wire.CallbackTerm
	}
	request.RemainingMs, request.Wait = uint32((remaining+time.Millisecond-1)/time.Millisecond), remaining > wire.CallbackTerm/2
	l.report(ctx, request)

	call, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	if len(request.Unsettled) > 0 { // its end is news that must not wait for the reply
		watching.Go(func() {
			pace.SleepUntil(call, math.MaxInt64, l.progress)
			cancel()
		})
	}
	if request.Dozing { // a call needs a term
		watching.Go(func() {
			pace.SleepUntil(call, math.MaxInt64, l.wake)
			cancel()
		})
	}
	sent := uptime.Now()
	reply, err := wire.Poll.Call(call, s, request)
	refused := err != nil && call.Err() == nil && !errors.Is(err, errs.Expired)
	cancel()
	watching.Wait()
	if err == nil {
		l.writable.Store(reply.Writable)
		if l.take(at, reply); !reply.More && !request.Resting && !request.Dozing {
			l.cache.renew(sent.Add(wire.CallbackTerm))
		}
	}
	l.mu.Lock()
	close(l.polled)
	l.polled, l.refused = make(chan struct{}), refused
	l.mu.Unlock()
	if refused {
		pace.Sleep(ctx, refusedPause)
	}
	return request.Resting && (err == nil || refused)
}

// report lists the unfinished recalls in a request, after giving them a moment to be dropped.
func (l *Listener) report(ctx context.Context, request *wire.PollRequest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for until := time.Now().Add(reportAfter); len(l.unfinished) > 0 && ctx.Err() == nil; {
		wait := time.Until(until)
		if len(l.unfinished) > wire.MaxBatch {
			wait = math.MaxInt64
		} else if wait <= 0 || !slices.ContainsFunc(slices.Collect(maps.Values(l.unfinished)), func(u *unfinished) bool { return !u.dropped }) {
			break
		}
		l.mu.Unlock()
		pace.SleepUntil(ctx, wait, l.progress)
		l.mu.Lock()
	}
	select {
	case <-l.progress:
	default:
	}
	request.Reopened = uint64(l.reopened) == request.Holder
	for number, u := range l.unfinished {
		if request.Unsettled = append(request.Unsettled, number); !u.dropped {
			request.Undropped, request.Txid = append(request.Undropped, number), min(request.Txid, u.txid-1)
		}
	}
}

func (l *Listener) reset(holder ids.Holder) {
	if l.cache.adopt(holder) {
		l.mu.Lock()
		clear(l.unfinished)
		l.mu.Unlock()
		l.above.Reset(func() { l.edit(func() { l.reopened = holder }) })
	}
}

func (l *Listener) take(at *position, reply *wire.PollReply) {
	if reply.Holder != at.holder {
		at.holder, at.heard = reply.Holder, 0
		l.reset(ids.Holder(reply.Holder))
	}
	// All leave the cache first, so that what lies above cannot fetch a part of a change from it.
	for _, r := range reply.Recalls {
		l.cache.Recall(ids.Txid(r.Txid), r.Notice)
	}
	for _, r := range reply.Recalls {
		u := &unfinished{txid: r.Txid}
		l.edit(func() { l.unfinished[r.Number] = u })
		at.heard = r.Number
		l.above.Recall(r, func() { l.edit(func() { u.dropped = true }) }, func() {
			l.edit(func() {
				if l.unfinished[r.Number] == u {
					delete(l.unfinished, r.Number)
				}
			})
		})
	}
	if !reply.More {
		at.txid = reply.Txid
	}
}

func (l *Listener) edit(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	nudge(l.progress)
}
