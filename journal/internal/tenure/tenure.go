// Package tenure lets NameNodes take turns at one journal directory. It needs no
// lock, so a holder that is frozen or cut off blocks nobody.
//
//	v1,CLUSTER,tenure=N/log   the log, as the Nth holder has it
//
// A NameNode makes the next number's directory, which only one can do, and then
// forks the newest log into it.
//
//  1. A holder writes only under its own directory, so a write that it makes on
//     waking reaches no later holder's log.
//  2. It acknowledges nothing until, having synced it, it has seen that its number
//     is still the highest. So a successor's fork has all that was acknowledged.
//  3. A log appears whole, by a rename. Those before it go only after that.
//  4. The highest number is never removed.
package tenure

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/journal/internal/store"
)

const (
	format    = 1
	logName   = "log"
	draftName = "draft"
)

// namePattern leaves all but the version open to later formats.
var namePattern = regexp.MustCompile(`^v(\d{1,4}),(?:([^,]+),tenure=(\d{1,18})$)?`)

// Dir is a journal directory.
type Dir struct {
	FS      disk.FS
	Path    string
	Cluster ids.Cluster
}

func (d Dir) path(number uint64) string {
	return filepath.Join(d.Path, fmt.Sprintf("v%d,%s,tenure=%d", format, d.Cluster, number))
}

// list returns the numbers in order.
func (d Dir) list() (numbers []uint64, err error) {
	names, err := d.FS.List(d.Path)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	for _, name := range names {
		m := namePattern.FindStringSubmatch(name)
		if m == nil {
			continue
		}
		version, _ := strconv.Atoi(m[1])             // four digits at most
		number, _ := strconv.ParseUint(m[3], 10, 64) // eighteen at most
		switch {
		case version > format:
			return nil, errs.TooNew.Errorf("%s has format %d and this steadfs reads up to %d: upgrade it", d.Path, version, format)
		case m[2] != string(d.Cluster):
			return nil, errs.WrongCluster.Errorf("%s belongs to cluster %q, not %q: give this cluster its own journal-dir in [ha]", d.Path, m[2], d.Cluster)
		}
		numbers = append(numbers, number)
	}
	slices.Sort(numbers)
	return numbers, nil
}

// Used reports whether a log has been started in the directory.
func (d Dir) Used() (bool, error) {
	var seen []uint64
	for { // in order, and again, as a new holder may be moving the log
		numbers, err := d.list()
		if err != nil || slices.Equal(numbers, seen) {
			return false, err
		}
		for _, number := range numbers {
			if started, err := store.Started(d.FS, Tenure{d, number}.Log()); started || err != nil {
				return started, err
			}
		}
		seen = numbers
	}
}

// Tenure is one NameNode's turn.
type Tenure struct {
	dir    Dir
	number uint64
}

// Take ends every earlier tenure. If a rival wins, the error is errs.Fenced.
func (d Dir) Take() (Tenure, error) {
	numbers, err := d.list()
	if err != nil {
		return Tenure{}, err
	}
	t := Tenure{d, slices.Max(append(numbers, 0)) + 1}
	if err := disk.MakeDir(d.FS, d.Path); err != nil {
		return t, err
	}
	if err := d.FS.Mkdir(d.path(t.number)); errors.Is(err, os.ErrExist) {
		return t, t.over()
	} else if err != nil {
		return t, err
	}
	// Listed again, as this process may have stalled since.
	earlier, err := t.earlier()
	if err == nil {
		err = t.inherit(earlier)
	}
	if lost := t.Check(); lost != nil {
		err = lost
	}
	for _, number := range earlier { // what stays is left to the next holder
		if err == nil {
			_ = disk.RemoveAll(d.FS, d.path(number))
		} else {
			_ = d.FS.Remove(d.path(number)) // only if empty, as a failed attempt leaves it
		}
	}
	return t, err
}

func (t Tenure) inherit(earlier []uint64) error {
	fs, own := t.dir.FS, t.dir.path(t.number)
	draft := filepath.Join(own, draftName)
	err := errors.Join(fs.SyncDir(t.dir.Path), fs.Mkdir(draft))
	if err == nil {
		err = t.fork(earlier, draft)
	}
	if err == nil {
		err = fs.Rename(draft, t.Log())
	}
	if err != nil {
		_ = disk.RemoveAll(fs, draft) // litter harms nothing
		return err
	}
	return fs.SyncDir(own)
}

func (t Tenure) fork(earlier []uint64, draft string) error {
	for _, number := range slices.Backward(earlier) {
		names, err := t.dir.FS.List(t.dir.path(number))
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
		if slices.Contains(names, logName) {
			return store.Fork(t.dir.FS, Tenure{t.dir, number}.Log(), draft)
		}
	}
	return nil
}

// Log is the directory of the tenure's log.
func (t Tenure) Log() string { return filepath.Join(t.dir.path(t.number), logName) }

// Check fails with errs.Fenced once the tenure is over.
func (t Tenure) Check() error {
	_, err := t.earlier()
	return err
}

func (t Tenure) earlier() ([]uint64, error) {
	numbers, err := t.dir.list()
	if err != nil {
		return nil, err
	}
	if len(numbers) == 0 || numbers[len(numbers)-1] != t.number {
		return nil, t.over()
	}
	return numbers[:len(numbers)-1], nil
}

func (t Tenure) over() error {
	return errs.Fenced.Errorf("the journal in %s is no longer this NameNode's: tenure %d is over", t.dir.Path, t.number)
}
