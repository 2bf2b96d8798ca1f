package supervisor

import (
	"io"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// logVariable names the file that a process's standard error already goes
	// to, which the process then keeps from growing past maxLog.
	logVariable = "STEADFS_LOG"
	maxLog      = 8 << 20
)

// openLog opens a log to append to, first setting it aside if it is full.
func openLog(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	if info, err := os.Stat(path); err == nil && info.Size() >= maxLog {
		if err := os.Rename(path, path+".1"); err != nil {
			return nil, err
		}
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
}

// Stderr is this process's standard error, which stays bounded if Start gave it a log file.
func Stderr() io.Writer {
	path := os.Getenv(logVariable)
	if path == "" {
		return os.Stderr
	}
	_ = os.Unsetenv(logVariable) // our children's output goes elsewhere
	return &boundedLog{path: path}
}

// boundedLog swaps the file under the standard descriptors, so that a panic's
// trace lands in the current log too.
type boundedLog struct {
	mu   sync.Mutex
	path string
}

func (l *boundedLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if info, err := os.Stderr.Stat(); err == nil && info.Size() >= maxLog {
		next, err := openLog(l.path)
		if err != nil {
			return 0, err
		}
		_ = unix.Dup3(int(next.Fd()), unix.Stdout, 0)
		_ = unix.Dup3(int(next.Fd()), unix.Stderr, 0)
		_ = next.Close()
	}
	return os.Stderr.Write(p)
}
