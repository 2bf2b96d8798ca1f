package chaos

import (
	"errors"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
)

// rollBack gives a JournalNode an old copy of its disk. That can be known only once
// the node has acknowledged more than the copy has, and another node has heard so.
func (l *lane) rollBack(n *rig.Node) (undo func()) {
	putBack := n.SnapshotDisk()
	l.awaitWell(n)
	// Another lane may have paused the writers.
	from := l.c.Status(n).Txid
	if l.t.Eventually(3*time.Second, func() error {
		for _, other := range l.c.JournalNodes() {
			if l.c.Status(other).Txid < from+200 {
				return errors.New("too few records have followed the copy")
			}
		}
		return nil
	}) == nil {
		putBack()
	}
	return n.Start
}
