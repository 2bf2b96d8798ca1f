// Package workload keeps a cluster busy from several mounts, records every call,
// and judges the record. Chaos runs it on real mounts, the simulation on clients.
//
// The faults stay within what the promises tolerate, so nothing acknowledged may
// be lost, and a call may fail only if its own mount was the victim. A call that
// failed may or may not have taken effect, and the checkers allow for both.
package workload

import (
	"context"
	"io"
	"math/rand/v2"
	"time"
)

// Run is the run that the workloads are part of.
type Run interface {
	Dice(stream uint64) *rand.Rand
	Elapsed() time.Duration
	Sleep(time.Duration)
	Go(func()) (wait func())
	// Called notes a call that has succeeded.
	Called(began time.Time, bytes int)
	Check(checker string, failure error)
	Expect(checker string, ok bool, format string, args ...any)
}

// Mount is a place from which calls are made.
type Mount struct {
	Name string
	// WriteBehind means that only a sync makes its calls durable.
	WriteBehind bool
	// Enter opens the directory to work in, for the mount's present life.
	Enter func() (Directory, error)
}

// Directory makes the system calls of the same names, on paths below itself.
type Directory interface {
	io.Closer
	// Sync is fsync of the directory.
	Sync() error
	Mkdir(path string) error
	Symlink(target, path string) error
	Readlink(path string) (string, error)
	Rename(from, to string, replace bool) error
	Unlink(path string) error
	Open(path string, flags int) (File, error)
	// List returns the names in a small directory, from one read of it.
	List(path string) ([]string, error)
	Stat(path string) (mode uint32, mtime time.Time, err error)
	Chmod(path string, mode uint32) error
	SetTimes(path string, to time.Time) error
	SetXattr(path, name string, value []byte) error
	// GetXattr returns nothing for an xattr that is absent.
	GetXattr(path, name string) ([]byte, error)
}

// File is an open file. Write is used only with O_APPEND.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.WriteCloser
	Truncate(size int64) error
	Flock(how int) error
}

// Options shapes the load.
type Options struct {
	// Pace is the mean pause between one worker's calls.
	Pace time.Duration
	// Shelf is how many files each mount keeps, and LargestFile their bound.
	Shelf, LargestFile int
	// Dir gets the picture of a history that is not linearizable.
	Dir string
}

// workload is one kind of use, by many workers at once.
type workload interface {
	// check runs once the faults have stopped, with a worker on a new mount.
	check(w *worker)
}

// Load is the workloads and their history.
type Load struct {
	*history
	workloads []workload
	stop      context.CancelFunc
	workers   []func()
}

// Start sets a worker of each workload going on each mount. No object has two workers on
// one mount, whose kernel may show the old state while its own change is under way.
func Start(t Run, mounts []*Mount, options Options) *Load {
	names, attributes, registers, appends, files := new(names), new(attributes), new(registers), new(appends), newFiles(mounts)
	builds := &builds{mounts: mounts}
	l := &Load{history: &history{t: t, options: options, mounts: mounts}, workloads: []workload{names, attributes, registers, appends, files, builds}}
	var working context.Context
	working, l.stop = context.WithCancel(context.Background())
	employ := func(mount *Mount, step func(*worker)) {
		w := &worker{history: l.history, mount: mount, dice: t.Dice(uint64(100 + len(l.workers)))}
		l.workers = append(l.workers, t.Go(func() { w.repeat(working, step) }))
	}
	for i, mount := range mounts {
		for _, step := range []func(*worker){attributes.step, registers.step, appends.step, files.step, builds.step} {
			employ(mount, step)
		}
		for series := range names.series {
			// The last mounts each watch one series. The first is never a victim.
			employ(mount, func(w *worker) { names.use(w, series, i == len(mounts)-1-series) })
		}
	}
	return l
}

// Stop waits for each worker's last call.
func (l *Load) Stop() {
	l.stop()
	for _, wait := range l.workers {
		wait()
	}
}

// Judge gives every checker's verdict, by the history and by what a new mount sees.
func (l *Load) Judge(fresh *Mount) {
	for _, load := range l.workloads {
		load.check(&worker{history: l.history, mount: fresh})
	}
	l.t.Check("no-errors", l.unexcused())
}
