package local

import (
	"context"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/survey"
)

const (
	// restartDelay leaves time for the standby to take over from a dead active.
	restartDelay = 500 * time.Millisecond
	// A process that keeps giving up is restarted ever more slowly, down to this.
	maxRestartDelay = 15 * time.Second
	// Deaths wake the supervisor; it also looks this often, for processes new to it.
	lookInterval = 2 * time.Second
)

// supervisor restarts the daemons in the config file and the mount that Up made.
type supervisor struct {
	cluster Cluster
	log     *slog.Logger
	cfg     *config.Config
	wards   map[string]*ward
	telling sync.WaitGroup
}

// ward is what the supervisor remembers of one job.
type ward struct {
	child *Child
	delay time.Duration
	// due is when to restart it; zero while it runs.
	due time.Time
}

// Supervise restarts dead processes until ctx ends or the directory goes.
func (c Cluster) Supervise(ctx context.Context, log *slog.Logger) error {
	leave, err := c.Enlist(Record{Name: roleSupervisor, Role: roleSupervisor})
	if err != nil {
		return err
	}
	defer leave()
	s := &supervisor{cluster: c, log: log, wards: map[string]*ward{}}
	defer s.telling.Wait()
	if s.cfg, err = config.Load(c.ConfigPath()); err != nil {
		return err
	}
	for ctx.Err() == nil && isOwn(filepath.Join(c.runDir(), roleSupervisor)) {
		all, next, err := s.tend(ctx)
		if err != nil && ctx.Err() == nil {
			log.Error("cannot restart processes", "error", err)
		}
		awaitAnyExit(ctx, all, next)
	}
	return nil
}

// tend starts what is due, and says whom to watch and how soon to look again.
func (s *supervisor) tend(ctx context.Context) (all []Process, next time.Duration, err error) {
	next = lookInterval
	gate, err := s.cluster.enterGate(ctx)
	if err != nil {
		return nil, next, err
	}
	defer func() { _ = gate.Close() }()
	if all, err = s.cluster.Processes(); err != nil {
		return nil, next, err
	}
	alive := map[string]bool{}
	for _, p := range all {
		alive[p.Name] = p.Pid != 0
	}
	for _, j := range s.jobs(all) {
		if s.wards[j.name] == nil {
			s.wards[j.name] = new(ward)
		}
		switch w := s.wards[j.name]; {
		case alive[j.name]:
			w.due = time.Time{}
		case w.due.IsZero():
			next = min(next, w.schedule())
			s.tellExit(ctx, j.name)
		case time.Now().Before(w.due):
			next = min(next, time.Until(w.due))
		default:
			s.log.Warn("restarting", "process", j.name)
			if w.child, err = s.cluster.start(j, gate); err != nil {
				s.log.Error("cannot restart", "process", j.name, "error", err)
			}
			w.due, next = time.Time{}, pollInterval
		}
	}
	return all, next, nil
}

// tellExit lets the status page, which reads no logs, say why a process has ended.
func (s *supervisor) tellExit(ctx context.Context, name string) {
	if cfg, words := s.cfg, s.cluster.ExitReason(name); words != "" {
		s.telling.Go(func() { survey.TellExit(ctx, cfg.Endpoint(rpc.TCP{}), cfg, name, words) })
	}
}

func (w *ward) schedule() time.Duration {
	w.delay = RestartDelay(w.delay, w.child.gaveUp())
	w.due = time.Now().Add(w.delay)
	return w.delay
}

// RestartDelay is how long to leave a process dead, given the delay before its
// last start and whether it then ended with an error.
func RestartDelay(last time.Duration, gaveUp bool) time.Duration {
	if gaveUp {
		return min(max(2*last, restartDelay), maxRestartDelay)
	}
	return restartDelay
}

func (s *supervisor) jobs(all []Process) []job {
	// While the file is broken, a restarted daemon says so in its own log.
	if cfg, err := config.Load(s.cluster.ConfigPath()); err == nil {
		s.cfg = cfg
	}
	var jobs []job
	for _, n := range s.cfg.Nodes() {
		if !exists(s.cluster.retiredPath(string(n.Name))) {
			jobs = append(jobs, s.cluster.daemonJob(n))
		}
	}
	// A mount that was unmounted on purpose has no record.
	for _, p := range all {
		if p.Supervised {
			jobs = append(jobs, s.cluster.mountJob(string(p.Mountpoint)))
		}
	}
	return jobs
}
