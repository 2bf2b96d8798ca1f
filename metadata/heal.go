package metadata

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/journal"
	"github.com/steadfs/steadfs/metadata/internal/store"
)

// A damaged state is replaced from the first of these that is whole:
//
//  1. Another NameNode's state, if that is no older.
//  2. Its own keys, if the damage lies elsewhere, as in the manifest.
//  3. The journal, if none of it was ever trimmed. Only the journal's writer is
//     sure to read all of it, so this is done while taking over.
//
// The replacement is built beside the damaged state, so a failure or a crash loses
// nothing. With no source the state is the last copy: it stays, the journal is not
// trimmed, and the NameNode serves until it needs the damaged part.

const (
	// firstVerify is how soon after its start a NameNode checks its state, so that
	// restarts cannot put the check off for ever.
	firstVerify = time.Minute
	// mendPause spaces out the attempts that interrupt service.
	mendPause = time.Minute
)

// healing is what has been learnt about the present damage.
type healing struct {
	// met means that the NameNode has needed the damaged part.
	met atomic.Bool
	// keysLost means that some of its own keys cannot be read.
	keysLost atomic.Bool
	// trimmed means that the journal's start is gone. That never changes.
	trimmed atomic.Bool
	// failure is why the last attempt failed although it had a source.
	failure atomic.Pointer[error]
	// interrupted is when service was last interrupted for an attempt.
	interrupted atomic.Pointer[time.Time]
}

// verify rereads the state at the pace of a DataNode's scrubber.
func (n *namenode) verify(ctx context.Context) {
	storage := n.env.Config.Current().Storage
	var owed time.Duration
	pay := func(bytes int) error {
		if owed += time.Duration(float64(bytes) / float64(n.env.Config.Current().Storage.ScrubRate) * float64(time.Second)); owed >= pace.Beat {
			pace.Sleep(ctx, owed)
			owed = 0
		}
		return ctx.Err()
	}
	for pause := min(firstVerify, storage.ScrubEvery.Duration); pace.Sleep(ctx, pause); {
		pause = n.env.Config.Current().Storage.ScrubEvery.Duration
		if err := n.store.Verify(ctx, pay); err != nil && ctx.Err() == nil {
			if pause = min(firstVerify, pause); n.store.Damage() == nil {
				n.env.Log.Warn("cannot check the state", "error", err)
			}
		}
	}
}

// awaitDamage reports whether the state was found damaged before ctx ended.
func (n *namenode) awaitDamage(ctx context.Context) bool {
	for n.store.Damage() == nil {
		if !pace.Sleep(ctx, pace.Next(pace.Beat)) {
			return false
		}
	}
	return true
}

// unusable returns the damage, if the state can serve no longer.
func (n *namenode) unusable() error {
	if n.healing.met.Load() || n.store.Closed() != nil {
		return n.store.Damage()
	}
	return nil
}

// mayReplay reports whether the journal, which starts at first, may be whole. Zero is unknown.
func (n *namenode) mayReplay(first ids.Txid) bool {
	if first > 1 {
		n.healing.trimmed.Store(true)
	}
	return !n.healing.trimmed.Load()
}

// mend tries the sources that need no epoch. It reports whether the state is sound.
func (n *namenode) mend(ctx context.Context) bool {
	if n.store.Closed() != nil {
		_ = n.store.Reopen() // Closed has any failure; the cause may have passed
	}
	if n.store.Damage() == nil {
		n.forgetDamage()
		return n.store.Closed() == nil
	}
	if source := n.findSource(ctx, n.store.Applied()); source != nil {
		if n.mendFrom(string(source.name), func() error { return n.copyFrom(ctx, source) }) == nil {
			return true
		}
	}
	return n.store.Closed() == nil && !n.healing.keysLost.Load() && n.mendFrom("its own keys", func() error { return n.copyOwnKeys(ctx) }) == nil
}

// copyOwnKeys closes its view with the last page, as the swap waits for that.
func (n *namenode) copyOwnKeys(ctx context.Context) error {
	view, err := n.store.View()
	if err != nil {
		return err
	}
	release, next := sync.OnceFunc(view.Close), view.Pages()
	defer release()
	return n.store.Replace(func() (*wire.ImagePage, error) {
		page, err := next()
		if errors.Is(err, store.ErrDamaged) {
			n.healing.keysLost.Store(true)
		}
		if !page.More {
			release()
		}
		return page, cmp.Or(err, ctx.Err())
	}, nil)
}

// replay mends a damaged state from the journal, if it can. It fails only if the
// state is left unable to serve.
func (n *namenode) replay(ctx context.Context, writer *journal.Writer) error {
	if n.store.Damage() == nil || n.healing.trimmed.Load() {
		return n.unusable()
	}
	err := n.mendFrom("the journal", func() error {
		return n.store.Replay(func(apply func([]journal.Record) error) error { return writer.CatchUp(ctx, 0, apply) })
	})
	if errors.Is(err, errs.Trimmed) {
		n.healing.trimmed.Store(true)
	}
	return n.unusable()
}

func (n *namenode) mendFrom(source string, replace func() error) error {
	damage := n.store.Damage()
	n.images.close()
	err := replace()
	switch {
	case err == nil:
		n.env.Log.Warn("replaced a damaged state; check the disk", "from", source, "txid", n.store.Applied(),
			"damage", damage, "kept", filepath.Join(n.self.Dir, store.DamagedDir))
		n.forgetDamage()
	case !errors.Is(err, store.ErrDamaged) && !errors.Is(err, errs.Trimmed) && !errors.Is(err, context.Canceled):
		n.healing.failure.Store(new(fmt.Errorf("it could not be rebuilt from %s: %w", source, err)))
	}
	return err
}

func (n *namenode) forgetDamage() {
	n.healing.met.Store(false)
	n.healing.keysLost.Store(false)
	n.healing.failure.Store(nil)
	n.healing.interrupted.Store(nil)
}

// awaitCure reports, to an active NameNode, that its state is damaged and that it can
// mend that between two epochs. It leaves that to a failover if a standby is ready.
func (n *namenode) awaitCure(ctx context.Context, quorum *journal.Quorum) bool {
	for n.awaitDamage(ctx) && pace.Sleep(ctx, retryPause) {
		last := n.healing.interrupted.Load()
		if n.soundPeerIsReady() || n.room.isFull() || last != nil && time.Since(*last) < mendPause {
			continue
		}
		if n.mayReplay(quorum.First()) || n.keysAreWhole(ctx) {
			n.healing.interrupted.Store(new(time.Now()))
			return true
		}
	}
	return false
}

func (n *namenode) keysAreWhole(ctx context.Context) bool {
	if n.healing.keysLost.Load() {
		return false
	}
	view, err := n.store.View()
	if err != nil {
		return false
	}
	defer view.Close()
	for range view.All() {
		if ctx.Err() != nil {
			return false
		}
	}
	n.healing.keysLost.Store(errors.Is(view.Err(), store.ErrDamaged))
	return view.Err() == nil
}

// soundPeerIsReady reports whether another NameNode could serve in this one's place.
func (n *namenode) soundPeerIsReady() bool {
	return n.anyPeer(func(a *answer) bool {
		return a.latest && a.Ready && !a.Damaged && a.Txid > 0 && ids.Txid(a.Txid)+1 >= n.journal.First()
	})
}

// describeDamage says what is wrong with the state and what to do, or nil. It also
// says whether the NameNode may be elected all the same.
func (n *namenode) describeDamage() (fit bool, problem error) {
	damage := n.store.Damage()
	if damage == nil {
		problem = n.store.Closed()
		return problem == nil, problem
	}
	relieved, mayReplay, usable := n.soundPeerIsReady(), n.mayReplay(n.journal.First()), n.unusable() == nil
	fit = !relieved && (usable || mayReplay)
	if failure := n.healing.failure.Load(); failure != nil {
		return fit, fmt.Errorf("%w, and %w; it will try again", damage, *failure)
	}
	if relieved || mayReplay || n.store.Closed() == nil && !n.healing.keysLost.Load() {
		return fit, fmt.Errorf("%w: it is being rebuilt; check the disk", damage)
	}
	outlook, cure := "it cannot serve", "restore a backup (see 'steadfs admin restore')"
	if usable {
		outlook, cure = "it serves until it needs that part", "copy your files out now, or "+cure
	}
	if len(n.peers()) > 0 {
		cure = "start a NameNode whose state is sound and this one will copy it; failing that, " + cure
	}
	return fit, fmt.Errorf("%w, and %s. This may be the last copy, so keep %s: %s", damage, outlook, n.self.Dir, cure)
}
