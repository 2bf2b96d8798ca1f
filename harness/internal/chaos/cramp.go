package chaos

import (
	"errors"
	"os"
	"path"
	"path/filepath"

	"github.com/steadfs/steadfs/harness/internal/rig"
)

// cramp fills a DataNode's disk under a new block whose start is then overwritten.
// The compactor has no room there to copy the block, so it shortens it.
func (l *lane) cramp(n *rig.Node, pattern rig.Pattern) (undo func()) {
	const size, overwritten = 4 << 20, 3 << 19
	t, c := l.t, l.c
	local, name := filepath.Join(t.NewDir("cramp"), "file"), path.Join(workDir, "cramped-"+n.Name)
	t.Must(pattern.WriteFile(local, size))
	c.Steadfs("fs", "put", local, "/"+name).OK() // its session ends, which seals the block
	n.FillDisk()
	f, err := os.OpenFile(c.Mount.Path(name), os.O_WRONLY, 0)
	t.Must(err)
	_, err = f.Write(pattern.Bytes(0, overwritten))
	t.Check("no-errors", errors.Join(err, f.Close()))
	t.Sleep(2 * c.Config.Storage.CompactEvery.Duration)
	return func() {
		n.FreeDisk()
		t.Check("right-bytes", pattern.VerifyFile(c.Mount.Path(name), size))
		t.Must(errors.Join(os.Remove(c.Mount.Path(name)), os.Remove(local)))
	}
}
