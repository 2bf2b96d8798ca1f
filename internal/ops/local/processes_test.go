package local

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

func TestARecordTellsALivingProcessFromADeadOne(t *testing.T) {
	f := newFixture(t)
	f.launch(f.job("dn1"))
	if _, err := f.Enlist(Record{Name: "dn1"}); !errors.Is(err, errs.Busy) {
		t.Errorf("a second dn1 got %v", err)
	}
	_, err := f.HoldStopped(t.Context())
	f.refuses(err, "the cluster is running")

	f.signal("dn1", syscall.SIGKILL)
	all, err := f.Processes()
	if err != nil || len(all) != 1 || all[0].Pid != 0 || all[0].Role != config.RoleDataNode {
		t.Errorf("a killed process left %+v and %v", all, err)
	}
	f.launch(f.job("dn1"))
	f.signal("dn1", syscall.SIGTERM)
	if all, err := f.Processes(); err != nil || len(all) != 0 {
		t.Errorf("a process that ended on purpose left %+v and %v", all, err)
	}
}

func TestAnEmptyRecordIsReadAndANewerOneRefused(t *testing.T) {
	f := newFixture(t)
	path := filepath.Join(f.runDir(), "dn1")
	f.must(os.WriteFile(path, []byte(`{"version":2}`), 0o600))
	if _, err := f.Processes(); !errors.Is(err, errs.TooNew) {
		t.Errorf("a newer record gave %v", err)
	}
	f.must(os.WriteFile(path, nil, 0o600))
	if all, err := f.Processes(); err != nil || len(all) != 1 || all[0].Name != "dn1" {
		t.Errorf("an empty record gave %+v and %v", all, err)
	}
}

func TestDownStopsEachKindBeforeThoseThatItNeeds(t *testing.T) {
	f := newFixture(t)
	f.misbehave(losesWrites, f.mount.name)
	f.misbehave(ignoresTerm, "dn1")
	f.launch(f.allJobs()...)
	f.must(syscall.Kill(f.pid("nn1"), syscall.SIGSTOP))
	f.must(os.WriteFile(f.ConfigPath(), []byte("broken ="), 0o600))

	result, err := f.Down()
	f.must(err)
	f.refuses(result.Lost, "at the mount "+f.mountpoint+", a.txt was not committed")
	order, _ := os.ReadFile(filepath.Join(f.Dir, stopOrder))
	want := strings.Fields("mount zkfc zkfc namenode namenode journalnode journalnode journalnode")
	if diff := cmp.Diff(want, strings.Fields(string(order))); diff != "" {
		t.Errorf("the order of stopping:\n%s", diff)
	}
	if left, err := f.Processes(); result.Stopped != 9 || len(left) != 0 || err != nil {
		t.Errorf("it stopped %d, and left %+v and %v", result.Stopped, left, err)
	}
}

func TestAStartThatCannotServeSaysWhyAndStopsWhatItStarted(t *testing.T) {
	for name, c := range map[string]struct {
		created, wasRunning bool
		broken              []string
	}{
		"any node of a new cluster": {created: true, broken: []string{"dn1"}},
		"every NameNode":            {broken: []string{"nn1", "nn2"}},
		"a journal majority":        {wasRunning: true, broken: []string{"jn1", "jn2"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			if c.wasRunning {
				f.launch(f.job("jn3"))
			}
			earlier := f.pid("jn3")
			for _, name := range c.broken {
				f.misbehave(cannotStart, name)
			}
			gate, err := f.enterGate(t.Context())
			f.must(err)
			defer func() { _ = gate.Close() }()
			s := f.newStarter(gate, f.mountpoint, &UpResult{Config: f.cfg, Created: c.created, WasRunning: c.wasRunning})
			err = s.run(t.Context())
			for _, name := range c.broken {
				f.refuses(err, name+" cannot start: its disk is missing")
			}
			// A child that is slow to start keeps the gate until it holds its record.
			f.must(gate.Close())
			f.launch()
			f.must(s.undo())
			running, err := f.running()
			if delete(running, "jn3"); err != nil || len(running) != 0 || f.pid("jn3") != earlier {
				t.Errorf("it left %+v and %v, and jn3 has pid %d, not %d", running, err, f.pid("jn3"), earlier)
			}
		})
	}
}

// Up holds the gate until a NameNode serves, and a backup may have the only state.
func TestABackupStartsDuringAnUpButNotDuringADown(t *testing.T) {
	f := newFixture(t)
	f.reconfigure(UpOptions{Backups: new(1)})
	backup := f.cfg.Hosts()[0].Places[0].Node()
	impatient, cancel := context.WithCancel(t.Context())
	cancel()

	latch, err := f.closeLatch(t.Context())
	f.must(err)
	_, err = f.StartDaemon(impatient, backup)
	f.refuses(err, "cannot lock")
	f.must(latch.Close())

	gate, err := f.enterGate(t.Context())
	f.must(err)
	child, err := f.StartDaemon(impatient, backup)
	f.must(errors.Join(err, gate.Close()))
	// It is unlikely to hold its record yet, and must be found all the same.
	if result, err := f.Down(); err != nil || result.Stopped != 1 {
		child.Stop(0)
		t.Errorf("Down stopped %d, with %v", result.Stopped, err)
	}
}

// supervise runs the supervisor in the test's process. wait returns when it has ended.
func (f *fixture) supervise() (wait func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := f.Supervise(ctx, slog.New(slog.NewTextHandler(f.Output(), nil))); err != nil {
			f.Error(err)
		}
	})
	f.Cleanup(func() { cancel(); running.Wait() })
	return running.Wait
}

func TestTheSupervisorRestartsOnlyWhatIsWanted(t *testing.T) {
	f := newFixture(t)
	f.launch(f.allJobs()...)
	f.signal("jn1", syscall.SIGKILL)
	f.supervise()
	comesBack := func(name string) {
		t.Helper()
		f.await(name+" to come back", func() bool { return f.pid(name) != 0 })
	}
	comesBack("jn1")
	// The first of each is another's child, and the second the supervisor's own.
	for range 2 {
		f.signal("dn1", syscall.SIGKILL)
		f.signal(f.mount.name, syscall.SIGKILL)
		comesBack("dn1")
		comesBack(f.mount.name)
	}

	f.must(f.MarkRetired("nn2"))
	f.signal("nn2", syscall.SIGTERM)
	f.signal(f.mount.name, syscall.SIGTERM)
	// Two restarts in a row take longer than one of the others would.
	for range 2 {
		f.signal("dn1", syscall.SIGKILL)
		comesBack("dn1")
	}
	if f.pid("nn2") != 0 || f.pid(f.mount.name) != 0 {
		t.Error("a retired NameNode or an unmounted mount was restarted")
	}

	f.launch(f.job("nn2"))
	f.signal("nn2", syscall.SIGKILL)
	f.reconfigure(UpOptions{DataNodes: 2})
	comesBack("nn2")
	comesBack("dn2")
}

func TestTheSupervisorEndsWithItsRecord(t *testing.T) {
	f := newFixture(t)
	f.launch(f.allJobs()...)
	wait, record := f.supervise(), filepath.Join(f.runDir(), roleSupervisor)
	f.await("the supervisor to start", func() bool { return isOwn(record) })
	f.must(os.Remove(record))
	f.signal("dn1", syscall.SIGKILL)
	if wait(); f.pid("dn1") != 0 {
		t.Error("it restarted a process of a cluster that is no longer its own")
	}
}
