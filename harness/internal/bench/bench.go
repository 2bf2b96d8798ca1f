// Package bench times common workloads on any directory, so that filesystems can
// be compared. It knows nothing of SteadFS.
//
// It works in a new subdirectory, which it removes. Whatever it writes it reads
// back: wrong bytes fail the workload, and give no figure.
package bench

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Options adjusts a run. The zero value runs everything at full size.
type Options struct {
	// Only names the workloads to report.
	Only []string
	// Scale multiplies sizes, counts and time limits.
	Scale float64
	// DropCaches empties the whole machine's page cache before reads. It needs root.
	DropCaches bool
}

// Result is one workload's figure, or its failure.
type Result struct {
	Name  string  `json:"name"`
	Value float64 `json:"value"`
	Unit  string  `json:"unit"`
	Error string  `json:"error,omitempty"`
}

type workload struct {
	name, unit string
	// uses is the earlier workload whose files it works on.
	uses string
	run  func(*run) (float64, error)
}

var workloads = []workload{
	{"seq-write", "MiB/s", "", (*run).seqWrite},
	{"seq-read", "MiB/s", "seq-write", (*run).seqRead},
	{"rand-read-4k", "reads/s", "seq-write", (*run).randRead},
	{"append-fsync-4k", "syncs/s", "", (*run).appendSync},
	{"overwrite-fsync-4k", "syncs/s", "", (*run).overwriteSync},
	{"create-4k", "files/s", "", func(r *run) (float64, error) { return r.create(1, 2000) }},
	{"create-4k-x8", "files/s", "", func(r *run) (float64, error) { return r.create(8, 500) }},
	{"stat-cold", "files/s", "create-4k", (*run).statAll},
	{"read-small", "files/s", "create-4k", (*run).readSmall},
	{"unlink", "files/s", "create-4k", (*run).unlink},
	{"untar", "files/s", "", (*run).untar},
	{"git", "s", "untar", (*run).git},
}

// Names lists the workloads in running order.
func Names() (names []string) {
	for _, w := range workloads {
		names = append(names, w.name)
	}
	return names
}

type run struct {
	Options
	ctx context.Context
	dir string
	// big is how many MiB the large file has.
	big       int
	smallDirs []string
	small     []smallFile
}

// Run passes each result to report as it comes. Its error is for a run that could
// not start or be cleared away.
func Run(ctx context.Context, dir string, o Options, report func(Result)) (err error) {
	wanted := func(w workload) bool { return len(o.Only) == 0 || slices.Contains(o.Only, w.name) }
	for _, name := range o.Only {
		if !slices.Contains(Names(), name) {
			return fmt.Errorf("there is no workload %q: use some of %s", name, strings.Join(Names(), ", "))
		}
	}
	if o.Scale == 0 {
		o.Scale = 1
	}
	if !(o.Scale > 0 && o.Scale <= 1000) {
		return fmt.Errorf("a scale of %v is out of range: use a number above 0 and up to 1000", o.Scale)
	}
	r := &run{Options: o, ctx: ctx}
	if r.dir, err = os.MkdirTemp(dir, "steadfs-bench-"); err != nil {
		return fmt.Errorf("%w: name a directory that you can write", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(r.dir)) }()
	failed := map[string]bool{}
	for _, w := range workloads {
		if !wanted(w) && !slices.ContainsFunc(workloads, func(later workload) bool { return later.uses == w.name && wanted(later) }) {
			continue
		}
		result, err := Result{Name: w.name, Unit: w.unit}, fmt.Errorf("it needs the files of %s", w.uses)
		if !failed[w.uses] {
			result.Value, err = w.run(r)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if failed[w.name] = err != nil; err != nil {
			result.Value, result.Error = 0, err.Error()
		}
		if wanted(w) || err != nil {
			report(result)
		}
	}
	return nil
}

func (r *run) path(name string) string { return filepath.Join(r.dir, name) }

func (r *run) scaled(n int) int { return max(int(float64(n)*r.Scale), 1) }

// steps counts from zero up to n, or until the scaled limit has passed.
func (r *run) steps(n int, limit time.Duration) iter.Seq[int] {
	return func(yield func(int) bool) {
		end := time.Now().Add(time.Duration(float64(limit) * r.Scale))
		for i := range n {
			if !yield(i) || time.Now().After(end) || r.ctx.Err() != nil {
				return
			}
		}
	}
}

// rate is how many steps a second it makes.
func (r *run) rate(n int, limit time.Duration, step func(i int) error) (float64, error) {
	began, done := time.Now(), 0.0
	for i := range r.steps(n, limit) {
		if err := step(i); err != nil {
			return 0, err
		}
		done++
	}
	return done / time.Since(began).Seconds(), nil
}

func (r *run) chill() error {
	if !r.DropCaches {
		return nil
	}
	unix.Sync()
	return os.WriteFile("/proc/sys/vm/drop_caches", []byte("3"), 0)
}
