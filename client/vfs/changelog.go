package vfs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/steadfs/steadfs/client/internal/cache"
	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/base/codec"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/stash"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// gatherFor is how long changes for which nobody waits gather, to share one sync.
	gatherFor = 10 * time.Millisecond
	// Nothing more is decided while the log has maxLogged entries, or one older than maxBehind.
	maxLogged = 4096
	maxBehind = 500 * time.Millisecond
	// maxContended takes the place of maxLogged while the NameNode may slow the client down.
	maxContended = 128
	// maxBatchBytes keeps a batch well within a message.
	maxBatchBytes = rpc.MaxClientMessage / 2
	// roomLasts is how long the NameNode's word on free space is trusted.
	roomLasts = 2 * time.Second
)

// LossEcho is for how long changes and barriers go on failing after one has reported lost
// changes, since the first may not have been that of the process which made them.
const LossEcho = 5 * time.Second

// changeLog is the session's ordered queue of changes. It sends as many as are ready in one
// call, and one call at a time, so what is durable is always a prefix of it. Its mutex is a leaf.
type changeLog struct {
	client *Client

	mu      sync.Mutex
	entries []*entry
	sending bool
	// These are from the last answer. Before any, the client takes itself not to be alone.
	alone, slowed bool
	// hurried is the last entry for which somebody waits.
	hurried *entry
	timer   *time.Timer
	company company
	// failure is why changes that nobody waited for were lost. A call first reported it at
	// reported, if at all. owed means that no barrier has.
	failure  error
	reported uptime.Time
	owed     bool
	kept     stash.Record
	// free is the cluster's room at freeAt, less what has been accepted since.
	free   int64
	freeAt uptime.Time
}

// entry is steps that belong together: a change of names, or a commit with the create that rides in it.
type entry struct {
	session *session.Session
	added   uptime.Time
	// steps is nil while its bytes are on their way to the DataNodes.
	steps []*step
	// answer gets the outcome of each offer. It is nil if nobody waits for that.
	answer chan error
	// awaited is the file that it commits, if no close of that returns before it has.
	awaited *file
	queued  bool
	// lost is why it was dropped from the log. done is closed once it has left.
	lost error
	done chan struct{}
}

type stepRequest interface {
	proto.Message
	GetCall() *wire.Call
}

type step struct {
	method  string
	request stepRequest
	under   []*owned
	time    *wire.Time
	fence   *uint64
	user    *uint32
	pin     *pin
	cargo   cargo
	// prepare has the last word on the step before it is sent, and apply takes in its answer. Either may be nil.
	prepare func()
	apply   func(*wire.Changed)
}

func newEntry(s *session.Session) *entry {
	return &entry{session: s, answer: make(chan error, 1), done: make(chan struct{})}
}

func (l *changeLog) hasRoom() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	most := maxContended
	if l.alone {
		most = maxLogged
	}
	return !l.fencedLocked() && (len(l.entries) == 0 || len(l.entries) < most && uptime.Since(l.entries[0].added) < maxBehind)
}

// accept reports whether bytes are sure enough to fit that nobody need wait for them.
func (l *changeLog) accept(bytes int64) bool {
	const margin = 256 << 20 // for what other clients write meanwhile
	l.mu.Lock()
	defer l.mu.Unlock()
	l.free -= bytes
	return l.free > margin && uptime.Since(l.freeAt) < roomLasts
}

// add queues a step for which nobody waits.
func (l *changeLog) add(s *session.Session, one *step) {
	e := &entry{session: s, steps: []*step{one}, done: make(chan struct{})}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.reserveLocked(e, nil); e.lost != nil {
		l.client.spawn(func() { l.drop(e.steps) })
	}
	l.wakeLocked()
}

// reserve gives an entry its place before it is ready. It rests on after, unless that is nil.
func (l *changeLog) reserve(e, after *entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reserveLocked(e, after)
}

func (l *changeLog) reserveLocked(e, after *entry) {
	switch {
	case e.queued:
	case after != nil && after.overQuota(after.lost):
		e.lost = after.lost
	case l.fencedLocked() || after != nil && after.lost != nil:
		e.lost, l.owed = l.failure, true
	default:
		e.queued, e.added, l.entries = true, uptime.Now(), append(l.entries, e)
	}
}

// offer makes an entry ready, and waits for its outcome. With write-behind it keeps its
// place after errs.Sealed: offer it again, or withdraw it.
func (l *changeLog) offer(e *entry, steps []*step) error {
	l.mu.Lock()
	if e.lost != nil {
		l.mu.Unlock()
		l.drop(steps)
		return e.lost
	}
	e.steps = steps
	if l.reserveLocked(e, nil); !l.client.writeBehind {
		l.hurried = e
	}
	// Sending on this goroutine spares a hand-off.
	if send := l.dueLocked(); send {
		l.sending = true
		l.mu.Unlock()
		l.send()
	} else {
		l.wakeLocked()
		l.mu.Unlock()
	}
	return <-e.answer
}

// withdraw fails an entry that is not ready, with the steps that it would have had.
func (l *changeLog) withdraw(e *entry, steps []*step, why error) {
	l.mu.Lock()
	var lost []*step
	if e.queued && e.lost == nil {
		lost = l.failLocked(e, why)
		l.wakeLocked()
	}
	l.mu.Unlock()
	l.drop(append(lost, steps...))
}

// hurry sends what has been queued without waiting for more, and returns the last entry or nil.
func (l *changeLog) hurry() *entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	// What is wanted may still be on its way here.
	if l.company.expected, l.company.hurried = 0, true; len(l.entries) == 0 {
		return nil
	}
	l.hurried = l.entries[len(l.entries)-1]
	l.wakeLocked()
	return l.hurried
}

// drain returns once all that has been queued is committed or has failed.
func (l *changeLog) drain(ctx context.Context) error {
	for last := l.hurry(); last != nil; last = l.hurry() {
		// One that a quota refuses may leave before others that came earlier.
		if err := await(ctx, last.done); err != nil || !last.overQuota(last.lost) {
			return err
		}
	}
	return nil
}

// fencedLocked reports whether nothing may follow what has been lost.
func (l *changeLog) fencedLocked() bool {
	return l.failure != nil && (l.reported == 0 || uptime.Since(l.reported) < LossEcho)
}

// report returns the error for a change, or for a barrier, that follows lost changes.
func (l *changeLog) report(ctx context.Context, barrier bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.fencedLocked() && (!barrier || !l.owed) {
		return nil
	}
	l.reported, l.owed = cmp.Or(l.reported, uptime.Now()), l.owed && !barrier
	reported := l.kept
	if l.kept = (stash.Record{}); l.owed {
		l.keepLocked(logOwed)
	}
	l.client.deeds.until(ctx, reported)
	return l.failure
}

func (l *changeLog) keepLocked(as lossList) {
	l.kept.Replace(stash.Put(l.client.stash, keptLoss, lossRecord{List: as}, encodeError(l.failure)))
}

// pause sends nothing until goOn. No call may be under way.
func (l *changeLog) pause() (goOn func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sending = true
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.sending = false
		l.wakeLocked()
	}
}

// dueLocked reports whether to send now.
func (l *changeLog) dueLocked() bool {
	if l.sending || len(l.entries) == 0 || l.entries[0].steps == nil {
		return false
	}
	return l.hurried != nil && l.callersLocked() >= l.company.expected || len(l.entries) >= wire.MaxSteps/2 || uptime.Since(l.entries[0].added) >= gatherFor
}

// callersLocked counts the entries for which somebody is waiting.
func (l *changeLog) callersLocked() (callers int) {
	if l.client.writeBehind {
		return 0
	}
	for _, e := range l.entries {
		if e.answer != nil && e.steps != nil {
			callers++
		}
	}
	return callers
}

func (l *changeLog) wakeLocked() {
	switch {
	case l.dueLocked():
		l.sending = true
		l.client.spawn(l.send)
	case !l.sending && l.hurried != nil && l.company.expected > 0:
		l.company.await(&l.mu, l.wakeLocked)
	case !l.sending && len(l.entries) > 0 && l.entries[0].steps != nil && l.timer == nil:
		l.timer = time.AfterFunc(gatherFor-uptime.Since(l.entries[0].added), func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.timer = nil
			l.wakeLocked()
		})
	}
}

// send makes one call, with the entries at the head that are ready.
func (l *changeLog) send() {
	l.mu.Lock()
	// A long queue from before the client was slowed down must not put more at risk.
	s, few := l.entries[0].session, l.slowed && uptime.Since(l.entries[0].added) < maxBehind
	var steps []*step
	var entries []*entry
	for size := 0; len(entries) < len(l.entries) && size < maxBatchBytes; {
		e := l.entries[len(entries)]
		if e.steps == nil || e.session != s || len(steps)+len(e.steps) > wire.MaxSteps || few && len(steps) >= wire.FewSteps {
			break
		}
		for _, one := range e.steps {
			size += codec.Size(one.request)
		}
		entries, steps = append(entries, e), append(steps, e.steps...)
	}
	waiting := slices.IndexFunc(l.entries, func(e *entry) bool { return e.steps == nil })
	if waiting < 0 {
		waiting = len(l.entries)
	}
	l.company.depart(time.Now())
	l.mu.Unlock()

	reply, err := l.client.sendSteps(s, waiting, steps)
	succeeded, free := len(reply.GetChanged()), reply.GetFree()

	l.mu.Lock()
	l.free, l.freeAt, l.alone, l.slowed = free, uptime.Now(), !reply.GetContended(), reply.GetSlowed()
	if !l.slowed { // or they would not fit in one call
		l.company.arrive(time.Now(), l.callersLocked())
	}
	var lost []*step
	for _, e := range entries {
		if succeeded >= len(e.steps) {
			succeeded -= len(e.steps)
			l.finishLocked(e, nil)
			continue
		}
		// Those after it have not run, and keep their places.
		if e.steps = e.steps[succeeded:]; errors.Is(err, errs.Sealed) && l.client.writeBehind {
			e.steps = nil
			e.answer <- err
		} else {
			lost = l.failLocked(e, err)
		}
		break
	}
	l.sending = false
	l.wakeLocked()
	l.mu.Unlock()
	if l.drop(lost); free == 0 {
		l.client.ahead.leave()
	}
}

func (l *changeLog) finishLocked(e *entry, err error) {
	if i := slices.Index(l.entries, e); i == 0 {
		l.entries[0], l.entries = nil, l.entries[1:]
	} else {
		l.entries = slices.Delete(l.entries, i, i+1)
	}
	if l.hurried == e {
		l.hurried = nil
	}
	if e.lost = err; e.answer != nil && e.steps != nil {
		e.answer <- err
	}
	close(e.done)
}

// overQuota reports whether an entry's failure concerns only its file, whose writers will hear of it.
func (e *entry) overQuota(why error) bool { return e.awaited != nil && errors.Is(why, errs.Quota) }

// failLocked drops an entry, and returns the steps that are lost. With write-behind all
// that follow it are, as they may rest on it.
func (l *changeLog) failLocked(e *entry, why error) (lost []*step) {
	dropped := []*entry{e}
	if e.overQuota(why) { // removals must go on
		dropped = slices.DeleteFunc(slices.Clone(l.entries[slices.Index(l.entries, e):]), func(other *entry) bool { return other.awaited != e.awaited })
	} else if l.client.writeBehind {
		dropped = slices.Clone(l.entries[slices.Index(l.entries, e):])
		l.client.log.Error("changes that had returned are lost; the next changes and the next fsync fail", "changes", len(dropped), "error", why)
		l.failure, l.reported, l.owed = errs.Internal.Errorf("earlier changes on this mount were lost: %s", why.Error()), 0, true
		if errors.Is(why, errs.NoSpace) || errors.Is(why, errs.Quota) {
			l.failure = why
		}
		l.keepLocked(logFenced)
	}
	for _, d := range dropped {
		lost = append(lost, d.steps...)
		l.finishLocked(d, why)
	}
	return lost
}

// drop takes back what was shown of steps that are lost.
func (l *changeLog) drop(steps []*step) {
	c := l.client
	for _, s := range steps {
		if s.pin != nil {
			for _, inode := range s.pin.inodes {
				loss := errs.Internal.Errorf("a change of inode %d that had returned was lost", inode)
				c.undone.add(inode, loss)
				c.unsynced.add(Root, loss)
			}
			c.ahead.leave(s.pin.inodes...)
			c.ahead.unpin(s.pin, nil)
			c.recallPinned(s.pin)
			s.pin = nil
			s.cargo.lost()
		}
	}
}

// sendSteps returns the answers to the steps that succeeded, and why the next failed.
func (c *Client) sendSteps(s *session.Session, waiting int, steps []*step) (*wire.BatchReply, error) {
	request, outcomes := &wire.BatchRequest{Session: uint64(s.ID()), Waiting: uint32(waiting)}, make([]cache.Outcome, len(steps))
	var names []cache.Name
	for i, one := range steps {
		if one.prepare != nil {
			one.prepare()
		}
		call, message := s.NewCall(one.fence), one.request.ProtoReflect()
		call.Uid = one.user
		defer s.Finish(call)
		defer c.keepCall(call, one.cargo).Free()
		message.Set(message.Descriptor().Fields().ByName("call"), protoreflect.ValueOfMessage(call.ProtoReflect()))
		encoded, err := codec.Marshal(one.request)
		if err != nil {
			return nil, err
		}
		request.Steps = append(request.Steps, &wire.Step{Method: one.method, Request: encoded, Under: c.ahead.leases(one.under), Time: one.time})
		if one.pin != nil {
			outcomes[i], names = cache.Outcome{Names: one.pin.names, Children: one.pin.children}, append(names, one.pin.names...)
		}
	}
	ticket, sent := c.cache.Changing(names), uptime.Now()
	request.Holder = ticket.Holder
	reply, err := wire.Batch.Call(s.Context(), s, request)
	if reply.GetErrorKind() != "" {
		err = errs.Kind(reply.ErrorKind).Errorf("%s", reply.Error)
	}
	for i, changed := range reply.GetChanged() {
		outcomes[i].Changed = changed
		steps[i].cargo.delivered()
		c.ahead.take(s, sent, changed)
		if steps[i].apply != nil { // before the cache has it, or the file would take its own change for another's
			steps[i].apply(changed)
		}
	}
	c.cache.Changed(ticket, outcomes...)
	for i, changed := range reply.GetChanged() {
		if p := steps[i].pin; p != nil {
			c.ahead.unpin(p, changed)
			steps[i].pin = nil
		}
	}
	return reply, err
}
