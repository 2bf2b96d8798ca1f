package bench

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	page = 4 << 10
	mib  = 1 << 20
	// brief and long are the time limits of small calls and of streams.
	brief = 4 * time.Second
	long  = 30 * time.Second
)

// noise is incompressible, and costs nothing to hand out.
var noise = sync.OnceValue(func() []byte {
	b := make([]byte, 17*mib)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // it never fails
	return b
})

// content is up to a MiB that differs with the key.
func content(key, size int) []byte { return noise()[key*7919%(16*mib):][:size] }

// file is a raw descriptor: an os.File would add calls of its own to each open.
type file int

const creating = unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL

// with runs use on an open file, and closes it.
func with(path string, flags int, use func(file) error) error {
	fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0o644)
	if err == nil {
		err = errors.Join(use(file(fd)), unix.Close(fd))
	}
	if err != nil {
		return fmt.Errorf("%q: %w", path, err)
	}
	return nil
}

func (f file) put(data []byte, offset int) error {
	n, err := unix.Pwrite(int(f), data, int64(offset))
	if err == nil && n < len(data) {
		return f.put(data[n:], offset+n)
	}
	return err
}

// expect reads into buffer, which must come to hold want and no more.
func (f file) expect(buffer, want []byte, offset int) error {
	n, err := unix.Pread(int(f), buffer, int64(offset))
	if err == nil && !bytes.Equal(buffer[:n], want) {
		return fmt.Errorf("the bytes at offset %d are not those written", offset)
	}
	return err
}

func (r *run) seqWrite() (float64, error) {
	noise()
	began := time.Now()
	err := with(r.path("big"), creating, func(f file) error {
		for i := range r.steps(r.scaled(1024), long) {
			if err := f.put(content(i, mib), i*mib); err != nil {
				return err
			}
			r.big++
		}
		return unix.Fsync(int(f))
	})
	return float64(r.big) / time.Since(began).Seconds(), err
}

// timed opens a file with cold caches, and measures the rate of steps on it.
func (r *run) timed(name string, flags, n int, limit time.Duration, step func(f file, i int) error) (rate float64, err error) {
	if err := r.chill(); err != nil {
		return 0, err
	}
	err = with(r.path(name), flags, func(f file) (err error) {
		rate, err = r.rate(n, limit, func(i int) error { return step(f, i) })
		return err
	})
	return rate, err
}

func (r *run) seqRead() (float64, error) {
	buffer := make([]byte, mib)
	return r.timed("big", unix.O_RDONLY, r.big, long, func(f file, i int) error { return f.expect(buffer, content(i, mib), i*mib) })
}

func (r *run) randRead() (float64, error) {
	// So few of the pages are read that read-ahead seldom finds one.
	buffer, order := make([]byte, page), rand.New(rand.NewPCG(1, 0)).Perm(r.big*mib/page)
	return r.timed("big", unix.O_RDONLY, len(order)/32, brief, func(f file, i int) error {
		offset := order[i] * page
		return f.expect(buffer, content(offset/mib, mib)[offset%mib:][:page], offset)
	})
}

// syncEach writes and syncs a page at a time, where place says, in a file that
// starts as want.
func (r *run) syncEach(name string, flags int, want []byte, place func(i int) int) (float64, error) {
	if err := with(r.path(name), creating, func(f file) error { return errors.Join(f.put(want, 0), unix.Fsync(int(f))) }); err != nil {
		return 0, err
	}
	rate, err := r.timed(name, flags, r.scaled(5000), brief, func(f file, i int) error {
		data, offset := content(i+1, page), place(i)
		want = slices.Replace(want, offset, min(offset+page, len(want)), data...)
		return errors.Join(f.put(data, offset), unix.Fsync(int(f)))
	})
	if err = errors.Join(err, r.chill()); err != nil {
		return 0, err
	}
	return rate, with(r.path(name), unix.O_RDONLY, func(f file) error { return f.expect(make([]byte, len(want)+1), want, 0) })
}

func (r *run) appendSync() (float64, error) {
	return r.syncEach("append", unix.O_WRONLY|unix.O_APPEND, nil, func(i int) int { return i * page })
}

func (r *run) overwriteSync() (float64, error) {
	dice, want := rand.New(rand.NewPCG(2, 0)), bytes.Repeat(content(0, mib), r.scaled(64))
	return r.syncEach("overwrite", os.O_RDWR, want, func(int) int { return dice.IntN(len(want)/page) * page })
}
