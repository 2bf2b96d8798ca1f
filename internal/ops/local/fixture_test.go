package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

// standInVariable makes the test binary stand in for steadfs.
const standInVariable = "STEADFS_TEST_STAND_IN"

// These files, in a cluster's directory and followed by a name, make its stand-in misbehave.
const (
	cannotStart = "cannot-start-"
	ignoresTerm = "ignores-term-"
	losesWrites = "loses-writes-"
)

// stopOrder is the file to which each stand-in adds its role when it is asked to stop.
const stopOrder = "stop-order"

func TestMain(m *testing.M) {
	if os.Getenv(standInVariable) != "" {
		if err := standIn(os.Args[1:]); err != nil {
			fmt.Fprintf(os.Stderr, "steadfs %s: %v\n", os.Args[1], err)
			syscall.Exit(1)
		}
		syscall.Exit(0) // os.Exit would linger under the race detector
	}
	goleak.VerifyTestMain(m)
}

// standIn is a daemon or a mount that only holds its record.
func standIn(args []string) error {
	c, _ := Of(args[len(args)-1])
	r := Record{Role: args[0], Name: args[2]}
	switch r.Role {
	case config.RoleZKFC:
		r.Name = "zkfc-" + r.Name
	case config.RoleMount:
		r.Name, r.Mountpoint, r.Supervised = mountpoint.Name(args[1]), []byte(args[1]), true
	}
	told := func(what string) bool { return exists(filepath.Join(c.Dir, what+r.Name)) }
	if told(cannotStart) {
		return errors.New("its disk is missing")
	}
	// The time limit ends it if its test has died.
	asked, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	if told(ignoresTerm) {
		signal.Ignore(syscall.SIGTERM)
	} else {
		asked, _ = signal.NotifyContext(asked, syscall.SIGTERM)
	}
	leave, err := c.Enlist(r)
	if err != nil {
		return err
	}
	defer leave()
	if <-asked.Done(); told(losesWrites) {
		LeaveWord(errors.New("a.txt was not committed"))
	}
	f, err := os.OpenFile(filepath.Join(c.Dir, stopOrder), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err == nil {
		_, err = fmt.Fprintln(f, r.Role)
	}
	return err
}

// fixture is a new cluster of one DataNode, whose processes are stand-ins.
type fixture struct {
	*testing.T
	Cluster
	cfg   *config.Config
	ports Ports
	// mount is the job of its mount, at mountpoint, where nothing is ever mounted.
	mount      job
	mountpoint string
}

func newFixture(t *testing.T) *fixture {
	t.Setenv(standInVariable, "1")
	f := &fixture{T: t, mountpoint: t.TempDir()}
	var err error
	f.Cluster, err = At(t.TempDir())
	f.must(err)
	f.mount = f.mountJob(f.mountpoint)
	t.Cleanup(f.ports.Close)
	f.reconfigure(UpOptions{DataNodes: 1})
	t.Cleanup(func() {
		if _, err := f.Down(); err != nil {
			t.Error(err)
		}
	})
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) refuses(err error, want string) {
	f.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		f.Errorf("got %v, not an error with %q", err, want)
	}
}

// reconfigure does what Up does before it starts anything.
func (f *fixture) reconfigure(o UpOptions) *UpResult {
	f.Helper()
	r := new(UpResult)
	f.must(f.configure(f.Context(), o, &f.ports, r))
	f.cfg = r.Config
	return r
}

func (f *fixture) misbehave(how, name string) {
	f.must(os.WriteFile(filepath.Join(f.Dir, how+name), nil, 0o600))
}

func (f *fixture) job(name string) job {
	nodes := f.cfg.Nodes()
	return f.daemonJob(nodes[slices.IndexFunc(nodes, func(n config.Node) bool { return string(n.Name) == name })])
}

func (f *fixture) allJobs() []job {
	jobs := []job{f.mount}
	for _, n := range f.cfg.Nodes() {
		jobs = append(jobs, f.daemonJob(n))
	}
	return jobs
}

// launch returns once each job holds its record or has failed, which the gate shows.
func (f *fixture) launch(jobs ...job) {
	gate, err := f.enterGate(f.Context())
	f.must(err)
	for _, j := range jobs {
		_, err := f.start(j, gate)
		f.must(err)
	}
	f.must(gate.Close())
	gate, err = f.enterGate(f.Context())
	f.must(err)
	f.must(gate.Close())
}

func (f *fixture) pid(name string) int {
	running, err := f.running()
	f.must(err)
	return running[name].Pid
}

// signal waits for the process to end.
func (f *fixture) signal(name string, sig syscall.Signal) {
	f.Helper()
	pid := f.pid(name)
	if pid == 0 {
		f.Fatalf("%s is not running", name)
	}
	f.must(syscall.Kill(pid, sig))
	f.await(name+" to end", func() bool { return f.pid(name) != pid })
}

func (f *fixture) await(what string, done func() bool) {
	f.Helper()
	ctx, cancel := context.WithTimeout(f.Context(), time.Minute)
	defer cancel()
	for !done() {
		if !pace.Sleep(ctx, 5*time.Millisecond) {
			f.Fatalf("gave up waiting for %s", what)
		}
	}
}
