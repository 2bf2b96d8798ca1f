package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/pprof"
	"time"

	"github.com/steadfs/steadfs/harness/internal/diskfault"
	"github.com/steadfs/steadfs/harness/internal/launch"
	"github.com/steadfs/steadfs/harness/internal/report"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/testkit/zkserver"
)

// Need is something that not every machine has. All runs need FUSE.
type Need string

// What a scenario may need.
const (
	// Root is for Options.Disks, and for acting as other users.
	Root Need = "root"
	// ZooKeeper makes the run elect through ZooKeeper.
	ZooKeeper Need = "ZooKeeper"
	// Go is the toolchain, whose sources make a realistic tree to copy.
	Go Need = "Go"
	// SSH is OpenSSH's server, at SSHD.
	SSH Need = "sshd"
	// ACLs is setfacl and setfattr.
	ACLs Need = "ACL tools"
)

// Program needs a program on $PATH, from the Debian package of the same name.
func Program(name string) Need { return Need(name) }

func lackingProgram(name, debianPackage string) error {
	if _, err := exec.LookPath(name); err != nil {
		return fmt.Errorf("%s is not installed: run 'sudo apt-get install %s'", name, debianPackage)
	}
	return nil
}

// SSHD is OpenSSH's server, which must be run by its whole path.
const SSHD = "/usr/sbin/sshd"

// Lacking says why n cannot be met here, if it cannot.
func (n Need) Lacking() error {
	switch n {
	case Root:
		return diskfault.Available()
	case ZooKeeper:
		return zkserver.Installed()
	case SSH:
		if _, err := os.Stat(SSHD); err != nil {
			return errors.New("sshd is not installed: run 'sudo apt-get install openssh-server'")
		}
	case Go:
		if _, err := exec.LookPath("go"); err != nil {
			return errors.New("it needs the Go toolchain: put go on $PATH")
		}
	case ACLs:
		return cmp.Or(lackingProgram("setfacl", "acl"), lackingProgram("setfattr", "attr"))
	default:
		return lackingProgram(string(n), string(n))
	}
	return nil
}

// ErrLacking marks the error of a run that this machine cannot perform.
var ErrLacking = errors.New("cannot run here")

// Scenario is a story to run.
type Scenario struct {
	// Name is in lower case with dashes; Story is one sentence.
	Name, Story string
	Needs       []Need
	// Lacks, unless nil, says what else it needs and cannot have here.
	Lacks func() error
	// CI puts it in the slice that `make test` runs, which must stay short.
	CI bool
	// BothElections makes that slice run it under ZooKeeper too.
	BothElections bool
	// AnyPolicy means that it can run under any HA policy, not only the default.
	AnyPolicy bool
	// Benchmark marks a long measurement, which runs only when it is named.
	Benchmark bool
	// Limit bounds the run; zero means three minutes.
	Limit time.Duration
	Run   func(*T)
}

// Settings are what the user chooses about a run.
type Settings struct {
	Binary   string
	Seed     uint64
	Election string
	// Policy is the HA policy; empty for the default.
	Policy string
	// Dir is where the run makes its directory.
	Dir string
	// Keep keeps the logs and data of a run that passes.
	Keep     bool
	Progress io.Writer
	// Repeat is the command line that runs it again.
	Repeat string
}

// Run performs a scenario and writes its report. The error is for a run that
// could not start or be cleared away; what the scenario found is in the result.
func Run(ctx context.Context, s Scenario, o Settings) (*report.Result, error) {
	if err := s.lacking(&o); err != nil {
		return nil, fmt.Errorf("%s %w, as %w", s.Name, ErrLacking, err)
	}
	home, err := newHome(o.Dir, s.Name)
	if err != nil {
		return nil, err
	}
	t := &T{Dir: filepath.Join(home, "data"), Binary: o.Binary, Seed: o.Seed, Election: o.Election, Policy: cmp.Or(o.Policy, config.PolicyReplicated), began: time.Now(), progress: o.Progress}
	t.result = &report.Result{
		Name: s.Name, Story: s.Story, Seed: o.Seed, Election: o.Election, Repeat: o.Repeat, Report: filepath.Join(home, "report.html"),
		Faults: []report.Fault{}, Checkers: map[string]string{}, Failures: map[string]string{},
	}
	if t.launcher, err = launch.New(o.Binary, "harness", "helper", t.Dir); err != nil {
		return nil, err
	}
	t.perform(ctx, s)
	err = t.tearDown()
	if err == nil && t.result.Passed && !o.Keep {
		err = os.RemoveAll(t.Dir)
	}
	return t.result, errors.Join(err, writeReport(t.result))
}

// lacking also settles the election.
func (s Scenario) lacking(o *Settings) error {
	if o.Policy != "" && o.Policy != config.PolicyReplicated && !s.AnyPolicy {
		return fmt.Errorf("it is not written for the %s policy: leave out --ha-policy", o.Policy)
	}
	needs := s.Needs
	if o.Election == config.ElectionZooKeeper {
		needs = append([]Need{ZooKeeper}, needs...)
	}
	for _, need := range needs {
		if err := need.Lacking(); err != nil {
			return err
		}
		if need == ZooKeeper {
			o.Election = config.ElectionZooKeeper
		}
	}
	if s.Lacks != nil {
		return cmp.Or(s.Lacks(), mountpoint.CheckFUSE())
	}
	return mountpoint.CheckFUSE()
}

func newHome(parent, name string) (string, error) {
	home, err := os.MkdirTemp(parent, "steadfs-"+name+"-")
	if err != nil {
		return "", fmt.Errorf("%w: give --dir a directory that you can write to", err)
	}
	// The mount table knows only whole, resolved paths.
	if home, err = filepath.Abs(home); err == nil {
		home, err = filepath.EvalSymlinks(home)
	}
	if err != nil {
		return "", err
	}
	return home, errors.Join(os.MkdirAll(filepath.Join(home, "data", "commands"), 0o755), os.Chmod(home, 0o711))
}

var errFinished = errors.New("the story is over")

func (t *T) perform(ctx context.Context, s Scenario) {
	t.ctx, t.stop = context.WithCancelCause(ctx)
	limit := cmp.Or(s.Limit, 3*time.Minute)
	timer := time.AfterFunc(limit, func() {
		stacks := filepath.Join(t.Dir, "harness-stacks.txt")
		if f, err := os.Create(stacks); err == nil {
			_ = errors.Join(pprof.Lookup("goroutine").WriteTo(f, 1), f.Close())
		}
		t.stop(fmt.Errorf("it did not finish within %s; %s shows where it was", limit, stacks))
	})
	defer timer.Stop()
	t.Go(func() {
		s.Run(t)
		t.stop(errFinished)
	})
	<-t.ctx.Done()
	failure := context.Cause(t.ctx)
	if errors.Is(failure, errFinished) {
		failure = nil
	}
	t.judge(storyChecker, failure)
	t.note(func(r *report.Result) { r.Passed, r.Seconds, t.over = len(r.Failures) == 0, t.seconds(), true })
}

// tearDown kills every process, which also fails every call on a mount.
func (t *T) tearDown() error {
	if err := t.launcher.Close(); err != nil {
		return fmt.Errorf("cannot clear away %s: %w", t.Dir, err)
	}
	t.running.Wait()
	return nil
}

func writeReport(r *report.Result) error {
	f, err := os.Create(r.Report)
	if err != nil {
		return err
	}
	return errors.Join(r.WriteHTML(f), f.Close())
}
