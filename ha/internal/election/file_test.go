package election_test

import (
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/steadfs/steadfs/ha/internal/election"
	"github.com/steadfs/steadfs/ha/internal/hatest"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/testkit/memdisk"
)

func openFile(t *testing.T, cfg *config.Config, fs disk.FS, name ids.Node) election.Election {
	t.Helper()
	e, err := election.OpenFile(cfg, fs, name)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(e.Close)
	return e
}

func onRealDisk(t *testing.T) *config.Config {
	cfg := hatest.Config(2)
	cfg.HA.LockDir, cfg.HA.SessionTimeout.Duration = filepath.Join(t.TempDir(), "election"), time.Minute
	return cfg
}

func TestFile(t *testing.T) {
	testContract(t, func(t *testing.T) func(ids.Node) election.Election {
		cfg := onRealDisk(t)
		return func(name ids.Node) election.Election { return openFile(t, cfg, disk.OS{}, name) }
	})
}

func TestFileIsCreatedOnce(t *testing.T) {
	cfg := onRealDisk(t)
	var racing sync.WaitGroup
	for range 8 {
		racing.Go(func() {
			if err := election.ProbeFile(cfg, disk.OS{}); err != nil {
				t.Error(err)
			}
		})
	}
	racing.Wait()
	names, _ := disk.OS{}.List(cfg.HA.LockDir)
	if diff := cmp.Diff([]string{election.LockName}, names); diff != "" {
		t.Fatal(diff)
	}
}

// freezing is a process's view of a disk, which is late by lag and stops with a file open.
type freezing struct {
	disk.FS
	lag    time.Duration
	frozen atomic.Bool
	thaw   chan struct{}
}

func (f *freezing) Open(path string) (disk.File, error) {
	time.Sleep(f.lag)
	file, err := f.FS.Open(path)
	if f.frozen.Load() {
		<-f.thaw
	}
	return file, err
}

// Candidates beat at the same instants, so a lag decides whether the observer
// sees the holder's last beat at once or at its own next one.
func TestFileLockLapsesOnlyWhenItsHolderFreezes(t *testing.T) {
	for name, c := range map[string]struct{ holderLag, observerLag, lapse time.Duration }{
		"the holder beats first":   {observerLag: time.Microsecond, lapse: 2 * time.Second},
		"the observer looks first": {holderLag: time.Microsecond, lapse: 2*time.Second + pace.Beat},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cfg, fs := hatest.Config(2), memdisk.New()
				holderFS := &freezing{FS: fs, lag: c.holderLag, thaw: make(chan struct{})}
				one, two := openFile(t, cfg, holderFS, "nn1"), openFile(t, cfg, &freezing{FS: fs, lag: c.observerLag}, "nn2")
				defer close(holderFS.thaw)
				swap(t, one, held)
				time.Sleep(10 * time.Second)

				stalled := time.Now().Add(time.Minute)
				fs.SetHook(func(string, string) error { time.Sleep(time.Until(stalled)); return nil })
				for time.Since(stalled) < 5*time.Second {
					if view := look(t, two); view.State != held {
						t.Fatalf("a stall of the store made it %+v", view.State)
					}
					time.Sleep(10 * time.Millisecond)
				}

				lastBeat := time.Now().Add(pace.Next(pace.Beat))
				time.Sleep(time.Until(lastBeat) + pace.Beat/2)
				holderFS.frozen.Store(true)
				awaitState(t, two, election.State{Number: 1, Breadcrumb: "nn1"})
				if took := time.Since(lastBeat).Truncate(time.Millisecond); took != c.lapse {
					t.Fatalf("the lock lapsed %s after the last beat, want %s", took, c.lapse)
				}
				taken := swap(t, two, election.State{Holder: "nn2", Number: 2, Breadcrumb: "nn1"})
				awaitState(t, one, taken.State)
			})
		})
	}
}

func TestBreadcrumbSurvivesAPowerCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg, fs := hatest.Config(2), memdisk.New()
		swap(t, openFile(t, cfg, fs, "nn1"), held)
		awaitState(t, openFile(t, cfg, fs.Crash(nil), "nn2"), election.State{Number: 1, Breadcrumb: "nn1"})
	})
}

func TestFileRefusesWhatIsNotItsOwn(t *testing.T) {
	const good = "v1,test,election=1,holder=,breadcrumb="
	for name, c := range map[string]struct {
		entries []string
		kind    errs.Kind
		cure    string
	}{
		"another cluster": {[]string{"v1,other,election=1,holder=,breadcrumb="}, errs.WrongCluster, "its own lock-dir"},
		"newer":           {[]string{"v2,anything"}, errs.TooNew, "upgrade"},
		"mangled":         {[]string{"v1,test,election=x"}, errs.Corrupt, "move it away"},
		"a stray file":    {[]string{"notes", good}, errs.Corrupt, "move it away"},
		"empty":           {[]string{}, errs.Corrupt, "move it away"},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := onRealDisk(t)
			lock := filepath.Join(cfg.HA.LockDir, election.LockName)
			if err := os.MkdirAll(lock, 0o700); err != nil {
				t.Fatal(err)
			}
			for _, entry := range c.entries {
				if err := os.WriteFile(filepath.Join(lock, entry), nil, 0o600); err != nil {
					t.Fatal(err)
				}
			}
			_, err := election.OpenFile(cfg, disk.OS{}, "nn1")
			wantError(t, err, c.kind, c.cure)
			names, _ := disk.OS{}.List(lock)
			if diff := cmp.Diff(c.entries, names); diff != "" {
				t.Fatal(diff)
			}
		})
	}
}
