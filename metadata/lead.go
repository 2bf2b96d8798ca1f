package metadata

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/journal"
	"github.com/steadfs/steadfs/metadata/internal/active"
	"github.com/steadfs/steadfs/metadata/internal/state"
	"github.com/steadfs/steadfs/metadata/internal/store"
)

// retryPause follows a failure that time alone may cure. No failover waits for it.
const retryPause = time.Second

// obey leads or follows, as the role says. It alone changes the store.
func (n *namenode) obey(ctx context.Context) {
	for ctx.Err() == nil {
		order, leading := n.role.orders()
		var err error
		if leading {
			err = n.lead(order)
		} else {
			err = n.standBy(order)
		}
		if errors.Is(err, errs.Trimmed) {
			n.setTrouble(errors.New("the journal has moved on: copying another NameNode's state"))
			if err = n.fetchImage(order, n.store.Applied()); err == nil {
				n.setTrouble(nil)
				continue
			}
		}
		switch {
		case errors.Is(err, store.ErrDamaged):
			n.env.Log.Error("the NameNode cannot go on with this state", "error", err)
			n.healing.met.Store(true)
			if n.assess(); leading {
				n.role.stepDown(order)
			}
		case order.Err() != nil || err == nil:
		case errors.Is(err, errs.Fenced):
			n.env.Log.Warn("another NameNode has taken over", "cause", err)
			n.role.stepDown(order)
		default:
			n.env.Log.Error("the NameNode cannot go on; it will try again", "error", err)
			n.setTrouble(err)
			if leading {
				n.role.stepDown(order)
			}
			pace.Sleep(ctx, retryPause)
		}
	}
}

// standBy follows the journal. It returns nil when it is time to try to mend the state.
func (n *namenode) standBy(order context.Context) error {
	if !n.mend(order) && (n.unusable() != nil || n.store.Closed() != nil) {
		pace.Sleep(order, retryPause)
		return nil
	}
	following, stop := context.WithCancel(order)
	defer stop()
	n.running.Go(func() {
		if n.store.Damage() != nil {
			pace.Sleep(following, retryPause)
		}
		n.awaitDamage(following)
		stop()
	})
	if err := n.journal.Tail(following, n.store.Applied(), n.follow); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

func (n *namenode) follow(records []journal.Record) error { return n.apply(records, nil, nil) }

// helloWait is how long a restored NameNode waits to hear every DataNode before it takes an epoch.
const helloWait = 2 * time.Second

// lead serves, under one epoch after another, until it cannot.
func (n *namenode) lead(order context.Context) error {
	quorum, release, err := n.journal.Take(order)
	if err != nil {
		return err
	}
	defer release()
	if err := n.joinIfEmpty(order, quorum); err != nil {
		return err
	}
	for last := ids.Epoch(0); ; {
		if !n.mend(order) && n.unusable() != nil && !n.mayReplay(quorum.First()) {
			return n.unusable()
		}
		applied, restored, err := n.position()
		if errors.Is(err, store.ErrDamaged) {
			n.healing.met.Store(true)
			applied, restored = n.store.Applied(), false
		} else if err != nil {
			return err
		}
		// Only the DataNodes remember the epochs from before a restore.
		for until := time.Now().Add(helloWait); restored && n.blocks.Unheard() && time.Now().Before(until); {
			if !pace.Sleep(order, helloWait/100) {
				return order.Err()
			}
		}
		writer, err := quorum.Lead(order, journal.LeadOptions{
			Applied: applied, Succeeds: last, Restore: restored, AtLeast: n.blocks.HighestEpoch() + 1,
		})
		if err != nil {
			return err
		}
		last = writer.Epoch()
		if err := n.serve(order, quorum, writer); !errors.Is(err, journal.ErrRenew) {
			return err
		}
	}
}

// position also reports whether the state is a restored one, with no record since.
func (n *namenode) position() (applied ids.Txid, restored bool, err error) {
	view, err := n.store.View()
	if err != nil {
		return 0, false, err
	}
	defer view.Close()
	applied = view.Txid()
	restored = applied != 0 && applied == ids.Txid(state.View{Reader: view}.Totals().Restored)
	return applied, restored, view.Err()
}

func (n *namenode) serve(order context.Context, quorum *journal.Quorum, writer *journal.Writer) error {
	defer writer.Close()
	if err := n.replay(order, writer); err != nil {
		return err
	}
	if err := writer.CatchUp(order, n.store.Applied(), n.follow); err != nil {
		return err
	}
	cfg := n.env.Config.Current()
	term, err := active.Start(order, active.NameNode{
		Name: n.env.Name, Config: cfg, Log: n.env.Log, Store: n.store, Blocks: n.blocks, Journal: quorum, History: &n.history,
		Apply: n.apply, LeftBehind: n.leftBehind, NotUpgraded: n.notUpgraded, RefuseGrowth: n.refuseGrowth, Voting: writer, Standbys: n.standbys,
	}, writer)
	if err != nil {
		return err
	}
	n.role.serve(order, term, writer.Epoch())
	n.env.Log.Info("active", "epoch", writer.Epoch(), "txid", n.store.Applied())
	serving, stop := context.WithCancel(order)
	n.running.Go(func() { n.trim(serving, writer) })
	n.running.Go(func() { // a standby reads little, so the kernel may have let go of its tables
		if pace.Sleep(serving, time.Second) { // the takeover needs the disk first
			n.store.Warm(serving)
		}
	})
	if n.whileActive != nil {
		n.running.Go(func() { n.whileActive(serving) })
	}
	curable := make(chan struct{})
	n.running.Go(func() {
		if n.awaitCure(serving, quorum) {
			close(curable)
		}
	})
	reset := make(chan struct{})
	n.running.Go(func() {
		if awaitNewSettings(serving, cfg) {
			close(reset)
		}
	})
	select {
	case <-reset:
		err = fmt.Errorf("the settings have changed: %w", journal.ErrRenew)
	case <-term.Done():
		err = term.Err()
	case <-curable:
		err = fmt.Errorf("the state is to be rebuilt: %w", journal.ErrRenew)
	}
	n.role.serve(order, nil, writer.Epoch())
	stop()
	writer.Close() // frees calls that wait for a confirmation
	term.Stop()
	n.env.Log.Info("no longer active", "epoch", writer.Epoch(), "cause", err)
	return err
}
