package workload

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/harness/internal/rig"
)

// files writes, patches, truncates and deletes files of many sizes, and reads them back
// through other mounts.
type files struct {
	rota
	mounts []*Mount
	// shelves has one for each mount, used only by that mount's worker.
	shelves map[*Mount]*shelf
}

// shelf is what has been acknowledged of one worker's files.
type shelf struct {
	kept    []*file
	deleted []string
}

type file struct {
	name string
	// writes are in order. One of no bytes is a truncation.
	writes []write
}

type write struct {
	pattern        rig.Pattern
	offset, length int
}

// filePause keeps these long calls from crowding out the others.
const filePause = 20 * time.Millisecond

func newFiles(mounts []*Mount) *files {
	f := &files{mounts: mounts, shelves: map[*Mount]*shelf{}}
	for _, m := range mounts {
		f.shelves[m] = new(shelf)
	}
	return f
}

func (w write) bytes() []byte { return w.pattern.Bytes(int64(w.offset), w.length) }

func (f *file) content() []byte {
	var content []byte
	for _, w := range f.writes {
		end := w.offset + w.length
		if w.length == 0 && end < len(content) {
			content = content[:end]
		}
		content = append(content, make([]byte, max(end-len(content), 0))...)
		copy(content[w.offset:], w.bytes())
	}
	return content
}

func (fs *files) step(w *worker) {
	defer w.t.Sleep(filePause)
	s := fs.shelves[w.mount]
	value, _ := fs.next("")
	if len(s.kept) < w.options.Shelf {
		// Of every magnitude, so as to be inline, replicated and erasure coded.
		size := 1 + w.dice.IntN(max(w.options.LargestFile>>w.dice.IntN(9), 1))
		s.write(w, &file{name: fmt.Sprint("file-", value)}, write{rig.Pattern(value), 0, size})
		return
	}
	i := w.dice.IntN(len(s.kept))
	f := s.kept[i]
	if w.dice.IntN(2) == 0 {
		f.verify(&worker{history: w.history, mount: fs.mounts[w.dice.IntN(len(fs.mounts))]})
		return
	}
	// If the change fails, the file's state is unknown and it is never used again.
	s.kept = append(s.kept[:i], s.kept[i+1:]...)
	if size := f.writes[0].length; w.dice.IntN(2) == 0 {
		offset := w.dice.IntN(size)
		length := min(w.dice.IntN(4), 1) * (1 + w.dice.IntN(min(size-offset, 300<<10)))
		s.write(w, f, write{rig.Pattern(value), offset, length})
	} else if c := (&call{Op: "delete-file", Object: f.name}); w.do(c, func(d Directory) error {
		c.Void = false
		return d.Unlink(f.name)
	}) {
		s.deleted = append(s.deleted, f.name)
	}
}

const opWriteFile, opReadFile = "write-file", "read-file"

func (s *shelf) write(w *worker, f *file, change write) {
	flags := unix.O_WRONLY
	if len(f.writes) == 0 {
		flags |= unix.O_CREAT | unix.O_EXCL
	}
	c := &call{Op: opWriteFile, Object: f.name, Value: int64(change.pattern), Bytes: change.length}
	data := change.bytes()
	if w.do(c, func(d Directory) error {
		c.Void = false
		out, err := d.Open(f.name, flags)
		if err != nil {
			return err
		}
		if len(data) == 0 {
			err = out.Truncate(int64(change.offset))
		} else {
			_, err = out.WriteAt(data, int64(change.offset))
		}
		return errors.Join(err, out.Close())
	}) {
		f.writes, s.kept = append(f.writes, change), append(s.kept, f)
	}
}

// verify reports whether it could read the file.
func (f *file) verify(w *worker) bool {
	want := f.content()
	c := &call{Op: opReadFile, Object: f.name, Bytes: len(want)}
	return w.do(c, func(d Directory) error {
		in, err := d.Open(f.name, unix.O_RDONLY)
		if err != nil {
			w.t.Expect("durability", !errors.Is(err, os.ErrNotExist), "%s was acknowledged, and %s does not find it", f.name, w.mount.Name)
			return err
		}
		got, err := readAll(in)
		if c.Void = false; err == nil {
			w.t.Expect("right-bytes", bytes.Equal(got, want), "%s reads %s as %d bytes that differ from the %d of its writes %v", w.mount.Name, f.name, len(got), len(want), f.writes)
		}
		return errors.Join(err, in.Close())
	})
}

func readAll(f File) ([]byte, error) {
	var content []byte
	for {
		content = slices.Grow(content, max(len(content), 32<<10))
		n, err := f.ReadAt(content[len(content):cap(content)], int64(len(content)))
		if content = content[:len(content)+n]; errors.Is(err, io.EOF) {
			return content, nil
		} else if err != nil {
			return nil, err
		}
	}
}

// read returns a file's bytes, off the record.
func (w *worker) read(name string) ([]byte, error) {
	d, err := w.mount.Enter()
	if err != nil {
		return nil, err
	}
	f, err := d.Open(name, unix.O_RDONLY)
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	content, err := readAll(f)
	return content, errors.Join(err, f.Close(), d.Close())
}

func (fs *files) check(w *worker) {
	kept := 0
	for _, s := range fs.shelves {
		for _, f := range s.kept {
			kept++
			w.t.Expect("durability", f.verify(w), "%s was acknowledged, and cannot be read", f.name)
		}
		for _, name := range s.deleted {
			_, err := w.read(name)
			w.t.Expect("durability", errors.Is(err, os.ErrNotExist), "%s was deleted, and reading it gives %v", name, err)
		}
	}
	w.t.Expect("durability", kept > 0, "inconclusive: no file was acknowledged")
}
