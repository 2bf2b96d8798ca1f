package fuse

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func TestARenameThatOvertakesTheNoteOfAReplyIsStillRecalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, now := newCopies(nil, math.MaxInt64, func(subject) {}), uptime.Now()
		from, to := subject{vfs.Root, "new"}, subject{vfs.Root, "name"}
		timeout := c.giveLocked(&request{unique: 1}, gift{subject: from, trusted: now.Add(wire.CallbackTerm)}, now)
		c.moving(from, to)
		c.replied(1)
		time.Sleep(timeout)
		if timed, _, _ := c.recalled(to, vfs.Recall{Inode: to.inode, Name: to.name, Txid: 1}); timed == nil {
			t.Error("the kernel keeps a name that has been recalled")
		}
	})
}
