package chaos

import (
	"errors"
	"fmt"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

// rollBack gives a JournalNode an old copy of its disk. That can be known only once
// the node has acknowledged more than the copy has, and another node has heard so.
func (l *lane) rollBack(n *rig.Node) (undo func()) {
	putBack := n.SnapshotDisk()
	l.awaitWell(n)
	// Another lane may have paused the writers.
	reached := l.c.Status(n).Txid
	goal := reached + 200
	if l.t.Eventually(3*time.Second, func() error {
		for _, other := range l.c.JournalNodes() {
			if l.c.Status(other).Txid < goal {
				return errors.New("too few records have followed the copy")
			}
		}
		return nil
	}) == nil {
		putBack()
		reached = goal
	}
	return func() {
		// An old copy passes for well until it is found out.
		n.Start()
		l.awaitWell(n)
		l.t.Check("old-copy-rebuilt", l.t.Eventually(settleLimit, func() error {
			if s := l.c.Status(n); s.Txid < reached || s.Problem != "" {
				return fmt.Errorf("%s had reached txid %d, and is at %d: %s", n.Name, reached, s.Txid, s.Problem)
			}
			return nil
		}))
	}
}

// miscount restarts a NameNode with a config file that lists two JournalNodes too
// many. The real ones are a majority of those too, and must keep their voters all the same.
func (l *lane) miscount(n *rig.Node) (undo func()) {
	mend := l.c.Misconfigure(n, l.c.AbsentJournalNodes("absent1", "absent2"))
	return func() {
		for _, jn := range l.c.JournalNodes() {
			voters := config.Voters(l.c.Status(jn).Voters)
			l.t.Expect("voters-are-kept", !voters.Has("absent1"), "%s has taken the voters %s from a config file", jn.Name, voters)
		}
		mend()
	}
}
