package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/survey"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/supervisor"
)

const (
	// startLimit bounds the wait for a cluster to serve.
	startLimit = 30 * time.Second
	// stragglerLimit bounds the wait for the last daemons once the mount answers.
	stragglerLimit = 8 * time.Second
	// startTries allows for a predecessor that has yet to let go of its files.
	startTries = 3
	// provingTime is how long a process must last once an earlier try of it has
	// died, as it may answer for a moment before it meets the same fault.
	provingTime = 2 * time.Second
)

// starter starts what is missing, again and again, until all of it answers.
type starter struct {
	cluster  Cluster
	gate     *os.File
	mount    string
	result   *UpResult
	children map[string][]*supervisor.Child
	// retried is when a process was last started again, and joined is the active's
	// txid when it was first seen.
	retried time.Time
	joined  uint64
}

func (c Cluster) newStarter(gate *os.File, mount string, result *UpResult) *starter {
	return &starter{cluster: c, gate: gate, mount: mount, result: result, children: map[string][]*supervisor.Child{}}
}

func (s *starter) run(parent context.Context) error {
	if err := s.clearOtherDeadMounts(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(parent, startLimit)
	defer cancel()
	var servingSince time.Time
	for {
		serving, err := s.step(parent)
		if err != nil {
			return err
		}
		if serving && servingSince.IsZero() {
			servingSince = time.Now()
		}
		troubles, worthWaiting := s.troubles()
		// An old cluster that serves is better left running than stopped for one bad node.
		settled := len(troubles) == 0 || !s.result.Created && !worthWaiting
		overdue := !s.result.Created && time.Since(servingSince) > stragglerLimit
		if serving && (settled && time.Since(s.retried) > provingTime || overdue) {
			s.conclude(troubles)
			return nil
		}
		if pace.Sleep(ctx, pollInterval) {
			continue
		}
		if parent.Err() != nil {
			return errors.New("interrupted")
		}
		return fmt.Errorf("the cluster is not serving after %s; its logs are in %s\n  %s", startLimit, s.cluster.LogDir(), strings.Join(s.why(troubles), "\n  "))
	}
}

// step starts what it can, and reports whether the mount answers.
func (s *starter) step(ctx context.Context) (serving bool, err error) {
	running, err := s.cluster.running()
	if err != nil {
		return false, err
	}
	cfg := s.result.Config
	// Those that others depend on go first.
	for _, n := range slices.Backward(cfg.Nodes()) {
		if err := s.ensure(s.cluster.daemonJob(n), running); err != nil {
			return false, err
		}
	}
	if err := s.hopeless(); err != nil {
		return false, err
	}
	_, s.result.Nodes, _ = survey.Cluster(ctx, cfg.Endpoint(rpc.TCP{}), cfg)
	active := survey.Active(s.result.Nodes)
	if active == nil {
		return false, nil
	}
	s.joined = cmp.Or(s.joined, active.Txid)
	mount := s.cluster.mountJob(s.mount)
	if err := s.ensure(mount, running); err != nil {
		return false, err
	}
	if err := s.failure(mount.name); err != nil {
		return false, err
	}
	if running[mount.name].Frozen() {
		return false, fmt.Errorf("the mount's process is frozen: run 'kill -CONT %d', or 'steadfs down'", running[mount.name].Pid)
	}
	return mountpoint.Inspect(s.mount) == mountpoint.Serving, nil
}

func (s *starter) ensure(j job, running map[string]Process) error {
	tries := s.children[j.name]
	if running[j.name].Pid != 0 || len(tries) == startTries || len(tries) > 0 && !tries[len(tries)-1].Exited() {
		return nil
	}
	child, err := s.cluster.start(j, s.gate)
	if err != nil {
		return fmt.Errorf("cannot start %s: %w", j.name, err)
	}
	if s.children[j.name] = append(tries, child); len(tries) == 0 {
		s.result.Started = append(s.result.Started, j.name)
	} else {
		s.retried = time.Now()
	}
	return nil
}

// failure says why a process has used up its tries, if it has.
func (s *starter) failure(name string) error {
	if tries := s.children[name]; len(tries) == startTries && tries[startTries-1].Exited() {
		return fmt.Errorf("%s cannot start: %w", name, tries[startTries-1].Failure())
	}
	return nil
}

// hopeless returns the failures, if the cluster cannot serve without those nodes.
func (s *starter) hopeless() error {
	cfg := s.result.Config
	var failures []error
	failed := map[string]int{}
	for _, n := range cfg.Nodes() {
		if err := s.failure(string(n.Name)); err != nil {
			failures = append(failures, err)
			failed[n.Role]++
		}
	}
	// A hosted backup may be all that is left.
	noNameNode := max(failed[config.RoleNameNode], failed[config.RoleZKFC]) == len(cfg.Members())
	if s.result.Created || noNameNode || 2*failed[config.RoleJournalNode] > len(cfg.JournalNodes) {
		return errors.Join(failures...)
	}
	return nil
}

// trouble is what keeps one daemon from doing its part.
type trouble struct {
	text string
	// failed means that the starter started it, and that it has ended or does not answer.
	failed bool
}

// troubles describes each daemon that is not ready, and says whether any may yet be.
func (s *starter) troubles() (troubles []trouble, worthWaiting bool) {
	running, _ := s.cluster.running() // only to word a message
	forlorn := map[string]bool{}      // the ZKFCs of NameNodes that cannot start
	for _, n := range s.result.Config.NameNodes {
		forlorn[string(n.ZKFCName())] = s.failure(string(n.Name)) != nil
	}
	for _, n := range s.result.Nodes {
		tries := s.children[n.Name]
		ours, down := len(tries) > 0, n.State == wire.StateDown
		switch err := s.failure(n.Name); {
		case ours && tries[len(tries)-1].Exited() && running[n.Name].Pid == 0: // whatever it last answered
			worthWaiting = worthWaiting || err == nil
			troubles = append(troubles, trouble{fmt.Sprintf("%s cannot start: %v", n.Name, tries[len(tries)-1].Failure()), true})
		case ours && n.State == wire.StateStandby && n.Ready && n.Txid < s.joined: // damage shows as it applies the journal
			troubles, worthWaiting = append(troubles, trouble{text: n.Name + " is still catching up"}), true
		case n.Ready, forlorn[n.Name] && !down:
		case down && running[n.Name].Frozen():
			troubles = append(troubles, trouble{fmt.Sprintf("%s is frozen: run 'kill -CONT %d'", n.Name, running[n.Name].Pid), ours})
		default:
			troubles, worthWaiting = append(troubles, trouble{strings.TrimSuffix(n.Name+" is not ready: "+n.Problem, ": "), ours && down}), true
		}
	}
	return troubles, worthWaiting
}

// conclude records the troubles of a cluster that serves.
func (s *starter) conclude(troubles []trouble) {
	for _, t := range troubles {
		if t.failed {
			s.result.Failed = errors.Join(s.result.Failed, errors.New(t.text))
		} else {
			s.result.Notes = append(s.result.Notes, t.text)
		}
	}
	if s.result.Failed != nil {
		s.result.Failed = fmt.Errorf("%w\nThe rest of the cluster serves without that; the logs are in %s", s.result.Failed, s.cluster.LogDir())
	}
}

func (s *starter) why(all []trouble) []string {
	var troubles []string
	for _, t := range all {
		troubles = append(troubles, t.text)
	}
	switch {
	case survey.Active(s.result.Nodes) != nil:
		return append(troubles, "the mount is not ready")
	case s.result.Config.HA.Election == config.ElectionManual:
		return append(troubles, `no NameNode is active, as the election is "manual": run 'steadfs haadmin -transitionToActive NAME' while 'steadfs up' waits`)
	}
	return append(troubles, "no NameNode is active")
}

// clearOtherDeadMounts tidies up after a crash. The starter's own mount point is
// left for its process to clear, just before it mounts.
func (s *starter) clearOtherDeadMounts() error {
	all, err := s.cluster.Processes()
	for _, p := range all {
		if p.Pid == 0 && p.Role == config.RoleMount && string(p.Mountpoint) != s.mount {
			err = errors.Join(err, mountpoint.ClearStale(string(p.Mountpoint)))
			p.forget()
		}
	}
	return err
}

// undo stops what the starter started.
func (s *starter) undo() error {
	ctx, cancel := context.WithTimeout(context.Background(), killGrace)
	defer cancel()
	if latch, err := s.cluster.closeLatch(ctx); err == nil { // like Down, it goes on without a latch that is stuck
		defer func() { _ = latch.Close() }()
	}
	for _, tries := range s.children {
		// One that has yet to take its record would be missed.
		if last := tries[len(tries)-1]; !s.result.WasRunning {
			last.Signal(os.Kill)
			last.Wait(context.Background())
		}
	}
	_, err := s.cluster.stopAll(func(p Process) bool { return !s.result.WasRunning || s.children[p.Name] != nil })
	return err
}
