// Package journal is the quorum journal. Only its declarations exist so far.
package journal

import (
	"context"
	"errors"

	"github.com/steadfs/steadfs/internal/daemon"
	"github.com/steadfs/steadfs/internal/ids"
)

const MaxRecord = 4 << 20

type Record struct {
	Txid  ids.Txid
	Epoch ids.Epoch
	Data  []byte
}

var ErrRenew = errors.New("a JournalNode that lost data needs a new epoch")

type LeadOptions struct {
	Applied  ids.Txid
	Succeeds ids.Epoch
	Restore  bool
	AtLeast  ids.Epoch
}

type Quorum struct{}
type Writer struct{}

var errTodo = errors.ErrUnsupported

func RunNode(ctx context.Context, env daemon.Env) error { return errTodo }
func Connect(env daemon.Env) *Quorum                    { return &Quorum{} }
func (q *Quorum) Close()                                {}
func (q *Quorum) Reachable() error                      { return errTodo }
func (q *Quorum) Tail(ctx context.Context, after ids.Txid, apply func([]Record) error) error {
	return errTodo
}
func (q *Quorum) First() ids.Txid                                          { return 0 }
func (q *Quorum) Lead(ctx context.Context, o LeadOptions) (*Writer, error) { return nil, errTodo }
func (w *Writer) Epoch() ids.Epoch                                         { return 0 }
func (w *Writer) Start() ids.Txid                                          { return 0 }
func (w *Writer) CatchUp(ctx context.Context, after ids.Txid, apply func([]Record) error) error {
	return errTodo
}
func (w *Writer) Append(data []byte) (ids.Txid, error)                            { return 0, errTodo }
func (w *Writer) Committed(ctx context.Context, after ids.Txid) (ids.Txid, error) { return 0, errTodo }
func (w *Writer) Confirm(ctx context.Context) error                               { return errTodo }
func (w *Writer) Trim(wanted, own ids.Txid)                                       {}
func (w *Writer) Done() <-chan struct{}                                           { return nil }
func (w *Writer) Err() error                                                      { return errTodo }
func (w *Writer) Close()                                                          {}
