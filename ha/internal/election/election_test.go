package election_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/ha/internal/election"
	"github.com/steadfs/steadfs/ha/internal/hatest"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// await returns the first view that holds, waking only as the controller would.
func await(t *testing.T, e election.Election, holds func(election.View) bool) election.View {
	t.Helper()
	limit := time.After(30 * time.Second)
	for {
		view, err := e.Look(t.Context())
		if err == nil && holds(view) {
			return view
		}
		select {
		case <-e.Changed():
		case <-limit:
			t.Fatalf("gave up at %+v, %v", view.State, err)
		}
	}
}

func look(t *testing.T, e election.Election) election.View {
	t.Helper()
	return await(t, e, func(election.View) bool { return true })
}

func awaitState(t *testing.T, e election.Election, want election.State) election.View {
	t.Helper()
	return await(t, e, func(v election.View) bool { return v.State == want })
}

func swap(t *testing.T, e election.Election, to election.State) election.View {
	t.Helper()
	view, err := e.Swap(t.Context(), look(t, e), to)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(to, view.State); diff != "" {
		t.Fatal(diff)
	}
	return view
}

func wantError(t *testing.T, err error, kind errs.Kind, cure string) {
	t.Helper()
	if errs.KindOf(err) != kind || !strings.Contains(err.Error(), cure) {
		t.Fatalf("got %v, want %q with %q", err, kind, cure)
	}
}

var held = election.State{Holder: "nn1", Number: 1, Breadcrumb: "nn1"}

// testContract checks what the controller needs of any election.
func testContract(t *testing.T, fresh func(*testing.T) (join func(ids.Node) election.Election)) {
	t.Run("life cycle", func(t *testing.T) {
		join := fresh(t)
		one, two := join("nn1"), join("nn2")
		view := awaitState(t, one, election.State{})
		for _, to := range []election.State{
			{Holder: "nn1", Number: 1},
			held,
			{Number: 1, Breadcrumb: "nn1"},
			{Holder: "nn1", Number: 2, Breadcrumb: "nn1"},
			{Holder: "nn1", Number: 3, Breadcrumb: "nn1"},
			{Number: 3},
		} {
			var err error
			if view, err = one.Swap(t.Context(), view, to); err != nil {
				t.Fatal(err)
			}
			if mine := to.Holder != ""; view.Mine != mine || look(t, one).Mine != mine || awaitState(t, two, to).Mine {
				t.Fatalf("the wrong candidate owns %+v", to)
			}
		}
	})
	t.Run("a deposed holder changes nothing", func(t *testing.T) {
		join := fresh(t)
		one, two := join("nn1"), join("nn2")
		old := swap(t, one, held)
		awaitState(t, two, held)
		taken := swap(t, two, election.State{Holder: "nn2", Number: 2, Breadcrumb: "nn1"}).State
		for _, to := range []election.State{held, {Number: 1}} {
			if _, err := one.Swap(t.Context(), old, to); !errors.Is(err, errs.Busy) {
				t.Fatalf("swap to %+v: %v", to, err)
			}
		}
		if awaitState(t, one, taken).Mine || !awaitState(t, two, taken).Mine {
			t.Fatal("the lock has not moved")
		}
	})
	t.Run("a predecessor's lock is not mine until taken", func(t *testing.T) {
		join := fresh(t)
		swap(t, join("nn1"), held)
		successor := join("nn1")
		if awaitState(t, successor, held).Mine {
			t.Fatal("owned before it was taken")
		}
		swap(t, successor, election.State{Holder: "nn1", Number: 2, Breadcrumb: "nn1"})
		if !look(t, successor).Mine {
			t.Fatal("not owned after it was taken")
		}
	})
	t.Run("each number has one winner", func(t *testing.T) {
		join := fresh(t)
		var candidates []election.Election
		for i := range 4 {
			candidates = append(candidates, join(ids.Node(fmt.Sprint("nn", i))))
		}
		for number := range ids.Election(20) {
			var views []election.View
			for _, e := range candidates {
				views = append(views, await(t, e, func(v election.View) bool { return v.Number == number }))
			}
			var winners atomic.Int32
			var racing sync.WaitGroup
			for i, e := range candidates {
				racing.Go(func() {
					_, err := e.Swap(t.Context(), views[i], election.State{Holder: ids.Node(fmt.Sprint("nn", i)), Number: number + 1})
					if err == nil {
						winners.Add(1)
					} else if !errors.Is(err, errs.Busy) {
						t.Error(err)
					}
				})
			}
			if racing.Wait(); winners.Load() != 1 {
				t.Fatalf("election %d has %d winners", number+1, winners.Load())
			}
		}
	})
}

func TestMemory(t *testing.T) {
	testContract(t, func(*testing.T) func(ids.Node) election.Election { return new(hatest.Election).Join })
}
