// Package blocks stores blocks on DataNodes: erasure coding, shard transfer and
// the DataNode itself.
//
// A block grows by whole stripes, and an append never rewrites earlier bytes or
// their checksums. The writer makes the checksums and the reader verifies them
// before decoding, so a read gives what was written or an error. Generations
// fence appends, never reads. docs/storage-format.md has the bytes.
package blocks

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/steadfs/steadfs/internal/daemon"
	"github.com/steadfs/steadfs/internal/errs"
	"github.com/steadfs/steadfs/internal/ids"
	"github.com/steadfs/steadfs/internal/rpc"
	"github.com/steadfs/steadfs/internal/wire"
)

// RunDataNode runs the DataNode that env names until ctx ends.
func RunDataNode(context.Context, daemon.Env) error { return errs.Unsupported }

// Client reads and writes blocks. It is safe for concurrent use.
type Client struct{}

// NewClient returns a client of the cluster's DataNodes. Close it.
func NewClient(rpc.Endpoint, *slog.Logger) *Client { return &Client{} }

// Close fails all calls and waits for the client's goroutines.
func (c *Client) Close() {}

// Read makes one attempt to fill p from offset in the block. It fails with
// errs.Unavailable if it may succeed once nodes return, errs.Stale if the shards
// are no longer where b says, and errs.Corrupt if too many are damaged.
// The range must be synced; b.Length is not consulted.
func (c *Client) Read(context.Context, *wire.Block, int64, []byte) error { return errs.Unsupported }

// Fault is one shard that is missing, damaged or out of reach.
type Fault struct {
	// Node is empty if the column has no location.
	Node   ids.Node
	Column ids.Column
	Err    error
}

// Verify reads every shard up to b.Length and checks checksums and parity.
func (c *Client) Verify(context.Context, *wire.Block) (faults []Fault, readable bool, err error) {
	return nil, false, errs.Unsupported
}

// ErrFull means that the data does not fit the block. Nothing was written, and
// the Writer still takes smaller appends.
var ErrFull = errors.New("the block is full")

// WriteError names the nodes that failed a write.
type WriteError struct {
	Nodes []ids.Node
	Err   error
}

func (e *WriteError) Error() string { return fmt.Sprintf("cannot write to %v: %v", e.Nodes, e.Err) }
func (e *WriteError) Unwrap() error { return e.Err }

// Writer appends to one newly allocated block. It is safe for concurrent use.
// After a *WriteError every later append fails with it.
type Writer struct{}

// Write returns the block's only writer, without waiting. Close it.
func (c *Client) Write(*wire.Block) *Writer { return &Writer{} }

// Append adds the concatenation of data, padded with zeros to whole stripes, and
// returns where it starts. It returns once the bytes are sent, or with sync once
// they and all before them are durable on every node. It keeps no hold on data.
func (w *Writer) Append(context.Context, [][]byte, bool) (offset int64, err error) {
	return 0, errs.Unsupported
}

// Sync makes every append that has returned durable, and returns the length
// that is known to be durable on every node, even with an error.
func (w *Writer) Sync(context.Context) (syncedLength int64, err error) { return 0, errs.Unsupported }

// Length is the block's length with every append so far, synced or not.
func (w *Writer) Length() int64 { return 0 }

// Close fails all calls and frees the connections. It neither syncs nor seals.
func (w *Writer) Close() {}
