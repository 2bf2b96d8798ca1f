package chaos

import (
	"github.com/steadfs/steadfs/harness/internal/rig"
)

// maintain takes a node away as an operator would, unless the other lanes' faults make
// the cluster refuse. Its time is short, as a command that a fault cuts off may leave it on.
func (l *lane) maintain(n *rig.Node) (undo func()) {
	if err := l.c.Steadfs("maintenance", "start", n.Name, "--for", "10s").Err(); err != nil {
		l.t.Step("no maintenance: %v", err)
		return func() {}
	}
	n.Kill()
	return func() {
		n.Start()
		if err := l.c.Steadfs("maintenance", "end", n.Name, "--force").Err(); err != nil {
			l.t.Step("maintenance will end by itself: %v", err)
		}
	}
}
