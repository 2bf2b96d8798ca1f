package vfs

import "context"

// Caller is one of the processes that share a client, as on a mount. A call whose
// context has none is the client's own, and the client counts as one process.
type Caller interface {
	// Thread identifies the caller; zero if that is not possible.
	Thread() uint32
	// Request numbers what the caller has asked, if a later process may be asked it again. Otherwise it is zero.
	Request() uint64
	// ReliedOn reports whether the caller may have counted on a lock being held.
	ReliedOn(LostLock) bool
}

type callerKey struct{}

// WithCaller returns a context for calls on behalf of c.
func WithCaller(ctx context.Context, c Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, c)
}

func callerOf(ctx context.Context) Caller {
	c, _ := ctx.Value(callerKey{}).(Caller)
	return c
}

// thread tells callers apart, as far as that can be done.
type thread int64

const (
	ownThread     thread = -1
	unknownThread thread = 0
)

func threadOf(ctx context.Context) thread {
	if c := callerOf(ctx); c != nil {
		return thread(c.Thread())
	}
	return ownThread
}
