package workload

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/harness/internal/rig"
)

// builds fills directories that no other mount is using, in bursts, as a build or an unpacking
// does. Another mount must see all of a burst at once, and a crash may leave only a prefix of it.
type builds struct {
	rota
	mounts []*Mount

	mu   sync.Mutex
	done []*build
}

const (
	opBuild   = "build"
	opInspect = "inspect"

	buildSteps = 12
	// buildPause is in paces. Builds are kept few, as each is checked at the end.
	buildPause = 20
	// silence is less than the time in which a mount can lose a directory.
	silence = time.Second
)

// tree describes each name in a directory. It is nil if there is no directory.
type tree map[string]string

type build struct {
	dir string
	// states has the tree before the first step, and after each that has been tried.
	states []tree
	// durable is the earliest of them that may remain.
	durable int
}

func describe(content []byte) string {
	return fmt.Sprintf("%d bytes with CRC %08x", len(content), crc32.ChecksumIEEE(content))
}

// try records a step's outcome before the step is made.
func (b *build) try(edit func(tree)) {
	next := tree{}
	maps.Copy(next, b.states[len(b.states)-1])
	edit(next)
	b.states = append(b.states, next)
}

// fits fails unless a tree is one of the states from a step on.
func (b *build) fits(got tree, from int) error {
	if slices.ContainsFunc(b.states[from:], func(t tree) bool { return (t == nil) == (got == nil) && maps.Equal(t, got) }) {
		return nil
	}
	return fmt.Errorf("%s holds %v, which is none of %v", b.dir, got, b.states[from:])
}

func (b *build) make(d Directory, dice *rand.Rand, step int, largest int) error {
	names := slices.Sorted(maps.Keys(b.states[len(b.states)-1]))
	name, roll := fmt.Sprint(step), dice.IntN(6)
	switch {
	case roll == 0:
		b.try(func(t tree) { t[name] = "link to " + name })
		return d.Symlink(name, b.dir+"/"+name)
	case roll == 1 && len(names) > 0:
		from, to := names[dice.IntN(len(names))], append(names, name)[dice.IntN(len(names)+1)]
		b.try(func(t tree) {
			moved := t[from]
			delete(t, from)
			t[to] = moved
		})
		return d.Rename(b.dir+"/"+from, b.dir+"/"+to, true)
	case roll == 2 && len(names) > 0:
		name = names[dice.IntN(len(names))]
		b.try(func(t tree) { delete(t, name) })
		return d.Unlink(b.dir + "/" + name)
	}
	b.try(func(t tree) { t[name] = describe(nil) })
	f, err := d.Open(b.dir+"/"+name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
	if err != nil {
		return err
	}
	content := rig.Pattern(dice.Int64()).Bytes(0, 1+dice.IntN(min(largest, 64<<10)>>dice.IntN(6)))
	b.try(func(t tree) { t[name] = describe(content) })
	_, err = f.WriteAt(content, 0)
	return errors.Join(err, f.Close())
}

func (bs *builds) step(w *worker) {
	defer w.t.Sleep(buildPause * w.options.Pace)
	value, _ := bs.next("")
	b := &build{dir: fmt.Sprint("build-", value), states: []tree{nil, {}}}
	var d Directory
	var longest time.Duration
	whole, ok := &call{Mount: w.mount.Name, Start: w.t.Elapsed()}, true
	for step, last := 0, whole.Start; step <= buildSteps && ok; step++ {
		// One directory is kept throughout, so that no step is made by the mount's next life.
		ok = w.do(&call{Op: opBuild, Object: b.dir, Name: step}, func(Directory) (err error) {
			if step > 0 {
				err = b.make(d, w.dice, step, w.options.LargestFile)
			} else if d, err = w.mount.Enter(); err != nil {
				d = nil
			} else {
				err = d.Mkdir(b.dir)
			}
			synced := !w.mount.WriteBehind
			if err == nil && w.dice.IntN(buildSteps) == 0 {
				err, synced = d.Sync(), true
			}
			if err == nil && synced {
				b.durable = len(b.states) - 1
			}
			return err
		})
		longest, last = max(longest, w.t.Elapsed()-last), w.t.Elapsed()
	}
	if d != nil {
		_ = d.Close() // it holds nothing
	}
	if ok && w.dice.IntN(2) == 0 {
		got, read := b.inspect(&worker{history: w.history, mount: bs.mounts[w.dice.IntN(len(bs.mounts))]})
		if whole.End = w.t.Elapsed(); read && !w.excused(whole) {
			w.t.Check("seen-at-once", b.fits(got, len(b.states)-1))
		}
	}
	// A mount that lost changes and lived on has told its syncs so, and has made the later steps.
	if whole.End = w.t.Elapsed(); !w.mount.WriteBehind || longest < silence || !w.excused(whole) {
		bs.mu.Lock()
		defer bs.mu.Unlock()
		bs.done = append(bs.done, b)
	}
}

func (b *build) inspect(w *worker) (got tree, read bool) {
	read = w.do(&call{Op: opInspect, Object: b.dir}, func(d Directory) error {
		names, err := d.List(b.dir)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		got = tree{}
		for _, name := range names {
			if name != "." && name != ".." && err == nil {
				got[name], err = describeEntry(d, b.dir+"/"+name)
			}
		}
		return err
	})
	return got, read
}

func describeEntry(d Directory, path string) (string, error) {
	mode, _, err := d.Stat(path)
	if err != nil {
		return "", err
	}
	if mode&unix.S_IFMT == unix.S_IFLNK {
		target, err := d.Readlink(path)
		return "link to " + target, err
	}
	f, err := d.Open(path, unix.O_RDONLY)
	if err != nil {
		return "", err
	}
	content, err := readAll(f)
	return describe(content), errors.Join(err, f.Close())
}

func (bs *builds) check(w *worker) {
	for _, b := range bs.done {
		got, read := b.inspect(w)
		if w.t.Expect("prefix", read, "%s cannot be read", b.dir); read {
			w.t.Check("prefix", b.fits(got, b.durable))
		}
	}
	w.t.Expect("prefix", len(bs.done) > 0, "inconclusive: nothing was built")
}
