package fuse_test

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"testing"
)

// Another mount's append, just before, gets a close's commit refused. The size must count both meanwhile.
func TestAStatCountsAnAppendThatIsBeingClosed(t *testing.T) {
	t.Parallel()
	const appends, length = 200, 200
	file := newFile(t, nil)
	size := func() int64 {
		info, err := os.Stat(file.a)
		if err != nil {
			t.Error(err)
			return 0
		}
		return info.Size()
	}
	var least atomic.Int64
	var over atomic.Bool
	var beside sync.WaitGroup
	defer beside.Wait()
	defer over.Store(true)
	beside.Go(func() {
		for !over.Load() {
			f, err := os.OpenFile(file.b, os.O_WRONLY|os.O_APPEND, 0)
			if err = errors.Join(err, second(f.WriteString("b")), f.Close()); err != nil {
				t.Error(err)
				return
			}
		}
	})
	beside.Go(func() {
		for !over.Load() {
			if want, got := least.Load(), size(); got < want {
				t.Errorf("the size is %d after an append to %d at least", got, want)
				return
			}
		}
	})
	for range appends {
		before := size()
		f, err := os.OpenFile(file.a, os.O_WRONLY|os.O_APPEND, 0)
		must(t, errors.Join(err, second(f.Write(make([]byte, length)))))
		least.Store(before + length)
		must(t, f.Close())
	}
}
