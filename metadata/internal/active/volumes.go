package active

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/pipeline"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// volumes serves the calls about volumes and snapshots.
type volumes struct {
	*parts
	reservations reservations

	// moving is held while a state.Move is driven on, and guards why the last one was refused.
	// It comes before the pipeline's lock.
	moving    sync.Mutex
	refusedID uint64
	refusal   error
}

func (s service) registerVolumes() {
	query(s, wire.GetVolume, state.View.GetVolume)
	query(s, wire.ListUsers, state.View.Users)
	query(s, wire.Diff, state.View.Diff)
	change(s, wire.DeleteSnapshot, (*state.Tx).DeleteSnapshot)
	change(s, wire.RenameSnapshot, (*state.Tx).RenameSnapshot)

	of := func(t *Term) *volumes { return t.volumes }
	handle(s, wire.ListVolumes, of, (*volumes).listVolumes)
	handle(s, wire.CreateVolume, of, (*volumes).createVolume)
	handle(s, wire.SetVolume, of, (*volumes).setVolume)
	handle(s, wire.RemoveVolume, of, (*volumes).removeVolume)
	handle(s, wire.GetSpaceAt, of, (*volumes).getSpaceAt)
	handle(s, wire.Reserve, of, (*volumes).reserve)
	handle(s, wire.CreateSnapshot, of, (*volumes).createSnapshot)
	handle(s, wire.ListSnapshots, of, (*volumes).listSnapshots)
	handle(s, wire.ListKept, of, (*volumes).listKept)
}

func (v *volumes) listVolumes(ctx context.Context, r *wire.VolumesRequest) (*wire.VolumesReply, error) {
	return pipeline.Read(ctx, v.pipeline, func(view state.View) (*wire.VolumesReply, error) {
		if reach := rpc.PeerOf(ctx).Volumes; reach.Limited() {
			return view.ListReachable(reach, r), nil
		}
		return view.ListVolumes(r)
	})
}

// unowned runs a change that needs directories given back. Meanwhile no client gets any, or a
// busy one would make new ones as fast as the old were taken.
func unowned[Reply any](ctx context.Context, p *parts, r *wire.VolumeRequest, run func(*state.Tx, *wire.VolumeRequest) (*Reply, error)) (*Reply, error) {
	try := func() (*Reply, error) {
		return pipeline.Once(ctx, p.pipeline, r.Call, func(tx *state.Tx) (*Reply, error) { return run(tx, r) })
	}
	reply, err := try()
	if _, owned := errors.AsType[state.ExclusiveError](err); !owned {
		return reply, err
	}
	p.recalling.Add(1)
	defer p.recalling.Add(-1)
	for ; ; reply, err = try() {
		exclusive, owned := errors.AsType[state.ExclusiveError](err)
		if !owned {
			return reply, err
		}
		if err := p.takeBack(ctx, exclusive.Dir); err != nil {
			return nil, err
		}
	}
}

func (v *volumes) createVolume(ctx context.Context, r *wire.VolumeRequest) (*wire.VolumeInfo, error) {
	begun, err := unowned(ctx, v.parts, r, (*state.Tx).CreateVolume)
	if err != nil {
		return nil, err
	}
	v.moving.Lock()
	defer v.moving.Unlock()
	if err := v.finishMove(); err != nil {
		return nil, err
	}
	return pipeline.Read(ctx, v.pipeline, func(view state.View) (*wire.VolumeInfo, error) {
		switch {
		case view.Volume(ids.Volume(begun.Id)) != nil:
			return view.GetVolume(&wire.InodeRequest{Inode: r.Inode})
		case v.refusedID == begun.Id:
			return nil, v.refusal
		}
		return nil, errs.CrossVolume.Errorf("files in it also have hard links outside it: try again to see one")
	})
}

func (v *volumes) setVolume(ctx context.Context, r *wire.VolumeRequest) (*wire.VolumeInfo, error) {
	return unowned(ctx, v.parts, r, (*state.Tx).SetVolume)
}

func (v *volumes) removeVolume(ctx context.Context, r *wire.VolumeRequest) (*wire.Empty, error) {
	reply, err := unowned(ctx, v.parts, r, (*state.Tx).RemoveVolume)
	if err != nil {
		return nil, err
	}
	v.moving.Lock()
	defer v.moving.Unlock()
	return reply, v.finishMove()
}

// resumeMove finishes what a caller or an earlier term has left.
func (v *volumes) resumeMove() error {
	if !v.moving.TryLock() {
		return nil
	}
	defer v.moving.Unlock()
	if err := v.finishMove(); !errors.Is(err, errs.ReadOnly) {
		return err
	}
	return nil
}

func (v *volumes) finishMove() error {
	var move *state.Move
	var refusal error
	err := v.pipeline.Peek(func(view state.View) error {
		if move = view.Moving(); move == nil {
			return nil
		}
		if move.Checking && writable(view) == nil {
			refusal = view.CheckMove(move)
		}
		return writable(view)
	})
	if err != nil || move == nil {
		return err
	}
	if move.Checking {
		v.refusedID, v.refusal = move.To, refusal
		err = v.pipeline.Background("CheckVolume", func(tx *state.Tx) error { return tx.Checked(move.To, refusal == nil) })
	}
	return cmp.Or(err, v.pipeline.Background("SpreadVolume", (*state.Tx).SpreadVolume))
}

// space counts as free what undo keeps, as that yields.
func (p *parts) space(v state.View) *wire.Space {
	space, totals := p.Blocks.Space(p.policy), v.Totals()
	space.Inodes, space.Free = totals.Inodes, min(space.Free+totals.UndoBytes, space.Total)
	return space
}

func (v *volumes) getSpaceAt(ctx context.Context, r *wire.InodeRequest) (*wire.Space, error) {
	return pipeline.Read(ctx, v.pipeline, func(view state.View) (*wire.Space, error) {
		space := v.space(view)
		view.LimitSpace(space, r.Inode, rpc.PeerOf(ctx).Volumes.Limited())
		return space, nil
	})
}

// createSnapshot first has write-behind mounts commit what they have reported as done in the
// volume. A directory that was itself not committed yet is known only by the second round.
func (v *volumes) createSnapshot(ctx context.Context, r *wire.SnapshotRequest) (*wire.SnapshotInfo, error) {
	for range 2 {
		if err := v.collectWriteBehind(ctx, ids.Inode(r.Inode)); err != nil {
			return nil, err
		}
	}
	return pipeline.Once(ctx, v.pipeline, r.Call, func(tx *state.Tx) (*wire.SnapshotInfo, error) { return tx.CreateSnapshot(r) })
}

func (v *volumes) collectWriteBehind(ctx context.Context, top ids.Inode) error {
	leases := map[ids.Inode]state.Lease{}
	err := v.pipeline.Peek(func(view state.View) error {
		for _, dir := range v.callbacks.Owned() {
			lease := view.Lease(dir)
			if s, err := view.Session(lease.Holder); err == nil && s.Info.GetWriteBehind() && view.InVolume(dir, top) {
				leases[dir] = lease
			}
		}
		return nil
	})
	return cmp.Or(err, v.sessions.Collect(ctx, leases))
}

var errUndoIsForAdmins = errs.Denied.Errorf("undo snapshots can be read only with an admin's certificate")

func (v *volumes) listSnapshots(ctx context.Context, r *wire.SnapshotsRequest) (*wire.SnapshotsReply, error) {
	if r.Undo && !rpc.PeerOf(ctx).Role.Covers(credentials.Admin) {
		return nil, errUndoIsForAdmins
	}
	return pipeline.Read(ctx, v.pipeline, func(view state.View) (*wire.SnapshotsReply, error) { return view.ListSnapshots(r) })
}

// refuseUndo keeps a caller out of undo snapshots, whose inodes' numbers can be guessed.
func refuseUndo(v state.View, uses []wire.Use) error {
	for _, u := range uses {
		if v.InUndo(ids.Inode(u.Inode)) {
			return errUndoIsForAdmins
		}
	}
	return nil
}

func (v *volumes) listKept(ctx context.Context, r *wire.KeptRequest) (*wire.KeptReply, error) {
	return pipeline.Read(ctx, v.pipeline, func(view state.View) (*wire.KeptReply, error) {
		return view.Kept(r, func(b *state.Block) *wire.BlockHealth {
			health := v.warden.Assess(b)
			v.sign(ctx, health.Block, credentials.Read)
			return health
		}), nil
	})
}

// tend takes and deletes the snapshots that are due.
func (v *volumes) tend() error {
	var due []ids.Volume
	mayGrow := v.roomToGrow() == nil
	err := v.pipeline.Peek(func(view state.View) error {
		if view.Level() >= wire.LevelHolds {
			due = view.Due(time.Now(), mayGrow)
		}
		return nil
	})
	for _, id := range due {
		failure := v.unlessSafe("TendVolume", func(tx *state.Tx) error { return tx.Tend(id, mayGrow) })
		if errors.Is(failure, errs.TooBig) {
			v.Log.Error("cannot take a snapshot", "volume", id, "error", failure)
		} else if failure != nil {
			return failure
		}
	}
	return err
}

// release runs by itself, as it can take long.
func (v *volumes) release() error {
	return errors.Join(v.unlessSafe("CountUsage", (*state.Tx).CountUsage), v.unlessSafe("ReleaseSnapshots", (*state.Tx).ReleaseSnapshots))
}
