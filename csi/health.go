package csi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/steadfs/steadfs/client"
	"github.com/steadfs/steadfs/csi/internal/mounts"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// healthPatience outlasts a failover.
const healthPatience = 3 * time.Second

type trouble = spec.VolumeHealth_VolumeHealthEntry

func degraded(reason, format string, args ...any) *trouble {
	return &trouble{Status: spec.VolumeHealthErrorType_DEGRADED, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func inaccessible(reason string, cause error) *trouble {
	return &trouble{Status: spec.VolumeHealthErrorType_INACCESSIBLE, Reason: reason, Message: cause.Error()}
}

// troubles are the cluster's, which any volume may share. Which files have a block, only fsck can say.
func (c *cluster) troubles(ctx context.Context) (all []*trouble, answers bool) {
	ctx, cancel := context.WithTimeout(ctx, healthPatience)
	defer cancel()
	r, err := wire.Report.Call(ctx, c.nameNodes, new(wire.Empty))
	if err != nil {
		return []*trouble{inaccessible("ClusterUnreachable", err)}, false
	}
	if why := cmp.Or(r.SafeMode, r.WriteRefusal); why != "" {
		all = append(all, degraded("WritesRefused", "%s", why))
	}
	if r.MissingBlocks > 0 {
		all = append(all, degraded("BlocksMissing", "%d of the cluster's blocks cannot be read: 'steadfs fsck' names their files", r.MissingBlocks))
	}
	if r.DegradedBlocks > 0 {
		all = append(all, degraded("RedundancyReduced", "%d of the cluster's blocks survive fewer losses than they should: see 'steadfs status'", r.DegradedBlocks))
	}
	return all, true
}

func limitsReached(u client.Usage) (all []*trouble) {
	if u.Quota > 0 && u.Bytes >= u.Quota {
		all = append(all, degraded("QuotaReached", "the volume has used its %d bytes: expand it, or remove files", u.Quota))
	}
	if u.InodeLimit > 0 && u.Inodes >= u.InodeLimit {
		all = append(all, degraded("InodeLimitReached", "the volume has used its %d inodes: remove files", u.InodeLimit))
	}
	return all
}

func (c *cluster) health(ctx context.Context, handle string) (*spec.VolumeHealth, error) {
	if err := need("a volume id", handle != ""); err != nil {
		return nil, err
	}
	all, answers := c.troubles(ctx)
	if answers {
		v, err := c.find(ctx, handle)
		if err != nil {
			return nil, err
		}
		all = append(all, limitsReached(v.Usage)...)
	}
	return &spec.VolumeHealth{VolumeId: handle, HealthStatuses: all}, nil
}

func (c *controller) ControllerGetVolumeHealth(ctx context.Context, r *spec.ControllerGetVolumeHealthRequest) (*spec.ControllerGetVolumeHealthResponse, error) {
	health, err := c.cluster.health(ctx, r.VolumeId)
	return &spec.ControllerGetVolumeHealthResponse{VolumeHealth: health}, err
}

// ControllerListVolumeHealth lists the volumes that are well too.
func (c *controller) ControllerListVolumeHealth(ctx context.Context, r *spec.ControllerListVolumeHealthRequest) (*spec.ControllerListVolumeHealthResponse, error) {
	s, from, err := c.beginPage(ctx, r.StartingToken, r.MaxEntries)
	if err != nil {
		return nil, err
	}
	volumes, next, err := s.store.Volumes(ctx, from, int(r.MaxEntries))
	if err != nil {
		return nil, err
	}
	shared, _ := c.cluster.troubles(ctx)
	reply := &spec.ControllerListVolumeHealthResponse{NextToken: tokenOf(next)}
	for _, v := range volumes {
		reply.Entries = append(reply.Entries, &spec.VolumeHealth{VolumeId: v.ID.String(), HealthStatuses: slices.Concat(shared, limitsReached(v.Usage))})
	}
	return reply, nil
}

// NodeGetVolumeHealth asks only the mount, as a node has no other way into the cluster.
func (n *node) NodeGetVolumeHealth(ctx context.Context, r *spec.NodeGetVolumeHealthRequest) (*spec.NodeGetVolumeHealthResponse, error) {
	if err := need("a volume id", r.VolumeId != ""); err != nil {
		return nil, err
	}
	var all []*trouble
	at := cmp.Or(r.VolumePublishPath, r.StagingTargetPath)
	switch usage, err := n.mounts.Probe(ctx, r.VolumeId, at, healthPatience); {
	case errors.Is(err, errs.NotFound) && at == "":
		return nil, err
	case errors.Is(err, errs.NotFound):
		all = append(all, inaccessible("NotMounted", err))
	case errors.Is(err, mounts.ErrEnded):
		all = append(all, inaccessible("MountEnded", err))
	case err != nil:
		all = append(all, inaccessible("MountNotAnswering", err))
	case usage.Bytes.Free == 0 || usage.Inodes.Free == 0:
		all = append(all, degraded("VolumeFull", "the volume or the cluster has no room left: expand it, or remove files"))
	}
	return &spec.NodeGetVolumeHealthResponse{VolumeHealth: &spec.VolumeHealth{VolumeId: r.VolumeId, HealthStatuses: all}}, nil
}
