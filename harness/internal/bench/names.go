package bench

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

type smallFile struct {
	path string
	key  int
}

// create has each of some workers fill a directory of its own.
func (r *run) create(workers, each int) (float64, error) {
	noise()
	first := len(r.smallDirs)
	for range workers {
		r.smallDirs = append(r.smallDirs, r.path(fmt.Sprint("small-", len(r.smallDirs))))
		if err := os.Mkdir(r.smallDirs[len(r.smallDirs)-1], 0o755); err != nil {
			return 0, err
		}
	}
	made, failures := make([][]smallFile, workers), make([]error, workers)
	var working sync.WaitGroup
	began := time.Now()
	for w := range workers {
		working.Go(func() {
			_, failures[w] = r.rate(r.scaled(each), brief, func(i int) error {
				s := smallFile{fmt.Sprintf("%s/%d", r.smallDirs[first+w], i), (first+w)<<24 + i}
				made[w] = append(made[w], s)
				return with(s.path, creating, func(f file) error { return f.put(content(s.key, page), 0) })
			})
		})
	}
	working.Wait()
	took, all := time.Since(began), slices.Concat(made...)
	r.small = append(r.small, all...)
	return float64(len(all)) / took.Seconds(), errors.Join(failures...)
}

// list checks that the small directories hold so many files, of a page each.
func (r *run) list(want int) error {
	found := 0
	for _, dir := range r.smallDirs {
		entries, err := os.ReadDir(dir)
		if err != nil {
			return err
		}
		for _, e := range entries {
			if info, err := e.Info(); err != nil {
				return err
			} else if info.Size() == page {
				found++
			}
		}
	}
	if found != want {
		return fmt.Errorf("the directories list %d files of the right size, not %d", found, want)
	}
	return nil
}

func (r *run) statAll() (float64, error) {
	if err := r.chill(); err != nil {
		return 0, err
	}
	began := time.Now()
	err := r.list(len(r.small))
	return float64(len(r.small)) / time.Since(began).Seconds(), err
}

func (r *run) readSmall() (float64, error) {
	if err := r.chill(); err != nil {
		return 0, err
	}
	buffer := make([]byte, 2*page)
	return r.rate(len(r.small), brief, func(i int) error {
		return with(r.small[i].path, unix.O_RDONLY, func(f file) error { return f.expect(buffer, content(r.small[i].key, page), 0) })
	})
}

func (r *run) unlink() (float64, error) {
	left := len(r.small)
	rate, err := r.rate(left, brief, func(i int) error {
		left--
		return unix.Unlink(r.small[i].path)
	})
	return rate, errors.Join(err, r.list(left))
}
