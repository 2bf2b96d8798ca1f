package csi

import (
	"cmp"
	"context"
	"errors"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/steadfs/steadfs/csi/internal/store"
	"github.com/steadfs/steadfs/internal/base/errs"
)

func describeSnapshot(s store.Snapshot) *spec.Snapshot {
	return &spec.Snapshot{SnapshotId: string(s.Name), SourceVolumeId: s.Volume.String(), SizeBytes: s.Size, CreationTime: timestamppb.New(s.Taken), ReadyToUse: true}
}

func snapshotName(id string) (store.Name, error) {
	if name, ours := store.ParseName(id); ours {
		return name, nil
	}
	return "", cmp.Or(need("a snapshot id", id != ""), errs.NotFound.Errorf("there is no snapshot %q", id))
}

func (c *controller) CreateSnapshot(ctx context.Context, r *spec.CreateSnapshotRequest) (*spec.CreateSnapshotResponse, error) {
	id, err := ownID(r.SourceVolumeId)
	if err = cmp.Or(need("a name", r.Name != ""), need("a source volume id", r.SourceVolumeId != ""), err); err != nil {
		return nil, err
	}
	if own := ownParameters(r.Parameters); len(own) > 0 {
		return nil, errs.Invalid.Errorf("a snapshot has no parameters: leave out %q", own[0])
	}
	name := store.NameOf(r.Name)
	return change(ctx, c, "snapshot", name, func(ctx context.Context, s *store.Store) (*spec.CreateSnapshotResponse, error) {
		taken, err := s.CreateSnapshot(ctx, name, id)
		return &spec.CreateSnapshotResponse{Snapshot: describeSnapshot(taken)}, err
	})
}

func (c *controller) DeleteSnapshot(ctx context.Context, r *spec.DeleteSnapshotRequest) (*spec.DeleteSnapshotResponse, error) {
	name, ours := store.ParseName(r.SnapshotId)
	if !ours {
		return new(spec.DeleteSnapshotResponse), need("a snapshot id", r.SnapshotId != "")
	}
	return change(ctx, c, "snapshot", name, func(ctx context.Context, s *store.Store) (*spec.DeleteSnapshotResponse, error) {
		return new(spec.DeleteSnapshotResponse), s.DeleteSnapshot(ctx, name)
	})
}

func (c *controller) GetSnapshot(ctx context.Context, r *spec.GetSnapshotRequest) (*spec.GetSnapshotResponse, error) {
	name, err := snapshotName(r.SnapshotId)
	if err != nil {
		return nil, err
	}
	s, err := c.cluster.session(ctx)
	if err != nil {
		return nil, err
	}
	found, err := s.store.Snapshot(ctx, name)
	return &spec.GetSnapshotResponse{Snapshot: describeSnapshot(found)}, err
}

func (c *controller) ListSnapshots(ctx context.Context, r *spec.ListSnapshotsRequest) (*spec.ListSnapshotsResponse, error) {
	s, from, err := c.beginPage(ctx, r.StartingToken, r.MaxEntries)
	if err != nil {
		return nil, err
	}
	reply := new(spec.ListSnapshotsResponse)
	volume, ours := store.ParseID(r.SourceVolumeId)
	switch {
	case r.SourceVolumeId != "" && !ours:
	case r.SnapshotId != "":
		one, err := c.GetSnapshot(ctx, &spec.GetSnapshotRequest{SnapshotId: r.SnapshotId})
		if err != nil && !errors.Is(err, errs.NotFound) {
			return nil, err
		} else if err == nil && (!ours || one.Snapshot.SourceVolumeId == r.SourceVolumeId) {
			reply.Entries = append(reply.Entries, &spec.ListSnapshotsResponse_Entry{Snapshot: one.Snapshot})
		}
	default:
		all, next, err := s.store.Snapshots(ctx, volume, from, int(r.MaxEntries))
		if reply.NextToken = tokenOf(next); err != nil {
			return nil, err
		}
		for _, one := range all {
			reply.Entries = append(reply.Entries, &spec.ListSnapshotsResponse_Entry{Snapshot: describeSnapshot(one)})
		}
	}
	return reply, nil
}
