package vfs

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	"github.com/steadfs/steadfs/client/internal/cache"
	"github.com/steadfs/steadfs/client/internal/delta"
	"github.com/steadfs/steadfs/client/internal/pool"
	"github.com/steadfs/steadfs/client/internal/ranges"
	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// attempt is a batch with its bytes synced in blocks.
type attempt struct {
	request *wire.CommitRequest
	named   map[uint64]*wire.Block
	stored  []*pool.Stored
	// It was sent on this version of the file. first means that all before it had been answered, the create too.
	on    uint64
	first bool
}

func (a *attempt) done(answer error) {
	for _, s := range a.stored {
		s.Done(answer)
	}
}

// run stores a batch at once, and commits it after the one before it.
func (b *batch) run(before *batch) {
	defer close(b.done)
	defer b.delta.Free()
	for {
		a, err := b.store()
		// The log keeps its own entries in order, and fails those that follow a failure.
		if before != nil && (err != nil || b.entry == nil || before.entry == nil) {
			if b.entry != nil && err != nil {
				b.withdraw(err)
			}
			b.file.client.changeLog.hurry()
			if <-before.done; before.err != nil {
				a.done(before.err)
				b.withdraw(before.err)
				b.err = before.err
				return
			}
		}
		switch {
		case err != nil:
			b.withdraw(err)
		case b.clone != nil:
			err = b.sendClone()
		case b.entry != nil || len(b.creating()) > 0:
			err = b.logCommit(a)
		default:
			if err = b.awaitCreate(); err == nil {
				err = b.sendCommit(a)
			}
		}
		a.done(err)
		if errors.Is(err, errs.Sealed) {
			continue
		}
		if b.err = err; err != nil {
			if before != nil { // it may yet commit, and must then find itself in the queue
				b.file.client.changeLog.hurry()
				<-before.done
			}
			b.fail(err)
		}
		return
	}
}

// withdraw gives up the batch's place in the log, if it has one.
func (b *batch) withdraw(why error) {
	if log := &b.file.client.changeLog; b.entry != nil {
		log.withdraw(b.entry, b.creating(), why)
	} else if b.sendCreate(); b.rider != nil { // the file exists, whatever becomes of its bytes
		<-b.rider.done
	}
}

// creating returns the step that makes the file, if that is still for the batch to send.
func (b *batch) creating() []*step {
	if b.create == nil {
		return nil
	}
	b.file.mu.Lock()
	defer b.file.mu.Unlock()
	if b.createGone || b.create.pin == nil {
		return nil
	}
	b.createKept = true
	return []*step{b.create}
}

// sendCreate lets a create go by itself, so that it need not wait for the DataNodes.
func (b *batch) sendCreate() {
	b.file.mu.Lock()
	defer b.file.mu.Unlock()
	b.sendCreateLocked()
}

func (b *batch) sendCreateLocked() {
	if f := b.file; b.create != nil && !b.createGone && !b.createKept {
		b.createGone = true
		f.background(func() { _ = f.client.changeLog.offer(newEntry(b.lease.session), []*step{b.create}) }) // the batch reports a failure
	}
}

func (b *batch) awaitCreate() error {
	if b.rider == nil {
		return nil
	}
	if <-b.rider.done; !b.rider.made {
		return errs.Fenced.Errorf("new file %d could not be made: its directory was taken from this client", b.file.inode)
	}
	return nil
}

func (b *batch) logCommit(a *attempt) error {
	var sent uptime.Time
	return b.file.client.changeLog.offer(cmp.Or(b.entry, newEntry(b.lease.session)), append(b.creating(), &step{
		method: wire.Commit.Name, request: a.request, user: b.user, cargo: b.cargo,
		prepare: func() {
			sent = uptime.Now()
			b.prepare(a)
		},
		apply: func(changed *wire.Changed) { b.committed(a, changed, sent) },
	}))
}

func (b *batch) store() (*attempt, error) {
	f := b.file
	plan := b.delta.Plan(b.stripe, b.size)
	a := &attempt{request: &wire.CommitRequest{
		Inode:    uint64(f.inode),
		Truncate: plan.Truncate, Extents: plan.Extents, Size: plan.Size, SameBytes: b.delta.Staged(), DropSetid: b.dropSetid,
	}}
	if b.change.Ctime != nil {
		a.request.Change = b.change
	}
	s := b.lease.session
	var (
		loads    = [2]delta.Load{plan.Striped, plan.Packed}
		stored   [2]*pool.Stored
		failures [2]error
		other    sync.WaitGroup
	)
	put := func(i int) {
		if len(loads[i].Data) > 0 {
			kind := b.kind
			kind.Packed = i == 1
			stored[i], failures[i] = f.client.pool.Store(s.Context(), s, kind, loads[i].Data)
		}
	}
	if len(plan.Striped.Data) > 0 {
		other.Go(func() { put(0) })
	}
	put(1)
	other.Wait()
	for i := range stored {
		if stored[i] != nil {
			a.add(loads[i].Spans, stored[i])
		}
	}
	slices.SortFunc(a.request.Extents, func(x, y *wire.Extent) int { return cmp.Compare(x.Offset, y.Offset) })
	return a, cmp.Or(failures[0], failures[1])
}

// add maps the spans, in order, onto the stored parts.
func (a *attempt) add(spans []ranges.Span, stored *pool.Stored) {
	a.stored = append(a.stored, stored)
	if a.named == nil {
		a.named = map[uint64]*wire.Block{}
	}
	for _, part := range stored.Parts {
		a.named[part.Block.Id] = part.Block
		a.request.Ends = append(a.request.Ends, part.End())
		for used := int64(0); used < part.Length; {
			n := min(spans[0].Len(), part.Length-used)
			a.request.Extents = append(a.request.Extents,
				&wire.Extent{Offset: spans[0].From, Length: n, Block: part.Block.Id, BlockOffset: part.Offset + used})
			used += n
			if spans[0].From += n; spans[0].Len() == 0 {
				spans = spans[1:]
			}
		}
	}
}

// prepare completes a commit just before it is sent.
func (b *batch) prepare(a *attempt) {
	f := b.file
	f.mu.Lock()
	defer f.mu.Unlock()
	// A lease that is recalled and has been used, or whose file is closed, takes no more changes.
	if a.request.Release = f.lease == b.lease && (f.leavingLocked() || b.closing && f.wanting == 0 && !b.lease.kept()) && b.lease.unfinished == nil && f.lastLocked() == b && f.filling == nil; a.request.Release {
		b.lease.recalled, b.lease.used, b.lease.turnEnds, b.lease.keepers = true, true, 0, nil
	}
	if b.change.Ctime != nil && localTime(f.attr.Ctime).After(localTime(b.change.Ctime)) {
		b.change.Ctime = f.attr.Ctime // a rename, say, has come in between
	}
	a.request.Grant, b.sent = uint64(b.lease.grant), a
	a.on, a.first = f.attr.Version, b.lease.grant != 0 && slices.Index(f.queue, b) == 0
}

func (b *batch) sendCommit(a *attempt) error {
	b.prepare(a)
	c, s := b.file.client, b.lease.session
	ticket, sent := c.cache.Ticket(), uptime.Now()
	changed, err := wire.Commit.Call(actingAs(s.Context(), b.user), s.With(session.Terms{Holder: ticket.Holder, Witness: c.carrying(b.cargo)}), a.request)
	if err == nil {
		b.committed(a, changed, sent)
		c.cache.Changed(ticket, cache.Outcome{Changed: changed})
	}
	return err
}

// committed takes in the answer to a commit that was sent at a time.
func (b *batch) committed(a *attempt, changed *wire.Changed, sent uptime.Time) {
	f := b.file
	f.mu.Lock()
	defer f.mu.Unlock()
	if changed.Attr.ContentVersion >= f.attr.ContentVersion {
		f.extents.Apply(a.request, a.named)
		f.countExtents()
	}
	expected := newAttr(f.attr)
	if expected.apply(b.change); changed.Attr.Mode != expected.Mode { // the NameNode has dropped a setid bit, or kept another's mode
		defer f.client.recallOwn(changed, nil)
	}
	f.merge(changed.Attr)
	b.lease.limited = changed.Limited
	f.client.ahead.committed(changed.Attr)
	if a.request.Release {
		f.lease = nil
	}
	f.dequeueLocked(b, sent)
}

// sendClone fails only if the lease is over; a refusal loses nothing.
func (b *batch) sendClone() error {
	f, s, ticket := b.file, b.lease.session, b.file.client.cache.Ticket()
	f.mu.Lock()
	b.clone.Grant = uint64(b.lease.grant)
	f.mu.Unlock()
	reply, err := wire.Clone.Call(s.Context(), s.With(session.Terms{Holder: ticket.Holder, Witness: b.cloning}), b.clone)
	if errors.Is(err, errs.Fenced) || errors.Is(err, errs.Expired) {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if b.cloned, b.cloneErr = reply.GetLength(), err; err == nil {
		f.client.cache.Changed(ticket, cache.Outcome{Changed: &wire.Changed{Attr: reply.Attr}})
		f.learnLocked(reply.Attr)
	}
	f.dequeueLocked(b, b.lease.confirmed)
	return nil
}

func (f *file) dequeueLocked(b *batch, confirmed uptime.Time) {
	b.lease.confirmed = confirmed
	if b.lease.commits++; b.lease.commits >= commitsInATurn {
		b.lease.turnEnds = 0
	}
	f.queue = slices.Delete(f.queue, 0, 1)
	f.changed.fire()
	f.settleLocked()
}
