// Package election keeps the lock and the breadcrumb that ZKFCs compete for.
//
// An election is one State that changes only by compare-and-swap, and whose
// lock lapses when its holder falls silent. It has no policy: the controller
// decides who may take the lock, and under which number.
package election

import (
	"context"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
)

// The names are HDFS's.
const (
	LockName       = "ActiveStandbyElectorLock"
	BreadcrumbName = "ActiveBreadCrumb"
)

const format = 1

// State is what the candidates share.
type State struct {
	// Holder has the lock; empty if nobody does.
	Holder ids.Node
	// Number is that of the latest grant. It outlasts the lock.
	Number ids.Election
	// Breadcrumb names the NameNode that may be active.
	Breadcrumb ids.Node
}

// View is a State as one candidate saw it.
type View struct {
	State
	// Mine tells the candidate's own lock from its predecessor's.
	Mine bool
	// Stamp means something only to the Election that made the view.
	Stamp any
}

// Election is one candidate's part in an election. It is safe for concurrent use.
type Election interface {
	// Look returns the state, or why it cannot be known.
	Look(ctx context.Context) (View, error)
	// Changed receives when Look may have something new to say.
	Changed() <-chan struct{}
	// Swap replaces the state, or fails with errs.Busy if it is no longer from.
	// to.Holder is the candidate or empty. After any other error it may have happened.
	Swap(ctx context.Context, from View, to State) (View, error)
	// Close leaves the election. A lock that is still held lapses.
	Close()
}

var errChanged = errs.Busy.Errorf("the election's state has changed")

// signal is a Changed channel: changes that nobody has read yet merge into one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) Changed() <-chan struct{} { return s }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// admit refuses a state that is not this cluster's to change.
func admit(where string, foundFormat int, found, cluster ids.Cluster, cure string) error {
	if foundFormat > format {
		return errs.TooNew.Errorf("%s has format %d and this steadfs reads up to %d: upgrade it", where, foundFormat, format)
	}
	if found != cluster {
		return errs.WrongCluster.Errorf("%s belongs to cluster %q, not %q: %s", where, found, cluster, cure)
	}
	return nil
}
