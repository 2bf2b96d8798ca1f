package local

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// LogTail is how much of the end of a log ExitReason needs.
const LogTail = 64 << 10

// ExitReason returns, on one line, the error or the panic with which a process's
// log ends. It is "" if the log ends otherwise, as when the process was killed.
func ExitReason(log string) string {
	lines := strings.Split(strings.TrimSpace(log), "\n")
	for i, line := range slices.Backward(lines) {
		switch {
		case strings.HasPrefix(line, "steadfs "): // the command and its error, which may have several lines
			_, words, _ := strings.Cut(strings.Join(lines[i:], "; "), ": ")
			return words
		case strings.HasPrefix(line, "panic: "), strings.HasPrefix(line, "fatal error: "):
			return line
		case strings.HasPrefix(line, "time="), strings.HasPrefix(line, `{"time":`):
			if strings.Contains(line, " level=ERROR ") || strings.Contains(line, `"level":"ERROR"`) {
				return line
			}
			return ""
		}
	}
	return ""
}

// ExitReason is the package's ExitReason for the log of the process with this name.
func (c Cluster) ExitReason(name string) string {
	f, err := os.Open(c.LogPath(filepath.Base(name))) // a name may come from a peer
	if err != nil {
		return ""
	}
	defer func() { _ = f.Close() }()
	size, _ := f.Seek(0, io.SeekEnd) // a log that cannot be read says nothing
	end, _ := io.ReadAll(io.NewSectionReader(f, max(size-LogTail, 0), LogTail))
	return ExitReason(string(end))
}
