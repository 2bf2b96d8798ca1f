package election

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

const (
	// beatsPerSession is how many beats a holder must miss to lose the lock.
	beatsPerSession = 8
	// listTries allows for listings that a rename cuts across.
	listTries = 5
)

// File is the election in a directory that every ZKFC sees:
//
//	ActiveStandbyElectorLock/v1,CLUSTER,election=N,holder=NODE,breadcrumb=NODE
//	NODE.beat
//
// The state is the name of one empty file, so a rename is a compare-and-swap
// and a process frozen at any point blocks nobody, as it would with flock.
// Each candidate keeps rewriting its beat, and notices changes then. The lock lapses when an observer has
// beaten for a whole session and the holder has not, so a stall of the store or
// of the observer deposes nobody, and clocks need not agree.
type File struct {
	signal
	lockDir
	name    ids.Node
	stop    context.CancelFunc
	running sync.WaitGroup

	taken  atomic.Uint64          // the number of this process's latest grant
	lapsed atomic.Pointer[string] // the entry whose holder has stopped beating
}

// OpenFile joins the file election as name.
func OpenFile(cfg *config.Config, fs disk.FS, name ids.Node) (*File, error) {
	f := &File{signal: newSignal(), lockDir: lockDir{fs, cfg.HA.LockDir, cfg.Cluster}, name: name}
	if _, _, err := f.read(); err != nil {
		return nil, err
	}
	if err := f.beat(); err != nil {
		return nil, f.unusable(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	f.stop = stop
	f.running.Go(func() { f.keepBeating(ctx, cfg.HA.SessionTimeout.Duration/beatsPerSession) })
	return f, nil
}

// ProbeFile checks that the file election can be joined.
func ProbeFile(cfg *config.Config, fs disk.FS) error {
	_, _, err := lockDir{fs, cfg.HA.LockDir, cfg.Cluster}.read()
	return err
}

// Close implements Election.
func (f *File) Close() {
	f.stop()
	f.running.Wait()
}

// Look implements Election.
func (f *File) Look(context.Context) (View, error) {
	entry, state, err := f.read()
	if err != nil {
		return View{}, err
	}
	if lapsed := f.lapsed.Load(); lapsed != nil && *lapsed == entry {
		state.Holder = ""
	}
	return f.view(entry, state), nil
}

func (f *File) view(entry string, s State) View {
	return View{State: s, Mine: s.Holder == f.name && uint64(s.Number) == f.taken.Load(), Stamp: entry}
}

// Swap implements Election.
func (f *File) Swap(_ context.Context, from View, to State) (View, error) {
	entry := f.encode(to)
	err := f.fs.Rename(filepath.Join(f.lock(), from.Stamp.(string)), filepath.Join(f.lock(), entry))
	if errors.Is(err, os.ErrNotExist) {
		return View{}, errChanged
	}
	if err != nil {
		return View{}, f.unusable(err)
	}
	if to.Holder == f.name {
		f.taken.Store(uint64(to.Number))
	}
	// The lock itself is ephemeral; what a promotion rests on is the breadcrumb.
	if to.Breadcrumb != from.Breadcrumb {
		if err := f.fs.SyncDir(f.lock()); err != nil {
			return View{}, f.unusable(err)
		}
	}
	return f.view(entry, to), nil
}

func (f *File) keepBeating(ctx context.Context, interval time.Duration) {
	var last, lastEntry string
	missed := 0
	every(ctx, interval, func() {
		beating := f.beat() == nil
		entry, state, err := f.read()
		if entry != lastEntry { // Look reports the error
			lastEntry = entry
			f.raise()
		}
		if !beating || err != nil {
			return
		}
		beat, _ := disk.ReadFile(f.fs, f.beatPath(state.Holder)) // an unreadable beat is a missed one
		if seen := entry + string(beat); seen != last {
			last, missed = seen, 0
			f.lapsed.Store(nil)
		} else if missed++; missed == beatsPerSession {
			f.lapsed.Store(&entry)
			f.raise()
		}
	})
}

func (f *File) beatPath(name ids.Node) string { return filepath.Join(f.dir, string(name)+".beat") }

// beat opens the file anew, as a shared store publishes a write on close.
func (f *File) beat() error {
	file, err := f.fs.Open(f.beatPath(f.name))
	if errors.Is(err, os.ErrNotExist) {
		file, err = f.fs.Create(f.beatPath(f.name))
	}
	if err != nil {
		return err
	}
	_, err = file.WriteAt([]byte(rand.Text()), 0)
	return errors.Join(err, file.Close())
}

func every(ctx context.Context, interval time.Duration, do func()) {
	for {
		select {
		case <-time.After(pace.Next(interval)):
			do()
		case <-ctx.Done():
			return
		}
	}
}

// lockDir reads and creates the state of a file election.
type lockDir struct {
	fs      disk.FS
	dir     string
	cluster ids.Cluster
}

func (d lockDir) lock() string { return filepath.Join(d.dir, LockName) }

func (d lockDir) unusable(err error) error {
	return fmt.Errorf("cannot use the election's directory (%w): check lock-dir in [ha]", err)
}

// read returns the one entry and what it says, creating it if need be.
func (d lockDir) read() (string, State, error) {
	for range listTries {
		names, err := d.fs.List(d.lock())
		if errors.Is(err, os.ErrNotExist) {
			err = d.create()
		}
		if err != nil {
			return "", State{}, d.unusable(err)
		}
		if len(names) == 1 {
			state, err := d.decode(names[0])
			return names[0], state, err
		}
	}
	return "", State{}, d.damaged()
}

func (d lockDir) damaged() error {
	return errs.Corrupt.Errorf("%s does not hold exactly one election state: move it away and it will be rebuilt", d.lock())
}

// create renames a whole directory into place, which only one candidate can do.
func (d lockDir) create() error {
	temp := filepath.Join(d.dir, "new-"+rand.Text())
	entry := filepath.Join(temp, d.encode(State{}))
	if err := disk.MakeDir(d.fs, temp); err != nil {
		return err
	}
	file, err := d.fs.Create(entry)
	if err == nil {
		err = errors.Join(file.Close(), d.fs.SyncDir(temp))
	}
	if err == nil {
		err = d.fs.Rename(temp, d.lock())
	}
	if err != nil {
		_, _ = d.fs.Remove(entry), d.fs.Remove(temp) // litter harms nothing
		if !errors.Is(err, os.ErrExist) {
			return err
		}
	}
	return d.fs.SyncDir(d.dir)
}

func (d lockDir) encode(s State) string {
	return fmt.Sprintf("v%d,%s,election=%d,holder=%s,breadcrumb=%s", format, d.cluster, s.Number, s.Holder, s.Breadcrumb)
}

// entryPattern leaves all but the version open to later formats.
var entryPattern = regexp.MustCompile(`^v(\d{1,4}),(?:([^,]+),election=(\d+),holder=([^,]*),breadcrumb=([^,]*)$)?`)

func (d lockDir) decode(entry string) (State, error) {
	m := entryPattern.FindStringSubmatch(entry)
	if m == nil {
		return State{}, d.damaged()
	}
	version, _ := strconv.Atoi(m[1]) // four digits at most
	number, err := strconv.ParseUint(m[3], 10, 64)
	if err != nil && version <= format {
		return State{}, d.damaged()
	}
	err = admit(d.lock(), version, ids.Cluster(m[2]), d.cluster, "give this cluster its own lock-dir in [ha]")
	return State{Holder: ids.Node(m[4]), Number: ids.Election(number), Breadcrumb: ids.Node(m[5])}, err
}
