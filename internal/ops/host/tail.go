package host

import (
	"os"

	"github.com/steadfs/steadfs/internal/ops/local"
)

// tail passes a daemon's log on to this process's, and keeps the end of it.
type tail struct{ end []byte }

// Write never fails: a daemon must outlive the loss of its log.
func (t *tail) Write(p []byte) (int, error) {
	_, _ = os.Stderr.Write(p)
	t.end = append(t.end, p...)
	t.end = t.end[max(len(t.end)-local.LogTail, 0):]
	return len(p), nil
}
