package local

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
)

// maxLastWords bounds what a process can leave in its record.
const maxLastWords = 64 << 10

// LeaveWord tells Down, which is not this process's parent and may have to
// kill it, what its end would lose now; nil for nothing. The words follow the
// record in its file, which Down has open. It does nothing outside a local cluster.
func LeaveWord(loss error) {
	f := own.Load()
	if f == nil {
		return
	}
	end, err := recordEnd(f)
	if err != nil {
		return
	}
	var words []byte
	if loss != nil {
		words = []byte("\n" + loss.Error())
	}
	// If this fails, the log and the exit code still tell.
	_, _ = f.WriteAt(words, end)
	_ = f.Truncate(end + int64(len(words)))
}

func recordEnd(f *os.File) (int64, error) {
	decoder := json.NewDecoder(io.NewSectionReader(f, 0, maxLastWords))
	err := decoder.Decode(new(storedRecord))
	return decoder.InputOffset(), err
}

// listenTo opens the records of mounts, which remove them as they end. Call
// lastWords once, after that.
func listenTo(mounts []Process) (lastWords func() error) {
	records := make([]*os.File, len(mounts))
	for i, p := range mounts {
		records[i], _ = os.Open(p.path) // nil for one that has already ended
	}
	return func() (lost error) {
		for i, f := range records {
			if f == nil {
				continue
			}
			if end, err := recordEnd(f); err == nil {
				if words, _ := io.ReadAll(io.NewSectionReader(f, end+1, maxLastWords)); len(words) > 0 {
					lost = errors.Join(lost, fmt.Errorf("at the mount %s, %s", mounts[i].Mountpoint, words))
				}
			}
			_ = f.Close()
		}
		return lost
	}
}
