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
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/steadfs/steadfs/blocks/internal/datanode"
	"github.com/steadfs/steadfs/blocks/internal/fetch"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// RunDataNode runs the DataNode that env names until ctx ends.
func RunDataNode(ctx context.Context, env daemon.Env) error { return datanode.Run(ctx, env) }

// maxUnsent bounds the encoded bytes that all of a client's writers hold.
const maxUnsent = 64 << 20

// Client reads and writes blocks. It is safe for concurrent use.
type Client struct {
	pool   *fetch.Pool
	unsent *semaphore.Weighted
	held   atomic.Int64 // how much of unsent is taken
	// lags is of the time that nodes take over a write after their peers are done.
	lags fetch.Latency
	// wrote has, by address, when each DataNode last finished a write.
	wrote sync.Map
}

// NewClient returns a client of the cluster's DataNodes. Close it.
func NewClient(endpoint rpc.Endpoint, log *slog.Logger) *Client {
	return &Client{pool: fetch.NewPool(endpoint, log), unsent: semaphore.NewWeighted(maxUnsent)}
}

// RenewTokens makes reads replace an expired token, for an admin or a node whose
// work outlasts one. Call it before any read. It returns c.
func (c *Client) RenewTokens(nameNodes rpc.Caller) *Client {
	c.pool.Renew = func(ctx context.Context, block ids.Block) ([]byte, error) {
		reply, err := wire.GetToken.Call(ctx, nameNodes, &wire.TokenRequest{Block: uint64(block)})
		return reply.GetToken(), err
	}
	return c
}

// WroteWithin reports whether a DataNode has finished a write so lately.
func (c *Client) WroteWithin(address string, d time.Duration) bool {
	when, known := c.wrote.Load(address)
	return known && time.Since(when.(time.Time)) < d
}

// Answers reports whether a DataNode takes a connection before ctx ends.
func (c *Client) Answers(ctx context.Context, address string) bool {
	conn, err := c.pool.Dial(ctx, address)
	return err == nil && conn.Close() == nil
}

// Close fails all calls, its writers' too, and waits for the client's goroutines.
func (c *Client) Close() { c.pool.Close() }
