package vfs

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/stash"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// A request that a process had not answered when it ended is made again, with the same number.
// It must not change anything twice. So each change that succeeds leaves a deed, and a call that
// finds a deed of an earlier process only reports it. One that failed has changed nothing, and can run again.

const (
	// maxInherited bounds the deeds of earlier processes. Most of them are of requests that were answered.
	maxInherited = 64 << 10
	// answeredBy is when a request whose caller has stopped waiting has surely been answered.
	answeredBy = time.Minute
)

// act is a kind of change. A request makes at most one of each. The numbers are kept in the stash.
type act uint32

const (
	actWrite act = iota + 1
	actTruncate
	actExtend
	actPunch
	actClone
	actCreate
	actLink
	actRemove
	actRename
	actSetAttr
	actSetXattr
)

var acts = map[string]act{
	wire.Create.Name: actCreate, wire.Link.Name: actLink, wire.Remove.Name: actRemove, wire.Rename.Name: actRename,
	wire.SetAttr.Name: actSetAttr, wire.SetXattr.Name: actSetXattr,
}

type deed struct {
	// Request is zero for a call that is never made again.
	Request uint64
	// Value is the inode that it was about, a write's offset, or a clone's length.
	Value int64
	Act   act
	// InDoubt means that its session ended before the outcome was known.
	InDoubt bool
}

func requestOf(ctx context.Context) uint64 {
	if c := callerOf(ctx); c != nil {
		return c.Request()
	}
	return 0
}

func deedOf(ctx context.Context, a act, value int64) deed {
	return deed{Request: requestOf(ctx), Act: a, Value: value}
}

// deeds has what is kept until a request has been answered. Its mutex is a leaf.
type deeds struct {
	stash *stash.Stash
	// inherited never changes once the client has been connected.
	inherited map[uint64][]deed

	mu   sync.Mutex
	kept map[uint64][]stash.Record
}

// note keeps what the caller's request has just done.
func (ds *deeds) note(ctx context.Context, d deed) {
	if d.Request != 0 && ds.stash != nil {
		ds.until(ctx, stash.Put(ds.stash, keptDeed, d, nil))
	}
}

// until frees a record once the caller's request has been answered.
func (ds *deeds) until(ctx context.Context, r stash.Record) {
	request := requestOf(ctx)
	if request == 0 || r.Serial() == 0 {
		r.Free()
		return
	}
	ds.mu.Lock()
	defer ds.mu.Unlock()
	if ds.kept[request] = append(ds.kept[request], r); ctx.Err() != nil { // the answer may have gone already
		time.AfterFunc(answeredBy, func() { ds.answered(request) })
	}
}

func (ds *deeds) answered(request uint64) {
	ds.mu.Lock()
	records := ds.kept[request]
	delete(ds.kept, request)
	ds.mu.Unlock()
	cargo{records: records}.delivered()
}

// Answered says that a Caller's request will not be made again.
func (c *Client) Answered(request uint64) { c.deeds.answered(request) }

// Begun reports whether an earlier process changed something for the caller's request. What
// that was allowed by may no longer hold, just because of it.
func (c *Client) Begun(ctx context.Context) bool {
	return len(c.deeds.inherited) > 0 && c.deeds.inherited[requestOf(ctx)] != nil
}

// did reports whether an earlier process did something for the caller's request, or may have.
func (c *Client) did(ctx context.Context, a ...act) (value int64, done bool, err error) {
	if len(c.deeds.inherited) == 0 {
		return 0, false, nil
	}
	for _, d := range c.deeds.inherited[requestOf(ctx)] {
		if slices.Contains(a, d.Act) {
			if d.InDoubt {
				err = errs.Expired.Errorf("the session ended while the mount's process was replaced: the change may have happened")
			}
			return d.Value, true, err
		}
	}
	return 0, false, nil
}

// didTo is did for a change that is answered with its inode.
func (c *Client) didTo(ctx context.Context, a act) (attr Attr, done bool, err error) {
	inode, done, err := c.did(ctx, a)
	if done && err == nil {
		attr, err = c.GetAttr(ctx, Inode(inode))
	}
	return attr, done, notAgain(err)
}

// notAgain keeps a kernel from repeating a change whose inode has gone since.
func notAgain(err error) error {
	if errors.Is(err, errs.Stale) {
		return errs.Internal.Errorf("the change was made, and its inode has gone since: %s", err.Error())
	}
	return err
}

// did is Client.did for a change of the file, which may have been lost since.
func (h *Handle) did(ctx context.Context, a act) (value int64, done bool, err error) {
	if value, done, err = h.file.client.did(ctx, a); done && err == nil {
		err = h.failure()
	}
	return value, done, err
}

// doing is the witness of a call that makes a change for the caller's request.
func (c *Client) doing(ctx context.Context, a act) session.Witness {
	d := deedOf(ctx, a, 0)
	if d.Request == 0 || c.stash == nil {
		return nil
	}
	return func(call *wire.Call) func(proto.Message, error) {
		kept := stash.Put(c.stash, keptCall, callRecord{Session: ids.Session(call.Session), Sequence: call.Sequence, Deed: d}, nil)
		return func(reply proto.Message, err error) {
			if done := d.with(reply); err == nil {
				c.deeds.note(ctx, done)
			} else if done.InDoubt = errors.Is(err, errs.Expired); done.InDoubt {
				c.deeds.note(ctx, done)
			}
			kept.Free()
		}
	}
}

// with completes a deed from its call's reply.
func (d deed) with(reply proto.Message) deed {
	switch reply := reply.(type) {
	case *wire.CloneReply:
		d.Value = reply.GetLength()
	case *wire.Changed:
		d.Value = int64(reply.GetAttr().GetInode())
	}
	return d
}
