package local

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/survey"
	"github.com/steadfs/steadfs/internal/ops/supervisor"
)

// lookInterval is how often the supervisor looks for jobs that are new to it.
const lookInterval = 2 * time.Second

// supervision is one run of Supervise.
type supervision struct {
	Cluster
	// cfg is the config file as it was when it could last be read.
	cfg atomic.Pointer[config.Config]
}

// Supervise restarts the daemons in the config file, and the mount that Up made,
// until ctx ends or the directory goes. It stops nothing.
func (c Cluster) Supervise(ctx context.Context, log *slog.Logger) error {
	leave, err := c.Enlist(Record{Name: roleSupervisor, Role: roleSupervisor})
	if err != nil {
		return err
	}
	defer leave()
	cfg, err := config.Load(c.ConfigPath())
	if err != nil {
		return err
	}
	s := &supervision{Cluster: c}
	s.cfg.Store(cfg)
	var keeping sync.WaitGroup
	defer keeping.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var kept sync.Map // the names of the jobs that have a goroutine
	for ; ctx.Err() == nil && s.inCharge(); pace.Sleep(ctx, lookInterval) {
		all, err := c.Processes()
		if err != nil {
			log.Error("cannot restart processes", "error", err)
			continue
		}
		for _, j := range s.jobs(all) {
			if _, known := kept.LoadOrStore(j.name, true); !known {
				keeping.Go(func() {
					defer kept.Delete(j.name)
					supervisor.Supervisor{Log: log, Tell: s.tell}.Keep(ctx, j.name, (&ward{supervision: s, job: j}).run)
				})
			}
		}
	}
	return nil
}

// inCharge is false once the directory has been removed, even if a new cluster has its place.
func (s *supervision) inCharge() bool { return isOwn(filepath.Join(s.runDir(), roleSupervisor)) }

// tell lets the status page, which reads no logs, say why a process has ended.
func (s *supervision) tell(ctx context.Context, name, reason string) {
	cfg := s.cfg.Load()
	survey.TellExit(ctx, cfg.Endpoint(rpc.TCP{}), cfg, name, reason)
}

// jobs lists what should be running now.
func (s *supervision) jobs(all []Process) (jobs []job) {
	// While the file is broken, a restarted daemon says so in its own log.
	if cfg, err := config.Load(s.ConfigPath()); err == nil {
		s.cfg.Store(cfg)
	}
	for _, n := range s.cfg.Load().Nodes() {
		if !exists(s.retiredPath(string(n.Name))) {
			jobs = append(jobs, s.daemonJob(n))
		}
	}
	// A mount that was unmounted on purpose has no record.
	for _, p := range all {
		if p.Supervised {
			jobs = append(jobs, s.mountJob(string(p.Mountpoint)))
		}
	}
	return jobs
}

// ward follows one job, whoever has started its process.
type ward struct {
	*supervision
	job job
	// mayStart is false at first, so that a job that is found dead also waits out
	// the restart delay.
	mayStart bool
}

// run starts the job if it is dead, and returns once no process holds its record.
func (w *ward) run(ctx context.Context) (exit supervisor.Exit) {
	start := w.mayStart
	w.mayStart = true
	for ; ctx.Err() == nil; start = false {
		holder, child, err := w.look(ctx, start)
		switch {
		case errors.Is(err, errUnwanted):
			return supervisor.Exit{Final: true}
		case err != nil:
			return supervisor.Exit{GaveUp: true, Err: err}
		case child != nil:
			if child.Wait(ctx) {
				exit = child.Exit()
			}
		case holder.Pid != 0:
			holder.awaitExit(ctx)
			exit = supervisor.Exit{}
		default:
			exit.Reason = w.ExitReason(w.job.name)
			return exit
		}
	}
	return exit
}

var errUnwanted = errors.New("the job should no longer run")

// look returns the process that holds the job's record. If there is none, and start
// is set, it returns a new child instead. It waits out any Up or Down.
func (w *ward) look(ctx context.Context, start bool) (holder Process, child *supervisor.Child, err error) {
	gate, err := w.shareGate(ctx)
	if err != nil {
		return Process{}, nil, err
	}
	defer func() { _ = gate.Close() }()
	all, err := w.Processes()
	if err != nil {
		return Process{}, nil, err
	}
	if !w.inCharge() || !slices.ContainsFunc(w.jobs(all), func(j job) bool { return j.name == w.job.name }) {
		return Process{}, nil, errUnwanted
	}
	if i := slices.IndexFunc(all, func(p Process) bool { return p.Name == w.job.name && p.Pid != 0 }); i >= 0 {
		return all[i], nil, nil
	}
	if start {
		child, err = w.start(w.job, gate)
	}
	return Process{}, child, err
}
