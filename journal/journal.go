// Package journal is the quorum journal: one history of opaque records, kept by
// three or more JournalNodes and written by one NameNode at a time.
//
// A Quorum is a process's link to the JournalNodes. Tail follows the history,
// and Lead takes it over and returns a Writer. An Access gives the same for a
// journal that is kept in one directory, and a Move changes where it is kept.
//
//  1. At most one writer wins each epoch, and winning stops all earlier writers
//     from committing.
//  2. A committed record is synced on a majority, and is in the log of every
//     later writer.
//  3. Readers are given committed records only, in order and checksummed.
//  4. A JournalNode that lost data counts towards no majority until it has been
//     rebuilt under an epoch taken without it, after the loss. That goes for one
//     that is an old copy too, as soon as a process that knows better reaches it.
//  5. JournalNodes store the set of voters, and refuse whoever believes in an earlier one.
//     The caller may change the set by one node, through a committed record of a Writer that
//     has the latest set. It adds only a learner that is InStep.
//
// A leader also beats, so that a standby can ask the JournalNodes whether it has gone.
// None of the above rests on their answer.
//
// Lock order: a Quorum's mutex is never held together with a Writer's.
// docs/journal.md explains the protocol.
package journal

import (
	"context"
	"errors"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/journal/internal/node"
	"github.com/steadfs/steadfs/journal/internal/record"
)

// MaxRecord bounds a record's data.
const MaxRecord = record.MaxData

// Record is one entry of the history. The one that opens an epoch has no Data.
// Whoever is given a record may keep it.
type Record struct {
	Txid  ids.Txid
	Epoch ids.Epoch
	Data  []byte
	// Follows is the epoch of the record before, if that is known.
	Follows ids.Epoch
}

// ErrRenew ends a Writer whose owner should call Lead again, with Succeeds.
var ErrRenew = errors.New("a new epoch is needed")

// RunNode runs the JournalNode env.Name until ctx ends.
func RunNode(ctx context.Context, env daemon.Env) error { return node.Run(ctx, env) }

// retryEvery spaces attempts on a node that has failed.
const retryEvery = 25 * time.Millisecond

func nudge(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
