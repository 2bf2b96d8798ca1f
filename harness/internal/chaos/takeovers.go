package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/base/pace"
)

// replaceServers keeps replacing the serving process of a mount that no other lane strikes.
// Nothing is excused: no call may fail for it.
func (n *nemesis) replaceServers(ctx context.Context, mount *rig.Node, dice *rand.Rand) {
	for pace.Sleep(ctx, between(dice, time.Second, 6*time.Second)) {
		n.replaceServerCalmly(mount, dice)
	}
}

func (n *nemesis) replaceServerCalmly(mount *rig.Node, dice *rand.Rand) {
	n.calm.RLock()
	defer n.calm.RUnlock()
	from := n.t.Elapsed()
	n.replaceServer(mount, dice)
	n.record(n.ailment(mount, from))
}

// replaceServer does so by a takeover, by a crash, or by two in a row. It waits for the next to serve.
func (n *nemesis) replaceServer(mount *rig.Node, dice *rand.Rand) {
	crashes := dice.IntN(3)
	if crashes == 0 || mountpoint.CheckResend(mountpoint.Release()) != nil {
		_ = mount.TakeOver() // it is refused if no NameNode answers for long
		return
	}
	for range crashes {
		mount.CrashServer()
		n.t.Sleep(between(dice, 0, 80*time.Millisecond))
	}
	n.t.Must(n.t.Eventually(settleLimit, func() error {
		if mountpoint.Inspect(mount.Dir) != mountpoint.Serving {
			return fmt.Errorf("%s is not served", mount.Name)
		}
		return nil
	}))
}
