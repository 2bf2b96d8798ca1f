// Package fsck checks that files can be read, and salvages those that cannot.
//
// A check runs beside writers, repair and the compactor, so it never trusts a
// block's health alone: a file is called corrupt only if its extents, fetched
// again, name bytes that cannot be read. Memory grows by a few words for each
// block, and by a path for each file that is open or corrupt.
package fsck

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"syscall"

	"github.com/steadfs/steadfs/blocks"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Options adjusts Check. The zero value reads only blocks that seem unreadable.
type Options struct {
	// Audit checks the whole namespace against itself.
	Audit bool
	// Verify reads every shard, and checks its checksums and the parity.
	Verify bool
	// Progress is told how many bytes of blocks have been verified.
	Progress func(done, total int64)
	// Visit is called for each regular file, in order of path.
	Visit func(*File)
}

// Report is what a check found. A file counts once for each of its names.
type Report struct {
	Directories, Files, Symlinks int
	Bytes                        int64
	// Blocks counts those that the files name. A degraded one is readable, but
	// survives fewer losses than its policy asks; a missing one is not readable.
	Blocks, CodedBlocks, DegradedBlocks, MissingBlocks int
	// BadShards counts those that Verify found damaged, absent or out of reach.
	BadShards int
	// Corrupt lists the files that cannot be read in full.
	Corrupt []*File
	Open    []string
	// Problems are contradictions in the whole namespace or among a block's shards, and
	// bytes that only snapshots have and that cannot be read.
	Problems         []string
	DataNodes, Racks int
	// SafeMode says why safe mode is on, if it is.
	SafeMode string
}

// Healthy reports whether all data is readable and nothing is contradictory.
func (r *Report) Healthy() bool { return len(r.Corrupt)+len(r.Problems) == 0 }

// File is one name of a regular file.
type File struct {
	Path string
	Attr *wire.Attr
	Open bool
	// Blocks is in the order of the file. It is set only during Options.Visit.
	Blocks []*Block
	// Missing lists the blocks from which some of the file's bytes cannot be read.
	Missing []uint64
	// Awaited means that DataNodes which have only just gone silent hold those bytes.
	Awaited bool
}

// Block is a block's health.
type Block struct {
	*wire.BlockHealth
	// Faults is what Verify found, and is set only the first time a block is met.
	Faults []blocks.Fault
}

// Checker checks one cluster. Close it.
type Checker struct {
	nameNodes rpc.Caller
	blocks    *blocks.Client
}

// New returns a checker that asks nameNodes.
func New(env daemon.Env, nameNodes rpc.Caller) *Checker {
	quiet := slog.New(slog.DiscardHandler) // the report says it all
	return &Checker{nameNodes, blocks.NewClient(env.Endpoint(), quiet).RenewTokens(nameNodes)}
}

// Close frees the connections to DataNodes.
func (c *Checker) Close() { c.blocks.Close() }

// check is one run.
type check struct {
	*Checker
	Options
	report      Report
	states      map[string]string // of the DataNodes
	seen        map[uint64]verdict
	done, total int64
}

type verdict uint8

const (
	unseen verdict = iota
	sound
	degraded
	// suspect means that each file's part of the block has to be tried.
	suspect
	missing
)

// Check examines the files at or below a path, which has no symbolic links. An
// error means that it could not reach a verdict.
func (c *Checker) Check(ctx context.Context, path string, options Options) (*Report, error) {
	k := &check{Checker: c, Options: options, seen: map[uint64]verdict{}}
	if err := k.survey(ctx); err != nil {
		return nil, err
	}
	if k.Verify && k.Progress != nil {
		if err := k.measure(ctx, path); err != nil {
			return nil, err
		}
	}
	directories, err := c.walk(ctx, path, func(f *File) error { return k.file(ctx, f) })
	if err != nil {
		return nil, err
	}
	if strings.Trim(path, "/") == "" {
		if err := k.history(ctx); err != nil {
			return nil, err
		}
	}
	if k.report.Directories = directories; k.Audit {
		audit, err := wire.Audit.Call(ctx, c.nameNodes, new(wire.Empty))
		if err != nil {
			return nil, fmt.Errorf("cannot audit the namespace: %w", err)
		}
		k.report.Problems = append(k.report.Problems, audit.Problems...)
	}
	for _, v := range k.seen {
		switch v {
		case degraded, suspect:
			k.report.DegradedBlocks++
		case missing:
			k.report.MissingBlocks++
		}
	}
	return &k.report, nil
}

func (k *check) survey(ctx context.Context) error {
	cluster, err := wire.Report.Call(ctx, k.nameNodes, new(wire.Empty))
	racks := map[string]bool{}
	k.states = map[string]string{}
	for _, n := range cluster.GetDatanodes() {
		if k.states[n.Name] = n.State; n.State == wire.DataNodeLive {
			k.report.DataNodes++
			racks[n.Rack] = true
		}
	}
	k.report.Racks, k.report.SafeMode = len(racks), cluster.GetSafeMode()
	return err
}

func (k *check) measure(ctx context.Context, path string) error {
	counted := map[uint64]bool{}
	_, err := k.walk(ctx, path, func(f *File) error {
		for _, b := range f.Blocks {
			if !counted[b.Block.Id] {
				counted[b.Block.Id] = true
				k.total += b.Block.Length
			}
		}
		return nil
	})
	return err
}

func (k *check) file(ctx context.Context, f *File) error {
	if kind := f.Attr.Mode & syscall.S_IFMT; kind != syscall.S_IFREG {
		if kind == syscall.S_IFLNK {
			k.report.Symlinks++
		}
		return nil
	}
	k.report.Files++
	k.report.Bytes += f.Attr.Size
	if f.Open {
		k.report.Open = append(k.report.Open, f.Path)
	}
	for _, b := range f.Blocks {
		if err := k.block(ctx, b); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(f.Blocks, func(b *Block) bool { return k.seen[b.Block.Id] >= suspect }) {
		if err := k.probe(ctx, f); err != nil {
			return err
		}
	}
	if len(f.Missing) > 0 {
		k.report.Corrupt = append(k.report.Corrupt, f)
	}
	if k.Visit != nil {
		k.Visit(f)
	}
	f.Blocks = nil
	return nil
}

func (k *check) block(ctx context.Context, b *Block) error {
	id := b.Block.Id
	if k.seen[id] != unseen {
		return nil
	}
	if k.report.Blocks++; !b.Block.Layout.Value().Replicated() {
		k.report.CodedBlocks++
	}
	readable, lost := b.Tolerance >= 0, int32(0)
	if k.Verify {
		verified, err := k.verify(ctx, b)
		if err != nil {
			return err
		}
		readable, lost = readable && verified, int32(len(b.Faults))
	}
	switch {
	case !readable:
		k.seen[id] = suspect
	case b.Tolerance-lost < b.Wanted:
		k.seen[id] = degraded
	default:
		k.seen[id] = sound
	}
	return nil
}

func (k *check) verify(ctx context.Context, b *Block) (readable bool, err error) {
	if b.Faults, readable, err = k.blocks.Verify(ctx, k.reachable(b.Block)); err != nil {
		return false, err
	}
	// Shards go when the block has been copied, moved or freed meanwhile, and their
	// ends go each time that it is shortened.
	for last := (*wire.Block)(nil); len(b.Faults) > 0; {
		now, err := k.locate(ctx, b.Block.Id)
		if err != nil {
			return false, err
		}
		if now == nil {
			b.Faults = nil
			break
		}
		if last != nil && now.Generation == last.Generation {
			break
		}
		if b.Faults, readable, err = k.blocks.Verify(ctx, k.reachable(now)); err != nil {
			return false, err
		}
		last = now
	}
	k.report.BadShards += len(b.Faults)
	for _, f := range b.Faults {
		if errors.Is(f.Err, blocks.ErrDisagrees) && len(k.report.Problems) < wire.MaxBatch {
			k.report.Problems = append(k.report.Problems, fmt.Sprintf("%s: %v", f.Node, f.Err))
		}
	}
	if k.done += b.Block.Length; k.Progress != nil {
		k.Progress(k.done, max(k.done, k.total))
	}
	return readable, nil
}

// locate returns nil if no file or snapshot names the block any more.
func (k *check) locate(ctx context.Context, id uint64) (*wire.Block, error) {
	for {
		page, err := wire.References.Call(ctx, k.nameNodes, &wire.ReferencesRequest{Block: id, History: true})
		if err != nil || len(page.References) == 0 || page.Block != nil {
			return page.GetBlock(), err
		}
		r := page.References[0]
		reply, err := wire.GetExtents.Call(ctx, k.nameNodes, &wire.ExtentsRequest{Inode: r.Inode, Offset: r.Extent.Offset, Limit: 1})
		if err != nil && !errors.Is(err, errs.Stale) {
			return nil, err
		}
		if found := reply.GetBlocks(); len(found) > 0 && found[0].Id == id {
			return found[0], nil
		}
	}
}

// reachable leaves out the nodes that are not live, each of which would cost a wait.
func (k *check) reachable(b *wire.Block) *wire.Block {
	shards := slices.DeleteFunc(slices.Clone(b.Shards), func(at *wire.Location) bool { return at.Silent && k.states[at.Node] != wire.DataNodeLive })
	return &wire.Block{Id: b.Id, Layout: b.Layout, Generation: b.Generation, Length: b.Length, Sealed: b.Sealed, Lost: b.Lost, Shards: shards, Token: b.Token}
}
