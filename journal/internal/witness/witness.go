// Package witness remembers what a process has seen of the journal, by which a
// JournalNode that comes back with an old copy of its disk is found out.
//
//  1. All that a Witness says is true, but it may say too little: its file is
//     written behind the commits and never waited for, and a damaged one is ignored.
//  2. The file is rewritten in place, so a full disk does not stop it.
//
// The file is crc32c u32 | len u32 | a protocol.Seen, big-endian and padded with
// zeros. Messages that are passed in or out are never changed afterwards. A
// Witness's mutex is taken last.
package witness

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/codec"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/journal/internal/protocol"
	"github.com/steadfs/steadfs/journal/internal/record"
)

const (
	// FileName is the file in a JournalNode's or a NameNode's directory.
	FileName = "witness"
	fileSize = 4 << 10
	header   = 8
	// maxMarks is far more than a journal has voters, and fits the file.
	maxMarks = 32
	// writeEvery is how much a killed process forgets, and syncEvery a power cut.
	writeEvery = 20 * time.Millisecond
	syncEvery  = time.Second
)

// Witness is safe for concurrent use.
type Witness struct {
	changed chan struct{}

	mu        sync.Mutex
	committed record.Position
	marks     []*protocol.Mark // one for each node
}

// New returns a Witness that has seen nothing.
func New() *Witness { return &Witness{changed: make(chan struct{}, 1)} }

func (w *Witness) change() {
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

// Committed is the latest record that is known to be committed.
func (w *Witness) Committed() record.Position {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.committed
}

// SawCommitted notes that the record at p is committed.
func (w *Witness) SawCommitted(p record.Position) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.committed.Before(p) {
		w.committed = p
		w.change()
	}
}

// Marks is the highest mark of each node.
func (w *Witness) Marks() []*protocol.Mark {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.marks)
}

// SawMark notes what a node has acknowledged.
func (w *Witness) SawMark(m *protocol.Mark) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch i := slices.IndexFunc(w.marks, func(known *protocol.Mark) bool { return known.Node == m.Node }); {
	case i < 0 && len(w.marks) < maxMarks:
		w.marks = append(w.marks, m)
	case i < 0: // it is full of nodes that have left
		oldest := slices.MinFunc(w.marks, func(a, b *protocol.Mark) int { return cmp.Compare(a.Epoch, b.Epoch) })
		if oldest.Epoch >= m.Epoch {
			return
		}
		w.marks[slices.Index(w.marks, oldest)] = m
	case protocol.At(w.marks[i].Txid, w.marks[i].Epoch).Before(protocol.At(m.Txid, m.Epoch)):
		w.marks[i] = m
	default:
		return
	}
	w.change()
}

// Seen is all that the Witness knows.
func (w *Witness) Seen() *protocol.Seen {
	committed := w.Committed()
	return &protocol.Seen{CommittedTxid: uint64(committed.Txid), CommittedEpoch: uint64(committed.Epoch), Marks: w.Marks()}
}

// Load takes in what the file in dir says.
func (w *Witness) Load(fs disk.FS, dir string) {
	b, err := disk.ReadFile(fs, filepath.Join(dir, FileName))
	if err != nil || len(b) < header {
		return
	}
	var seen protocol.Seen
	end := header + int(binary.BigEndian.Uint32(b[4:]))
	if end > len(b) || binary.BigEndian.Uint32(b) != record.Checksum(0, b[4:end]) || proto.Unmarshal(b[header:end], &seen) != nil {
		return
	}
	w.SawCommitted(seen.Committed())
	for _, m := range seen.Marks {
		w.SawMark(m)
	}
}

// Keep keeps the file in dir up to date until ctx ends. A write that fails is made
// up for by the next, and the directory's owner reports a failing disk.
func (w *Witness) Keep(ctx context.Context, fs disk.FS, dir string) {
	f := file{fs: fs, path: filepath.Join(dir, FileName)}
	var due <-chan time.Time
	for sync := true; ; {
		last := ctx.Err() != nil
		_ = f.write(w.Seen(), sync || last)
		if last {
			return
		}
		select {
		case <-time.After(writeEvery):
		case <-ctx.Done():
		}
		select {
		case <-w.changed:
			if sync = false; due == nil {
				due = time.After(syncEvery)
			}
		case <-due:
			sync, due = true, nil
		case <-ctx.Done():
		}
	}
}

// file stays open between two syncs, as opening it costs more than a write. Each sync opens
// it afresh, so one that has been removed is made again.
type file struct {
	fs     disk.FS
	path   string
	open   disk.File
	buffer [fileSize]byte
}

func (f *file) write(seen *protocol.Seen, sync bool) error {
	clear(f.buffer[:])
	b, err := codec.Append(f.buffer[:header], seen, codec.Size(seen))
	if err != nil {
		return err
	}
	binary.BigEndian.PutUint32(b[4:], uint32(len(b)-header))
	binary.BigEndian.PutUint32(b, record.Checksum(0, b[4:]))
	if sync {
		_ = f.close() // this write replaces the earlier ones
	}
	if f.open == nil {
		opened, err := f.fs.Open(f.path)
		if errors.Is(err, os.ErrNotExist) {
			return disk.ReplaceFile(f.fs, f.path, b[:max(len(b), fileSize)])
		}
		if err != nil {
			return err
		}
		f.open = opened
	}
	if _, err = f.open.WriteAt(b, 0); err == nil && sync {
		err = f.open.Sync()
	}
	if err != nil || sync {
		return errors.Join(err, f.close())
	}
	return nil
}

func (f *file) close() (err error) {
	if f.open != nil {
		err, f.open = f.open.Close(), nil
	}
	return err
}
