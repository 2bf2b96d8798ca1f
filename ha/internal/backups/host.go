package backups

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const listenRetry = 2 * time.Second

// Launch starts a daemon.
type Launch func(context.Context, config.Node) (Process, error)

// Process is a daemon that a Launch started.
type Process interface {
	Exited() bool
	// Failure says why it has exited.
	Failure() error
	// Stop asks it to end, and kills it if that takes longer than grace.
	Stop(grace time.Duration)
}

// host serves one offer.
type host struct {
	env    daemon.Env
	offer  config.Host
	launch Launch
	places []*place

	mu      sync.Mutex // also guards each place's state
	starts  uint32
	problem string
}

// Serve answers for an offer until ctx ends, and then stops its backups. Their
// directories stay, and the next Serve starts them again.
func Serve(ctx context.Context, env daemon.Env, offer config.Host, launch Launch) {
	// Holding the address proves that no other process tends these places.
	listener, err := env.Network.Listen(offer.Address)
	if err != nil {
		env.Log.Warn("cannot offer backups; trying until that is cured, or port-offset is changed", "error", err)
	}
	for ; err != nil; listener, err = env.Network.Listen(offer.Address) {
		if !pace.Sleep(ctx, listenRetry) {
			return
		}
	}
	h := &host{env: env, offer: offer, launch: launch}
	for _, n := range offer.Places {
		h.places = append(h.places, &place{host: h, NameNode: n, orders: make(chan order, 1)})
	}
	var running sync.WaitGroup
	defer running.Wait()
	for _, p := range h.places {
		p.state = p.look()
	}
	for _, p := range h.places {
		running.Go(func() { p.run(ctx) })
	}
	server := env.Endpoint().Server(env.Log)
	wire.GetOffer.Handle(server, h.describe)
	wire.HostBackup.Handle(server, h.hostBackup)
	server.Serve(ctx, listener)
}

func (h *host) countLocked() (count uint32) {
	for _, p := range h.places {
		if p.state == wire.BackupStarting || p.state == wire.BackupRunning {
			count++
		}
	}
	return count
}

func (h *host) describe(context.Context, *wire.Empty) (*wire.Offer, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	offer := &wire.Offer{MaxBackups: uint32(len(h.places)), Group: h.offer.Group, Count: h.countLocked(), Starts: h.starts, Problem: h.problem}
	for _, p := range h.places {
		if p.state != vacant {
			offer.Backups = append(offer.Backups, &wire.Backup{Name: string(p.Name), State: p.state})
		}
	}
	return offer, nil
}

func (h *host) hostBackup(ctx context.Context, r *wire.BackupRequest) (*wire.Backup, error) {
	p, err := h.reserve(r)
	if err != nil {
		return nil, err
	}
	o := order{r.Txid, make(chan error, 1)}
	p.orders <- o // it has room, as a place is reserved once
	select {
	case err = <-o.done:
	case <-ctx.Done():
		err = ctx.Err()
	}
	return &wire.Backup{Name: string(p.Name), State: wire.BackupRunning}, err
}

func (h *host) reserve(r *wire.BackupRequest) (*place, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	// A stopped backup has less to catch up on than a new one.
	i := slices.IndexFunc(h.places, func(p *place) bool { return p.state == wire.BackupStopped })
	if i < 0 {
		i = slices.IndexFunc(h.places, func(p *place) bool { return p.state == vacant })
	}
	switch count := h.countLocked(); {
	case r.Group != h.offer.Group:
		return nil, errs.NotPermitted.Errorf("its group is %q, and backup-group is %q: make them match", h.offer.Group, r.Group)
	case r.Count != count:
		return nil, errs.Stale.Errorf("it has %d backups now, not %d", count, r.Count)
	case i < 0:
		return nil, errs.Overloaded.Errorf("it is full: raise its max-backups from %d", len(h.places))
	}
	h.places[i].state = wire.BackupStarting
	h.starts++
	return h.places[i], nil
}

func (h *host) setProblem(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.problem = ""; err != nil {
		h.problem = err.Error()
	}
}
