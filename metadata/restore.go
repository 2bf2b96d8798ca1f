package metadata

import (
	"errors"
	"io"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
	"github.com/steadfs/steadfs/metadata/internal/store"
)

// Outlook is what a restore would give.
type Outlook struct {
	// HeldUntil is when the backup's hold ends or ended; zero if it took none.
	HeldUntil time.Time
	// Loss is what the DataNodes lack of its files.
	state.Loss
}

// Review lets the caller judge a restore before it changes anything.
type Review struct {
	// Readable says how many of a block's first bytes the DataNodes hold.
	Readable func(ids.Block, ids.Layout) int64
	// Approve stops the restore by returning an error.
	Approve func(Outlook) error
}

// Restore loads a backup into a stopped NameNode that has no state, and returns
// the backup's txid. The NameNode will start in safe mode, on a blank journal.
func Restore(env daemon.Env, r io.Reader, review Review) (txid ids.Txid, err error) {
	next, err := readBackup(r, env.Config.Cluster)
	if err != nil {
		return 0, err
	}
	n, closeAll, err := open(env)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, closeAll()) }()
	if n.store.Applied() > 0 {
		return 0, errs.Exists.Errorf("%s already holds a namespace: rename that directory, and keep it until the restore has been checked", n.self.Dir)
	}
	now := time.Now()
	// No journal or NameNode of the old history must pass for this one's continuation.
	err = n.store.Replace(func() (*wire.ImagePage, error) {
		page, err := next()
		if err == nil {
			txid, page.Txid = ids.Txid(page.Txid), state.Leap(page.Txid, now)
		}
		return page, err
	}, func(txn *store.Txn) {
		tx := state.Begin(txn, txn.Txid(), now, env.Config.Storage.Layout.Layout)
		outlook := Outlook{Loss: tx.View().LossWith(review.Readable)}
		for _, h := range tx.View().Holds() {
			if !h.Settled && !h.Ended { // an image is taken before its own hold is settled
				outlook.HeldUntil = h.Until.Value()
			}
		}
		if txn.Err() == nil {
			txn.Fail(review.Approve(outlook))
		}
		tx.MarkRestored()
		tx.Flush()
	})
	return txid, err
}
