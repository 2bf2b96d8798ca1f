package bench

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestWorkloadsGiveFiguresAndLeaveNothing(t *testing.T) {
	for _, only := range [][]string{nil, {"rand-read-4k", "unlink"}} {
		dir, want := t.TempDir(), only
		if only == nil {
			want = Names()
		}
		var got []string
		err := Run(t.Context(), dir, Options{Only: only, Scale: 0.005}, func(r Result) {
			if got = append(got, r.Name); r.Error != "" || r.Value <= 0 {
				t.Errorf("%+v", r)
			}
		})
		if left, _ := os.ReadDir(dir); err != nil || len(left) > 0 || !cmp.Equal(want, got) {
			t.Errorf("ran %v, left %v and gave %v", got, left, err)
		}
	}
}

func TestWrongBytesFailAWorkload(t *testing.T) {
	dir := t.TempDir()
	var failure string
	err := Run(t.Context(), dir, Options{Only: []string{"seq-write", "seq-read"}, Scale: 0.001}, func(r Result) {
		entries, _ := os.ReadDir(dir)
		if err := os.WriteFile(dir+"/"+entries[0].Name()+"/big", make([]byte, mib), 0); err != nil {
			t.Error(err)
		}
		failure = r.Error
	})
	if err != nil || !strings.Contains(failure, "not those written") {
		t.Errorf("seq-read gave %q, and the run %v", failure, err)
	}
}

func TestBadOptionsAreRefused(t *testing.T) {
	for _, o := range []Options{{Only: []string{"typo"}}, {Scale: -1}} {
		if err := Run(t.Context(), t.TempDir(), o, nil); err == nil {
			t.Errorf("%+v was accepted", o)
		}
	}
}
