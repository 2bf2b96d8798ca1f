package vfs

import (
	"cmp"
	"context"
	"errors"

	"github.com/steadfs/steadfs/client/internal/cache"
	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Checked says what a caller's permission for a change was checked against.
type Checked struct {
	Attr Attr
	// If Name is set, the inode must still have that name in Dir.
	Dir  Inode
	Name string
}

type checksKey struct{}

// WithChecks returns a context whose changes of names, attributes and xattrs fail with
// errs.Outdated, and change nothing, unless all that was checked is still so.
func WithChecks(ctx context.Context, checked ...Checked) context.Context {
	checks := make([]*wire.Check, len(checked))
	for i, c := range checked {
		checks[i] = &wire.Check{Inode: uint64(c.Attr.Inode), AccessVersion: c.Attr.AccessVersion, Dir: uint64(c.Dir), Name: []byte(c.Name)}
	}
	return context.WithValue(ctx, checksKey{}, checks)
}

// naming is the names that a change may affect, and what its answer says they lead to.
type naming struct {
	names    []cache.Name
	children func(*wire.Changed) []cache.Child
	// wish, unless nil, makes the request ask for its directory, wished.
	wish   func(*session.Session)
	wished Inode
}

// send makes a change for a caller that relied on no lost lock, and brings the cache up
// to date. It returns what the caller had heard of lost locks.
func send[Request any](ctx context.Context, c *Client, s *session.Session, op wire.Op[Request, wire.Changed], request *Request, n naming) (changed *wire.Changed, vouched session.Vouched, err error) {
	checks, _ := ctx.Value(checksKey{}).([]*wire.Check)
	ticket, sent := c.cache.Changing(n.names), uptime.Now()
	unlinks := op.Descriptor == wire.Remove.Descriptor || op.Descriptor == wire.Rename.Descriptor
	if c.writeBehind {
		defer c.ahead.sending(n.names)()
	}
	if c.writeBehind && n.wish != nil {
		if done := c.ahead.regrant(n.wished); done != nil {
			defer done()
		} else {
			n.wish = nil
		}
	}
	// From here on nothing is decided about these names, and what has been goes first.
	var used []Inode
	for _, use := range op.Uses(request) {
		used = append(used, Inode(use.Inode))
	}
	for _, name := range n.names {
		child, known := c.ahead.name(name)
		if !known {
			child = c.cache.Child(name)
		}
		if used = append(used, child.Inode); child.Inode == 0 && !known && unlinks {
			used = append(used, c.ahead.pinned()...) // it may lead to any of them
		}
	}
	if len(n.names) > 0 {
		c.ahead.expose(used...)
	}
	if err = cmp.Or(c.catchUp(s.Context()), c.ahead.settle(s.Context(), used...), c.changeLog.report(ctx, false)); err != nil {
		c.cache.Changed(ticket, cache.Outcome{Names: n.names})
		return nil, vouched, s.Explain(err)
	}
	if ticket = c.cache.Ticket(); n.wish != nil {
		n.wish(s)
		if create, ok := any(request).(*wire.CreateRequest); ok && create.WantInodes {
			defer c.ahead.asked()
		}
	}
	changed, err = vouchedly(ctx, c, s, func(v session.Vouched) (*wire.Changed, error) {
		vouched = v
		return op.Call(actingAs(s.Context(), c.nameNodes.user(ctx)), v.With(session.Terms{Holder: ticket.Holder, Checks: checks, Witness: c.doing(ctx, acts[op.Name])}), request)
	})
	var children []cache.Child
	if err == nil && n.children != nil {
		children = n.children(changed)
	}
	c.cache.Changed(ticket, cache.Outcome{Changed: changed, Names: n.names, Children: children})
	if c.ahead.take(s, sent, changed); err == nil && len(n.names) > 0 {
		c.ahead.expose(Inode(changed.Attr.Inode))
	}
	for _, other := range changed.GetOthers() {
		c.view(other)
	}
	if errors.Is(err, errs.Outdated) {
		// The recall may still be on its way, and checking the same copy again would not help.
		for _, check := range checks {
			c.cache.Drop(Inode(check.Inode))
		}
	}
	return changed, vouched, err
}

// mutate makes a change, and returns the inode that it was about.
func mutate[Request any](ctx context.Context, c *Client, op wire.Op[Request, wire.Changed], request *Request, n naming) (Attr, error) {
	changed, err := detach(ctx, c, func(s *session.Session) (*wire.Changed, error) {
		changed, _, err := send(ctx, c, s, op, request, n)
		return changed, err
	}, func(changed *wire.Changed) { c.recallOwn(changed, n.names) })
	if err != nil {
		return Attr{}, err
	}
	return c.view(changed.Attr), nil
}
