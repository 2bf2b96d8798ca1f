package supervisor

import (
	"io"
	"os"
	"slices"
	"strings"
)

// logTail is how much of the end of a log lastWords needs.
const logTail = 64 << 10

// lastWords returns, on one line, the error or the panic with which a process's
// log ends. It is "" if the log ends otherwise, as when the process was killed.
func lastWords(log string) string {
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

// LastWords returns the error or the panic with which a log file ends, or "". It
// looks no further back than the offset from.
func LastWords(log string, from int64) string {
	f, err := os.Open(log)
	if err != nil {
		return ""
	}
	defer func() { _ = f.Close() }()
	size, _ := f.Seek(0, io.SeekEnd) // a log that cannot be read says nothing
	if from > size {                 // the log has been set aside since, and this one is all newer
		from = 0
	}
	end, _ := io.ReadAll(io.NewSectionReader(f, max(size-logTail, from), logTail))
	return lastWords(string(end))
}

// tail passes a child's log on to this process's, and keeps the end of it.
type tail []byte

// Write never fails: a daemon must outlive the loss of its log.
func (t *tail) Write(p []byte) (int, error) {
	_, _ = os.Stderr.Write(p)
	*t = append(*t, p...)
	*t = (*t)[max(len(*t)-logTail, 0):]
	return len(p), nil
}
