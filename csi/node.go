package csi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/steadfs/steadfs/csi/internal/mounts"
	"github.com/steadfs/steadfs/csi/internal/seal"
	"github.com/steadfs/steadfs/internal/base/errs"
)

// tendPatience is how long one mount may keep the others from being brought up to date.
const tendPatience = time.Minute

type node struct {
	spec.UnimplementedNodeServer
	id     string
	tasks  *tasks
	mounts *mounts.Table
	// controller is nil unless this process has an admin's credentials.
	controller *controller
}

func mountOf(handle string) string { return fmt.Sprintf("the mount of %q", handle) }

func (n *node) change(ctx context.Context, handle string, work func(context.Context) error) error {
	return n.tasks.do(ctx, mountOf(handle), work)
}

// tend gives each mount this driver's program and config file, one mount at a time.
func (n *node) tend(ctx context.Context) error {
	handles, err := n.mounts.Handles()
	for _, handle := range handles {
		ctx, cancel := context.WithTimeout(ctx, tendPatience)
		failure := n.change(ctx, handle, func(ctx context.Context) error { return n.mounts.Tend(ctx, handle) })
		if cancel(); failure != nil {
			err = errors.Join(err, fmt.Errorf("%q: %w", handle, failure))
		}
	}
	return err
}

func (n *node) NodeGetInfo(context.Context, *spec.NodeGetInfoRequest) (*spec.NodeGetInfoResponse, error) {
	if n.controller != nil {
		return &spec.NodeGetInfoResponse{NodeId: n.id}, nil
	}
	return &spec.NodeGetInfoResponse{NodeId: n.id + keySeparator + n.mounts.Key.Address().String()}, nil
}

func (*node) NodeGetCapabilities(context.Context, *spec.NodeGetCapabilitiesRequest) (*spec.NodeGetCapabilitiesResponse, error) {
	reply := new(spec.NodeGetCapabilitiesResponse)
	for _, can := range []spec.NodeServiceCapability_RPC_Type{
		spec.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME,
		spec.NodeServiceCapability_RPC_GET_VOLUME_STATS,
		spec.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP,
		spec.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
		spec.NodeServiceCapability_RPC_GET_VOLUME_HEALTH,
	} {
		reply.Capabilities = append(reply.Capabilities,
			&spec.NodeServiceCapability{Type: &spec.NodeServiceCapability_Rpc{Rpc: &spec.NodeServiceCapability_RPC{Type: can}}})
	}
	return reply, nil
}

func needPlace(handle, kind, path string) error {
	return cmp.Or(need("a volume id", handle != ""), need("an absolute "+kind+" path", filepath.IsAbs(path)))
}

func (n *node) NodeStageVolume(ctx context.Context, r *spec.NodeStageVolumeRequest) (*spec.NodeStageVolumeResponse, error) {
	access, err := accessOf(r.VolumeCapability)
	if err = cmp.Or(needPlace(r.VolumeId, "staging", r.StagingTargetPath), err); err != nil {
		return nil, err
	}
	return new(spec.NodeStageVolumeResponse), n.change(ctx, r.VolumeId, func(life context.Context) error {
		return n.mounts.Stage(life, r.VolumeId, r.StagingTargetPath, access, func() (seal.Pass, error) { return n.pass(ctx, r, access.IsReadOnly()) })
	})
}

func (n *node) NodeUnstageVolume(ctx context.Context, r *spec.NodeUnstageVolumeRequest) (*spec.NodeUnstageVolumeResponse, error) {
	if err := needPlace(r.VolumeId, "staging", r.StagingTargetPath); err != nil {
		return nil, err
	}
	return new(spec.NodeUnstageVolumeResponse), n.change(ctx, r.VolumeId, func(ctx context.Context) error {
		return n.mounts.Unstage(ctx, r.VolumeId, r.StagingTargetPath)
	})
}

func (n *node) NodePublishVolume(ctx context.Context, r *spec.NodePublishVolumeRequest) (*spec.NodePublishVolumeResponse, error) {
	access, err := accessOf(r.VolumeCapability)
	if err = cmp.Or(needPlace(r.VolumeId, "target", r.TargetPath), err); err != nil {
		return nil, err
	}
	if r.StagingTargetPath == "" {
		return nil, errs.InUse.Errorf("the request has no staging path: stage the volume first")
	}
	if r.Readonly {
		access = access.ReadOnly()
	}
	if access.Group != nil && !access.IsReadOnly() {
		if err := n.share(ctx, r, access); err != nil {
			return nil, err
		}
	}
	return new(spec.NodePublishVolumeResponse), n.change(ctx, r.VolumeId, func(ctx context.Context) error {
		return n.mounts.Publish(ctx, r.VolumeId, r.StagingTargetPath, r.TargetPath, access)
	})
}

// share is no part of staging, which cannot know that a pod only reads. It takes a turn of its
// own, as it may wait for the cluster, and other pods must be able to leave meanwhile.
func (n *node) share(ctx context.Context, r *spec.NodePublishVolumeRequest, access mounts.Access) error {
	done, err := run(ctx, n.tasks, mountOf(r.VolumeId), func(ctx context.Context) (bool, error) {
		return n.mounts.Prepare(ctx, r.VolumeId, r.StagingTargetPath, r.TargetPath, access)
	})
	if done || err != nil {
		return err
	}
	return n.tasks.do(ctx, fmt.Sprintf("the group of %q", r.VolumeId), func(ctx context.Context) error {
		return n.mounts.Share(ctx, r.VolumeId, r.StagingTargetPath, *access.Group)
	})
}

func (n *node) NodeUnpublishVolume(ctx context.Context, r *spec.NodeUnpublishVolumeRequest) (*spec.NodeUnpublishVolumeResponse, error) {
	if err := needPlace(r.VolumeId, "target", r.TargetPath); err != nil {
		return nil, err
	}
	return new(spec.NodeUnpublishVolumeResponse), n.change(ctx, r.VolumeId, func(context.Context) error {
		return n.mounts.Unpublish(r.VolumeId, r.TargetPath)
	})
}

func (n *node) NodeGetVolumeStats(ctx context.Context, r *spec.NodeGetVolumeStatsRequest) (*spec.NodeGetVolumeStatsResponse, error) {
	if err := cmp.Or(need("a volume id", r.VolumeId != ""), need("a volume path", r.VolumePath != "")); err != nil {
		return nil, err
	}
	usage, err := n.mounts.Probe(ctx, r.VolumeId, r.VolumePath, healthPatience)
	if err != nil {
		return nil, err
	}
	describe := func(unit spec.VolumeUsage_Unit, a mounts.Amount) *spec.VolumeUsage {
		return &spec.VolumeUsage{Unit: unit, Total: a.Total, Used: a.Total - a.Free, Available: a.Free}
	}
	return &spec.NodeGetVolumeStatsResponse{Usage: []*spec.VolumeUsage{describe(spec.VolumeUsage_BYTES, usage.Bytes), describe(spec.VolumeUsage_INODES, usage.Inodes)}}, nil
}
