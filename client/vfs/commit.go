package vfs

import (
	"cmp"
	"errors"
	"slices"
	"sync"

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
		if before != nil {
			if <-before.done; before.err != nil {
				a.done(before.err)
				b.err = before.err
				return
			}
		}
		if err == nil && b.clone != nil {
			err = b.sendClone()
		} else if err == nil {
			err = b.sendCommit(a)
		}
		a.done(err)
		if errors.Is(err, errs.Sealed) {
			continue
		}
		if b.err = err; err != nil {
			b.fail(err)
		}
		return
	}
}

func (b *batch) store() (*attempt, error) {
	f := b.file
	plan := b.delta.Plan(b.stripe, b.size)
	a := &attempt{request: &wire.CommitRequest{
		Inode: uint64(f.inode), Grant: uint64(b.lease.grant),
		Truncate: plan.Truncate, Extents: plan.Extents, Size: plan.Size, SameBytes: b.delta.Staged(), DropSetid: b.dropSetid, AccessVersion: b.checked,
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
			stored[i], failures[i] = f.client.pool.Store(s.Context(), s, pool.Kind{Policy: b.policy, Packed: i == 1}, loads[i].Data)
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

func (b *batch) sendCommit(a *attempt) error {
	f := b.file
	f.mu.Lock()
	// A recalled lease that has been used takes no more changes.
	a.request.Release = b.lease.recalled && b.lease.used && len(f.queue) == 1 && f.filling == nil && b.lease.unfinished == nil
	if b.change.Ctime != nil && localTime(f.attr.Ctime).After(localTime(b.change.Ctime)) {
		b.change.Ctime = f.attr.Ctime // a rename, say, has come in between
	}
	f.mu.Unlock()
	s, ticket, sent := b.lease.session, f.client.cache.Ticket(), uptime.Now()
	changed, err := wire.Commit.Call(s.Context(), s.With(session.Terms{Holder: ticket.Holder}), a.request)
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if changed.Attr.ContentVersion >= f.attr.ContentVersion {
		f.extents.Apply(a.request, a.named)
		f.countExtents()
	}
	if changed.Attr.Mode != f.viewLocked().Mode { // the NameNode has dropped a setid bit
		defer f.client.recallOwn(changed, nil)
	}
	f.merge(changed.Attr)
	f.client.cache.Changed(ticket, changed, nil, nil)
	if a.request.Release {
		f.lease = nil
	}
	f.dequeueLocked(b, sent)
	return nil
}

// sendClone fails only if the lease is over; a refusal loses nothing.
func (b *batch) sendClone() error {
	f, s, ticket := b.file, b.lease.session, b.file.client.cache.Ticket()
	reply, err := wire.Clone.Call(s.Context(), s.With(session.Terms{Holder: ticket.Holder}), b.clone)
	if errors.Is(err, errs.Fenced) || errors.Is(err, errs.Expired) {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if b.cloned, b.cloneErr = reply.GetLength(), err; err == nil {
		f.client.cache.Changed(ticket, &wire.Changed{Attr: reply.Attr}, nil, nil)
		f.learnLocked(reply.Attr)
	}
	f.dequeueLocked(b, b.lease.confirmed)
	return nil
}

func (f *file) dequeueLocked(b *batch, confirmed uptime.Time) {
	b.lease.confirmed = confirmed
	f.queue = slices.Delete(f.queue, 0, 1)
	f.changed.fire()
	f.settleLocked()
}
