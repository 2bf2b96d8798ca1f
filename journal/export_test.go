package journal

import (
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
)

// ConnectSuspendable is Connect on a machine that has been suspended for slept,
// which package time does not notice.
func ConnectSuspendable(env daemon.Env, slept *atomic.Int64) *Quorum {
	q := newQuorum(env)
	q.now = func() uptime.Time { return uptime.Now().Add(time.Duration(slept.Load())) }
	return q.connect(env)
}

// Linger is how soon after the last commit a healthy node has it too.
const Linger = lingerPause
