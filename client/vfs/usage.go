package vfs

import (
	"cmp"
	"context"
	"os"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/cluster/nameservice"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

type userKey struct{}

// WithUser returns a context whose calls count as a user's, in `steadfs top` and in the
// audit log. It has no bearing on permissions.
func WithUser(ctx context.Context, uid uint32) context.Context { return actingAs(ctx, &uid) }

func actingAs(ctx context.Context, uid *uint32) context.Context {
	if uid == nil {
		return ctx
	}
	return context.WithValue(ctx, userKey{}, uid)
}

// reporter is the way to the NameNodes. It tells them whom each call is for, and with each
// renewal how many bytes have been read and written, as those pass them by.
type reporter struct {
	*nameservice.Service
	// own is the process's user, unless the client is a mount and so serves everyone.
	own *uint32

	mu    sync.Mutex // a leaf
	usage map[usageKey]*wire.Traffic
}

type usageKey struct {
	inode Inode
	uid   uint32
	known bool
}

func newReporter(nameNodes *nameservice.Service, options Options) *reporter {
	r := &reporter{Service: nameNodes, usage: map[usageKey]*wire.Traffic{}}
	if options.Mountpoint == "" {
		r.own = new(uint32(os.Geteuid()))
	}
	return r
}

// user is nil for what a mount does of its own accord.
func (r *reporter) user(ctx context.Context) *uint32 {
	uid, _ := ctx.Value(userKey{}).(*uint32)
	return cmp.Or(uid, r.own)
}

// Call implements rpc.Caller.
func (r *reporter) Call(ctx context.Context, method string, request, reply proto.Message) error {
	switch m := request.(type) {
	case *wire.RenewRequest:
		m.Usage = r.take()
	case *wire.LookupRequest:
		m.Uid = r.user(ctx)
	case *wire.InodeRequest:
		m.Uid = r.user(ctx)
	case *wire.ReadDirRequest:
		m.Uid = r.user(ctx)
	case *wire.ExtentsRequest:
		m.Uid = r.user(ctx)
	case stepRequest:
		if call := m.GetCall(); call != nil {
			call.Uid = r.user(ctx)
		}
	}
	return r.Service.Call(ctx, method, request, reply)
}

// count notes bytes that have gone through a handle. When the table fills it stops
// telling files apart, and then users.
func (h *Handle) count(read, written int) {
	r, key := h.file.client.nameNodes, usageKey{inode: h.file.inode, known: h.user != nil}
	if key.known {
		key.uid = *h.user
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.usage) >= wire.MaxUsage*3/4 && r.usage[key] == nil {
		key.inode = 0
	}
	if len(r.usage) >= wire.MaxUsage-1 && r.usage[key] == nil {
		key = usageKey{}
	}
	u := r.usage[key]
	if u == nil {
		if u = (&wire.Traffic{Inode: uint64(key.inode)}); key.known {
			u.Uid = h.user
		}
		r.usage[key] = u
	}
	u.ReadBytes += uint64(read)
	u.WrittenBytes += uint64(written)
}

func (r *reporter) take() (all []*wire.Traffic) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, u := range r.usage {
		all = append(all, u)
	}
	clear(r.usage)
	return all
}
