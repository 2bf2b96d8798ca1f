package rig

import "os"

// SnapshotDisk kills it and copies its data. rollBack kills it again and puts that
// copy in the data's place. After each it stays down until Start or Heal.
func (n *Node) SnapshotDisk() (rollBack func()) {
	n.Kill()
	old := n.t.NewDir("snapshot")
	n.t.Must(os.CopyFS(old, os.DirFS(n.Dir)))
	return func() {
		n.Kill()
		n.t.Fault("rolled-back-disk", n.Name)()
		n.t.Must(os.RemoveAll(n.Dir))
		n.t.Must(os.CopyFS(n.Dir, os.DirFS(old)))
		n.t.Run("sync", "-f", n.Dir).OK()
	}
}
