package journal

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/journal/internal/protocol"
	"github.com/steadfs/steadfs/journal/internal/store"
)

// lastEpoch is promised to close a journal for good.
const lastEpoch = math.MaxUint64

// moveWait bounds each wait of a Move for JournalNodes.
const moveWait = 20 * time.Second

var errMoved = errs.Unsupported.Errorf("this journal was closed by 'steadfs convert': use the new config file, or run that command again to finish")

func closed(s *protocol.State) bool { return s.Promised == lastEpoch }

// Move is a change in where a stopped cluster keeps its journal.
type Move struct {
	// To is the new config.
	To *config.Config
	// Here lists the JournalNodes of either config that belong on this machine.
	// Those that are not running are run meanwhile. The others must be running.
	Here []ids.Node
	// Applied is as in LeadOptions.
	Applied ids.Txid
	// Keep must make all through the writer's Start durable in some NameNode.
	Keep func(*Writer) error
}

// Run starts a journal where m.To says, which continues the one that env has, and
// closes the old one to writers for good. Until then the old one stays in force.
// If it is cut short it can be run again.
func (m Move) Run(ctx context.Context, env daemon.Env) error {
	if len(env.Config.Voters().Names()) < len(env.Config.JournalNodes) {
		return errs.Busy.Errorf("a JournalNode is joining or leaving: start the cluster until 'steadfs member list' shows that done")
	}
	target := env
	target.Config, target.Formatted = m.To, ""
	old, err := m.reach(ctx, env, func(a answers) bool { return a.recoverable() || a.unwritten() })
	if err != nil {
		return err
	}
	defer old.close()
	if old.seen.count(closed) > 0 {
		if err := m.checkMoved(ctx, target, old.seen.best().Txid); err != nil {
			return err
		}
		return old.closeForGood(ctx, old.seen.best().Epoch)
	}
	if old.seen.unwritten() {
		return errs.NotFound.Errorf("the journal is blank: put its directories back, or if the cluster is new or just restored, start it once")
	}
	w, err := old.lead(ctx, LeadOptions{Applied: m.Applied})
	if err != nil {
		return err
	}
	err = m.Keep(w)
	if w.Close(); err != nil || m.To.HA.JournalDir == env.Config.HA.JournalDir {
		return err
	}
	next, err := m.reachBlank(ctx, target)
	if err != nil {
		return err
	}
	defer next.close()
	if _, err := next.lead(ctx, LeadOptions{Applied: w.Start(), Restore: true, AtLeast: w.Epoch() + 1}); err != nil {
		return err
	}
	return old.closeForGood(ctx, w.Epoch())
}

// closeForGood leaves no majority that a writer could win, unless one has come since last. It closes
// every node that answers, as a later Move may find only one of them, and erases no open journal.
func (s *site) closeForGood(ctx context.Context, last ids.Epoch) error {
	_, err := s.gatherWarily(ctx, moveWait, answers.recoverable, answers.complete, func(ctx context.Context, i int) (*protocol.State, error) {
		if state, err := s.getState(ctx, i); err != nil || closed(state) {
			return state, err
		}
		r := &protocol.PromiseRequest{Node: s.peers[i].name, Voters: string(s.voters), Number: s.number, Epoch: lastEpoch, Holder: s.holder, Succeeds: uint64(last)}
		return protocol.Promise.Call(ctx, s.peers[i].link.Load().control, r)
	})
	if err != nil {
		return errs.Unavailable.Errorf("cannot close the old journal: see that no NameNode runs, and try again")
	}
	return nil
}

// checkMoved checks that the new journal continues one that was closed at last.
func (m Move) checkMoved(ctx context.Context, target daemon.Env, last ids.Txid) error {
	next, err := m.reach(ctx, target, func(a answers) bool { return a.recoverable() || a.unwritten() })
	if err != nil {
		return err
	}
	defer next.close()
	if next.seen.count(closed) > 0 || next.seen.best().Txid <= last {
		return errs.Invalid.Errorf("an earlier conversion closed the journal at txid %d, and did not continue it there: convert as it did, or use the config file that it wrote", last)
	}
	return nil
}

// reachBlank erases a journal that was closed, or that a Move left unused.
func (m Move) reachBlank(ctx context.Context, env daemon.Env) (*site, error) {
	for erased := false; ; erased = true {
		s, err := m.reach(ctx, env, answers.complete)
		if err != nil || s.seen.unwritten() {
			return s, err
		}
		s.close()
		unused := func(s *protocol.State) bool {
			return s.Condition != protocol.Condition_LOST && s.LastTxid <= s.BaseTxid+1
		}
		if erased || s.seen.count(closed) == 0 && s.seen.count(unused) < len(s.seen) {
			return nil, errs.Exists.Errorf("there is a journal already where the new one is to go: keep it, and give the new journal an empty directory")
		}
		for _, dir := range s.dirs {
			if err := store.Erase(env.Disk, dir); err != nil {
				return nil, err
			}
		}
	}
}

// site is a journal within a Move's reach.
type site struct {
	*panel
	seen answers
	// dirs hold the logs that this process serves.
	dirs  []string
	close func()
}

func (m Move) reach(ctx context.Context, env daemon.Env, enough func(answers) bool) (s *site, err error) {
	if dir := dirOf(env); dir == nil {
		s, err = m.runNodes(ctx, env)
	} else if h, failure := hold(ctx, env, *dir); failure == nil {
		s = &site{panel: h.quorum.seated.Load(), dirs: []string{h.log}, close: h.close}
	} else {
		return nil, failure
	}
	seen, failure := s.gather(ctx, moveWait, enough, s.inspect)
	if s.seen = seen; failure != nil {
		defer s.close()
		return nil, errors.Join(s.unreachable(), err)
	}
	return s, nil
}

// inspect works whatever voters a node has stored: those of a closed journal may
// differ from the new one's.
func (s *site) inspect(ctx context.Context, i int) (*protocol.State, error) {
	return protocol.GetState.Call(ctx, s.peers[i].link.Load().control, &protocol.StateRequest{Node: s.peers[i].name, Inspect: true})
}

// runNodes also returns why some could not be run, which matters only if the
// journal then proves to be out of reach.
func (m Move) runNodes(ctx context.Context, env daemon.Env) (s *site, failures error) {
	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	s = &site{panel: Connect(env).seated.Load()}
	s.close = func() {
		s.Close()
		stop()
		running.Wait()
	}
	for i, n := range env.Config.JournalNodes {
		answers := func() bool {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			_, err := s.inspect(ctx, i)
			return err == nil
		}
		if !slices.Contains(m.Here, n.Name) || answers() {
			continue
		}
		own, ended := env, make(chan error, 1)
		own.Name = n.Name
		running.Go(func() { ended <- RunNode(ctx, own) })
		for until := time.Now().Add(moveWait); len(ended) == 0 && !answers() && time.Now().Before(until); {
			pace.Sleep(ctx, retryEvery)
		}
		if len(ended) > 0 {
			failures = errors.Join(failures, <-ended)
		} else if answers() {
			s.dirs = append(s.dirs, n.Dir)
		}
	}
	return s, failures
}

func (s *site) lead(ctx context.Context, o LeadOptions) (*Writer, error) {
	ctx, cancel := context.WithTimeout(ctx, moveWait)
	defer cancel()
	w, err := s.Lead(ctx, o)
	if errors.Is(err, context.DeadlineExceeded) {
		err = s.unreachable()
	}
	return w, err
}

func (s *site) unreachable() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return fmt.Errorf("too few JournalNodes answer (%s): start those on other machines, each with the config file that names it", s.describeLocked())
}
