package readahead

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steadfs/steadfs/client/internal/pages"
)

const size, readSize = 12*chunkSize + 1000, 128 << 10

// source is a file with two versions.
type source struct {
	stamp   atomic.Uint64
	fetches atomic.Int64
	broken  bool
}

var content = func() []byte {
	p := make([]byte, size+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p)
	return p
}()

func (s *source) bytes() []byte { return content[s.stamp.Load()%2:][:size] }

func (s *source) fetch(ctx context.Context, p []byte, offset int64) (int, error) {
	s.fetches.Add(1)
	n := copy(p, s.bytes()[offset:])
	select {
	case <-time.After(time.Millisecond):
	case <-ctx.Done():
	}
	if s.broken || ctx.Err() != nil {
		clear(p)
		return n, errors.New("failed")
	}
	return n, nil
}

// withWindow gives story a read that reports a hit, and checks its bytes.
func withWindow(t *testing.T, s *source, budget *pages.Budget, story func(t *testing.T, read func(offset int64) bool)) {
	synctest.Test(t, func(t *testing.T) {
		w := New(t.Context(), budget, s.fetch)
		story(t, func(offset int64) bool {
			length := min(readSize, size-offset)
			loan, hit := w.Lend(t.Context(), offset, length, size, s.stamp.Load())
			defer loan.Return()
			if hit && !bytes.Equal(s.bytes()[offset:][:length], bytes.Join(loan.Parts, nil)) {
				t.Errorf("wrong bytes at %d", offset)
			}
			return hit
		})
		if w.Close(); budget.Used() != 0 {
			t.Errorf("%d bytes were not given back", budget.Used())
		}
	})
}

func TestAStreamIsFetchedOnceAndFreedWhenIdle(t *testing.T) {
	s, budget := new(source), pages.NewBudget(1<<30)
	withWindow(t, s, budget, func(t *testing.T, read func(int64) bool) {
		for at := int64(0); at < size; at += readSize {
			if hit := read(at); hit != (at >= chunkSize) {
				t.Errorf("at %d, hit is %t", at, hit)
			}
		}
		time.Sleep(idleAfter + time.Second)
		if s.fetches.Load() != size/chunkSize || budget.Used() != 0 {
			t.Errorf("%d fetches were made, and %d bytes are still held", s.fetches.Load(), budget.Used())
		}
	})
}

func TestAFailedFetchIsAMiss(t *testing.T) {
	withWindow(t, &source{broken: true}, pages.NewBudget(1<<30), func(t *testing.T, read func(int64) bool) {
		for at := int64(0); at < size; at += readSize {
			if read(at) {
				t.Errorf("a hit at %d", at)
			}
		}
	})
}

func TestNeverOldBytesNorMoreThanTheBudget(t *testing.T) {
	const limit = 5 * chunkSize
	s, budget := new(source), pages.NewBudget(limit)
	withWindow(t, s, budget, func(t *testing.T, read func(int64) bool) {
		dice, hits := rand.New(rand.NewPCG(1, 0)), 0
		for step, at := 0, int64(0); step < 600; step, at = step+1, (at+readSize)%size {
			switch dice.IntN(40) {
			case 0:
				at = dice.Int64N(size)
			case 1:
				synctest.Wait()
				s.stamp.Add(1)
			}
			if read(at) {
				hits++
			}
			if budget.Used() > limit {
				t.Fatalf("%d bytes are held", budget.Used())
			}
		}
		if hits < 100 {
			t.Errorf("only %d hits, which proves little", hits)
		}
	})
}
