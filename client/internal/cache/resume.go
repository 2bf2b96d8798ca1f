package cache

import (
	"context"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Succeed comes before Run, in a session whose last process had ended by a time. The kernel
// may have copies from that one, which this one could not recall. So it does not poll until they
// have run out, and others wait for it as for any silent holder. Its calls ask for callbacks
// under the same holder meanwhile, as some commit what the kernel has been shown.
func (l *Listener) Succeed(holder ids.Holder, ended uptime.Time) {
	l.cache.adopt(holder)
	l.quietUntil, l.refused = ended.Add(wire.CallbackTerm), true
}

// keepQuiet returns where the polls of a session that was resumed go on.
func (l *Listener) keepQuiet(ctx context.Context) (at position) {
	if l.quietUntil != 0 {
		pace.Sleep(ctx, -uptime.Since(l.quietUntil))
		nudge(l.wake)
		at.session, _ = l.sessions.Current(ctx) // it fails only as the client ends
		at.number = uint64(uptime.Now())        // no process has polled once a nanosecond
	}
	return at
}
