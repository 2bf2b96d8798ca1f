package nameservice

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// searchEvery is how often other nodes are asked for the roster while no NameNode is active.
	searchEvery = time.Second
	// askAtOnce bounds the other nodes that one search asks, and askLimit its wait.
	askAtOnce = 8
	askLimit  = 400 * time.Millisecond
	// rememberAgain follows a failure to save the roster.
	rememberAgain = time.Minute
)

func after(cfg *config.Config, wait bool) *wire.RosterRequest {
	return &wire.RosterRequest{After: cfg.Current().Roster().GetVersion(), Wait: wait}
}

// listen learns each roster that a NameNode has, whenever that answers its watch.
func (s *Service) listen(ctx context.Context, m *member, answered <-chan struct{}) {
	for range answered {
		for {
			reply, err := wire.GetRoster.Call(ctx, m.conn, after(s.config, true))
			if err != nil {
				break
			}
			s.config.Learn(reply.Roster)
		}
	}
}

func (s *Service) remember(log *slog.Logger) {
	for warned := false; s.life.Err() == nil; {
		_, changed := s.config.Watch()
		var again <-chan time.Time
		if err := s.config.Remember(); err != nil {
			if !warned {
				log.Warn("a restart may not find the cluster", "error", err)
			}
			again, warned = time.After(rememberAgain), true
		}
		select {
		case <-changed:
		case <-again:
		case <-s.life.Done():
			_ = s.config.Remember() // what was learnt last, unless that has failed before
		}
	}
}

// search asks the other nodes while no NameNode is active, as the NameNodes may all
// have been replaced while this host was away.
func (s *Service) search() {
	for s.life.Err() == nil {
		s.mu.Lock()
		t := s.term
		s.mu.Unlock()
		if t.active != nil {
			<-t.life.Done()
		} else if pace.Sleep(t.life, searchEvery) {
			ask(t.life, s.config, s.endpoint, someOthers(s.config.Current()))
		}
	}
}

func someOthers(cfg *config.Config) (addresses []string) {
	for _, n := range cfg.Nodes() {
		if n.Role == config.RoleJournalNode || n.Role == config.RoleDataNode {
			addresses = append(addresses, n.Address)
		}
	}
	rand.Shuffle(len(addresses), func(i, j int) { addresses[i], addresses[j] = addresses[j], addresses[i] })
	return slices.Clip(addresses[:min(len(addresses), askAtOnce)])
}

// ask learns from daemons, and reports whether the active NameNode was among them.
func ask(ctx context.Context, cfg *config.Config, endpoint rpc.Endpoint, addresses []string) (sure bool) {
	ctx, cancel := context.WithTimeout(ctx, askLimit)
	defer cancel()
	var asking sync.WaitGroup
	var once sync.Once
	for _, address := range addresses {
		asking.Go(func() {
			conn := endpoint.Client(address)
			defer conn.Close()
			reply, _ := wire.GetRoster.Call(ctx, conn, after(cfg, false)) // another may answer
			if cfg.Learn(reply.GetRoster()); reply.GetActive() {
				once.Do(func() { sure = true; cancel() })
			}
		})
	}
	asking.Wait()
	return sure
}

// Refresh returns cfg under the newest roster that can be had promptly, for a process
// that starts on a host which may have missed a change.
func Refresh(ctx context.Context, cfg *config.Config, network rpc.Network) *config.Config {
	var addresses []string
	for _, n := range cfg.Members() {
		addresses = append(addresses, n.Address)
	}
	if endpoint := cfg.Endpoint(network); !ask(ctx, cfg, endpoint, addresses) {
		ask(ctx, cfg, endpoint, someOthers(cfg))
	}
	_ = cfg.Remember() // doctor says if that cannot be done
	return cfg.Current()
}
