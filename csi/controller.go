package csi

import (
	"cmp"
	"context"
	"strings"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/steadfs/steadfs/csi/internal/store"
	"github.com/steadfs/steadfs/csi/internal/turns"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

type controller struct {
	spec.UnimplementedControllerServer
	cluster *cluster
	tasks   *tasks
	// attaches is false where the node service gets its credentials by itself.
	attaches bool
	joining  turns.Turns
}

// change is a task on the store.
func change[T any](ctx context.Context, c *controller, kind string, name store.Name, work func(context.Context, *store.Store) (T, error)) (none T, err error) {
	s, err := c.cluster.session(ctx)
	if err != nil {
		return none, err
	}
	return run(ctx, c.tasks, "the "+kind+" "+string(name), func(ctx context.Context) (T, error) { return work(ctx, s.store) })
}

func (c *controller) sweep(ctx context.Context) error {
	s, err := c.cluster.session(ctx)
	if err != nil {
		return err
	}
	if err := s.store.Sweep(ctx, time.Now().Add(-givenUpAfter)); err != nil {
		return err
	}
	kept, err := s.store.Kept(ctx)
	if len(kept) > 0 {
		c.tasks.log.Info("snapshots keep deleted volumes: see 'steadfs snapshot list'", "volumes", len(kept), "first", kept[0])
	}
	return err
}

func (c *controller) ControllerGetCapabilities(context.Context, *spec.ControllerGetCapabilitiesRequest) (*spec.ControllerGetCapabilitiesResponse, error) {
	all := []spec.ControllerServiceCapability_RPC_Type{
		spec.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME,
		spec.ControllerServiceCapability_RPC_EXPAND_VOLUME,
		spec.ControllerServiceCapability_RPC_CLONE_VOLUME,
		spec.ControllerServiceCapability_RPC_GET_CAPACITY,
		spec.ControllerServiceCapability_RPC_LIST_VOLUMES,
		spec.ControllerServiceCapability_RPC_GET_VOLUME,
		spec.ControllerServiceCapability_RPC_GET_VOLUME_HEALTH,
		spec.ControllerServiceCapability_RPC_LIST_VOLUME_HEALTH,
		spec.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT,
		spec.ControllerServiceCapability_RPC_LIST_SNAPSHOTS,
		spec.ControllerServiceCapability_RPC_GET_SNAPSHOT,
		spec.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
	}
	if c.attaches {
		all = append(all, spec.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME)
	}
	reply := new(spec.ControllerGetCapabilitiesResponse)
	for _, can := range all {
		reply.Capabilities = append(reply.Capabilities,
			&spec.ControllerServiceCapability{Type: &spec.ControllerServiceCapability_Rpc{Rpc: &spec.ControllerServiceCapability_RPC{Type: can}}})
	}
	return reply, nil
}

func describeVolume(handle string, v store.Volume) *spec.Volume {
	described := &spec.Volume{VolumeId: handle, CapacityBytes: v.Quota}
	switch {
	case v.Snapshot != "":
		described.ContentSource = &spec.VolumeContentSource{Type: &spec.VolumeContentSource_Snapshot{Snapshot: &spec.VolumeContentSource_SnapshotSource{SnapshotId: string(v.Snapshot)}}}
	case v.Clone != store.ID{}:
		described.ContentSource = &spec.VolumeContentSource{Type: &spec.VolumeContentSource_Volume{Volume: &spec.VolumeContentSource_VolumeSource{VolumeId: v.Clone.String()}}}
	}
	return described
}

// ownID is for what the driver does only to the volumes that it has made.
func ownID(handle string) (store.ID, error) {
	id, ours := store.ParseID(handle)
	switch {
	case ours:
		return id, nil
	case strings.HasPrefix(handle, "/"):
		return id, errs.Invalid.Errorf("the driver did not make the volume %q: use 'steadfs volume' and 'steadfs snapshot'", handle)
	}
	return id, noVolume(handle)
}

func (c *controller) CreateVolume(ctx context.Context, r *spec.CreateVolumeRequest) (*spec.CreateVolumeResponse, error) {
	size, badSize := rangeOf(r.CapacityRange)
	wanted, err := specOf(r.Parameters)
	err = cmp.Or(need("a name", r.Name != ""), need("volume capabilities", len(r.VolumeCapabilities) > 0), checkCapabilities(r.VolumeCapabilities), badSize, err)
	switch source := r.VolumeContentSource; {
	case err != nil:
	case len(r.MutableParameters) > 0:
		err = errs.Invalid.Errorf("a volume has no mutable parameters: leave out the VolumeAttributesClass")
	case source.GetSnapshot() != nil:
		wanted.Snapshot, err = snapshotName(source.GetSnapshot().SnapshotId)
	case source != nil:
		if err = need("the source's id", source.GetVolume().GetVolumeId() != ""); err == nil {
			wanted.Clone, err = ownID(source.GetVolume().VolumeId)
		}
	}
	if err != nil {
		return nil, err
	}
	name := store.NameOf(r.Name)
	return change(ctx, c, "volume", name, func(ctx context.Context, s *store.Store) (*spec.CreateVolumeResponse, error) {
		v, err := s.Create(ctx, name, size, wanted)
		return &spec.CreateVolumeResponse{Volume: describeVolume(v.ID.String(), v)}, err
	})
}

func (c *controller) DeleteVolume(ctx context.Context, r *spec.DeleteVolumeRequest) (*spec.DeleteVolumeResponse, error) {
	id, ours := store.ParseID(r.VolumeId)
	if !ours { // an administrator's volume is theirs to remove
		return new(spec.DeleteVolumeResponse), need("a volume id", r.VolumeId != "")
	}
	return change(ctx, c, "volume", id.Name, func(ctx context.Context, s *store.Store) (*spec.DeleteVolumeResponse, error) {
		return new(spec.DeleteVolumeResponse), s.Delete(ctx, id)
	})
}

func (c *controller) ControllerExpandVolume(ctx context.Context, r *spec.ControllerExpandVolumeRequest) (*spec.ControllerExpandVolumeResponse, error) {
	size, badSize := rangeOf(r.CapacityRange)
	id, err := ownID(r.VolumeId)
	if err = cmp.Or(need("a volume id", r.VolumeId != ""), need("a capacity range", size != store.Range{}), badSize, err); err != nil {
		return nil, err
	}
	return change(ctx, c, "volume", id.Name, func(ctx context.Context, s *store.Store) (*spec.ControllerExpandVolumeResponse, error) {
		quota, err := s.Expand(ctx, id, size)
		return &spec.ControllerExpandVolumeResponse{CapacityBytes: quota}, err
	})
}

func (c *controller) ValidateVolumeCapabilities(ctx context.Context, r *spec.ValidateVolumeCapabilitiesRequest) (*spec.ValidateVolumeCapabilitiesResponse, error) {
	if err := cmp.Or(need("a volume id", r.VolumeId != ""), need("volume capabilities", len(r.VolumeCapabilities) > 0)); err != nil {
		return nil, err
	}
	if _, err := c.cluster.find(ctx, r.VolumeId); err != nil {
		return nil, err
	}
	if refusal := checkCapabilities(r.VolumeCapabilities); refusal != nil {
		return &spec.ValidateVolumeCapabilitiesResponse{Message: refusal.Error()}, nil
	}
	return &spec.ValidateVolumeCapabilitiesResponse{Confirmed: &spec.ValidateVolumeCapabilitiesResponse_Confirmed{VolumeCapabilities: r.VolumeCapabilities}}, nil
}

func (c *controller) ControllerGetVolume(ctx context.Context, r *spec.ControllerGetVolumeRequest) (*spec.ControllerGetVolumeResponse, error) {
	if err := need("a volume id", r.VolumeId != ""); err != nil {
		return nil, err
	}
	v, err := c.cluster.find(ctx, r.VolumeId)
	return &spec.ControllerGetVolumeResponse{Volume: describeVolume(r.VolumeId, v), Status: new(spec.ControllerGetVolumeResponse_VolumeStatus)}, err
}

// GetCapacity is the cluster's free space. A quota reserves none of it.
func (c *controller) GetCapacity(ctx context.Context, r *spec.GetCapacityRequest) (*spec.GetCapacityResponse, error) {
	for _, capability := range r.VolumeCapabilities {
		// Kubernetes asks with no access mode.
		if capability.GetBlock() != nil {
			return new(spec.GetCapacityResponse), nil
		}
	}
	space, err := wire.GetSpace.Call(ctx, c.cluster.nameNodes, new(wire.Empty))
	return &spec.GetCapacityResponse{AvailableCapacity: space.GetFree()}, err
}

// A page's token names its first item, so it stays good whatever comes and goes.
const tokenPrefix = "from:"

func tokenOf(next store.Name) string {
	if next == "" {
		return ""
	}
	return tokenPrefix + string(next)
}

// beginPage checks what a listing is asked for.
func (c *controller) beginPage(ctx context.Context, token string, limit int32) (*session, store.Name, error) {
	text, prefixed := strings.CutPrefix(token, tokenPrefix)
	from, valid := store.ParseName(text)
	if limit < 0 {
		return nil, "", errs.Invalid.Errorf("a page cannot have %d entries: give 0 for all", limit)
	} else if token != "" && (!prefixed || !valid) {
		return nil, "", status.Errorf(codes.Aborted, "no listing gave the token %q: start again", token)
	}
	s, err := c.cluster.session(ctx)
	return s, from, err
}

func (c *controller) ListVolumes(ctx context.Context, r *spec.ListVolumesRequest) (*spec.ListVolumesResponse, error) {
	s, from, err := c.beginPage(ctx, r.StartingToken, r.MaxEntries)
	if err != nil {
		return nil, err
	}
	volumes, next, err := s.store.Volumes(ctx, from, int(r.MaxEntries))
	reply := &spec.ListVolumesResponse{NextToken: tokenOf(next)}
	for _, v := range volumes {
		reply.Entries = append(reply.Entries, &spec.ListVolumesResponse_Entry{Volume: describeVolume(v.ID.String(), v)})
	}
	return reply, err
}
