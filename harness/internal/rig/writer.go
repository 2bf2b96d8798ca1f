package rig

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// Pattern is an endless run of bytes that differs at every offset and for every
// value, so that a file can be checked without keeping a copy.
type Pattern uint64

// Bytes returns length bytes from offset.
func (p Pattern) Bytes(offset int64, length int) []byte {
	skip := int(offset % 8)
	b := make([]byte, 0, length+16)
	for word := uint64(offset / 8); len(b) < skip+length; word++ {
		b = binary.LittleEndian.AppendUint64(b, scramble(scramble(uint64(p)+1)+word))
	}
	return b[skip : skip+length]
}

func scramble(x uint64) uint64 {
	x = (x ^ x>>32) * 0x9e3779b97f4a7c15
	return x ^ x>>29
}

const patternStep = 1 << 20

// WriteFile makes a file of the pattern's first size bytes, and closes it.
func (p Pattern) WriteFile(path string, size int64) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	for at := int64(0); at < size && err == nil; at += patternStep {
		_, err = f.Write(p.Bytes(at, int(min(patternStep, size-at))))
	}
	return errors.Join(err, f.Close())
}

// VerifyFile checks that a file is the pattern's first size bytes.
func (p Pattern) VerifyFile(path string, size int64) error { return p.verify(path, size, size) }

// verify allows any length from least to most. Past least, bytes that were never
// committed may be holes.
func (p Pattern) verify(path string, least, most int64) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	var at int64
	for buffer := make([]byte, patternStep); err == nil; {
		var n int
		n, err = f.Read(buffer)
		if want := p.Bytes(at, n); !bytes.Equal(buffer[:n], want) {
			for i, b := range buffer[:n] {
				if b != want[i] && (b != 0 || at+int64(i) < least) {
					return fmt.Errorf("%s has %#02x at offset %d, where %#02x was written", path, b, at+int64(i), want[i])
				}
			}
		}
		at += int64(n)
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	if at < least || at > most {
		return fmt.Errorf("%s has %d bytes; %d were acknowledged and %d written", path, at, least, most)
	}
	return nil
}

// Writer appends to one file and syncs after each write, until stopped or until
// a call fails. Most writes are small; every 16th is long enough to be erasure coded.
type Writer struct {
	t       *T
	name    string
	pattern Pattern
	wait    func()

	mu       sync.Mutex
	stopping bool
	syncs    int
	// written is what it has tried to write, acknowledged what fsync has returned for.
	written, acknowledged int64
	longest               time.Duration
	err                   error
}

// StartWriter writes the file name on a mount, and returns after its first syncs.
func (t *T) StartWriter(mount, name string) *Writer {
	w := &Writer{t: t, name: name, pattern: Pattern(t.Seed<<16 + uint64(t.next()))}
	f, err := os.Create(filepath.Join(mount, name))
	t.Must(err)
	t.Step("writing %s, with an fsync after each write", name)
	w.wait = t.Go(func() {
		err := errors.Join(w.write(f), f.Close())
		w.mu.Lock()
		defer w.mu.Unlock()
		w.err = err
	})
	w.AwaitProgress()
	return w
}

const writerCycle = 16

func (w *Writer) write(f *os.File) error {
	dice := w.t.Dice(uint64(w.pattern))
	for w.t.ctx.Err() == nil {
		size := 1 + dice.IntN(8<<10)
		w.mu.Lock()
		if w.syncs%writerCycle == writerCycle-1 {
			size += 400 << 10
		}
		at, stopping := w.written, w.stopping
		if !stopping {
			w.written += int64(size)
		}
		w.mu.Unlock()
		if stopping {
			break
		}
		data, began := w.pattern.Bytes(at, size), time.Now()
		if _, err := f.Write(data); err != nil {
			return err
		}
		if err := f.Sync(); err != nil {
			return err
		}
		w.t.Called(began, size)
		w.mu.Lock()
		w.syncs, w.acknowledged, w.longest = w.syncs+1, w.written, max(w.longest, time.Since(began))
		w.mu.Unlock()
	}
	return nil
}

// Syncs counts the writes acknowledged so far, and gives the error that ended it.
func (w *Writer) Syncs() (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.syncs, w.err
}

// AwaitProgress waits for more writes, of both sizes. An error ends the run.
func (w *Writer) AwaitProgress() {
	before, _ := w.Syncs()
	w.t.Await("the writer of "+w.name+" to go on", func() bool {
		syncs, err := w.Syncs()
		if err != nil {
			w.t.Fatalf("the writer failed: %w", err)
		}
		return syncs > before+2*writerCycle
	})
}

// TakeStall returns the longest that a write and its fsync have taken since it was last called.
func (w *Writer) TakeStall() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	longest := w.longest
	w.longest = 0
	return longest
}

// Stop closes the file, and returns the error of any call.
func (w *Writer) Stop() error {
	w.mu.Lock()
	w.stopping = true
	w.mu.Unlock()
	w.wait()
	_, err := w.Syncs()
	return err
}

// Verify checks, after Stop and through any mount, that the file has every byte that
// was acknowledged, and none that was not written.
func (w *Writer) Verify(mount string) error {
	return w.pattern.verify(filepath.Join(mount, w.name), w.acknowledged, w.written)
}
