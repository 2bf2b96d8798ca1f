package csi

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/client"
	"github.com/steadfs/steadfs/csi/internal/store"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/nameservice"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// connectPatience outlasts a failover, and lets a call say what is wrong before its caller gives up.
const connectPatience = 8 * time.Second

// cluster opens a session when one is first needed. It is safe for concurrent use.
type cluster struct {
	config          *config.Config
	configFile, dir string
	nameNodes       *nameservice.Service
	// opened holds the session, or nil. Taking it out is the lock.
	opened chan *session
}

type session struct {
	*client.Client
	nameNodes *nameservice.Service
	store     *store.Store
}

func newCluster(cfg *config.Config, configFile, dir string) *cluster {
	c := &cluster{config: cfg, configFile: configFile, dir: dir, nameNodes: nameservice.Connect(cfg, rpc.TCP{}), opened: make(chan *session, 1)}
	c.opened <- nil
	return c
}

func (c *cluster) session(ctx context.Context) (s *session, err error) {
	select {
	case s = <-c.opened:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	defer func() { c.opened <- s }()
	if s != nil {
		return s, nil
	}
	ctx, cancel := context.WithTimeout(ctx, connectPatience)
	defer cancel()
	conn, err := client.Connect(ctx, c.configFile)
	if err != nil {
		return nil, errs.Unavailable.Errorf("cannot reach the cluster (%s): see 'steadfs status'", err.Error())
	}
	s = &session{Client: conn, nameNodes: c.nameNodes}
	s.store = store.New(s, c.dir)
	return s, nil
}

func (c *cluster) close() {
	s := <-c.opened
	if c.opened <- s; s != nil {
		_ = s.Close() // it buffers nothing
	}
	c.nameNodes.Close()
}

// Snapshots leaves out what each would free, which takes a look at all that it keeps.
func (s *session) Snapshots(ctx context.Context, name string) (all []client.Snapshot, err error) {
	info, err := s.Stat(ctx, name)
	if err != nil {
		return nil, err
	}
	reply, err := wire.ListSnapshots.Call(ctx, s.nameNodes, &wire.SnapshotsRequest{Inode: info.Sys().(*syscall.Stat_t).Ino})
	for _, one := range reply.GetSnapshots() {
		all = append(all, client.Snapshot{ID: one.Id, Name: string(one.Name), Taken: one.Taken.Value()})
	}
	return all, err
}

func noVolume(handle string) error { return errs.NotFound.Errorf("there is no volume %q", handle) }

// find takes the id of a volume that the driver has made, or the path of one that an administrator has.
func (c *cluster) find(ctx context.Context, handle string) (store.Volume, error) {
	id, ours := store.ParseID(handle)
	if !ours && !strings.HasPrefix(handle, "/") {
		return store.Volume{}, noVolume(handle)
	}
	s, err := c.session(ctx)
	if err != nil {
		return store.Volume{}, err
	} else if ours {
		return s.store.Volume(ctx, id)
	}
	v, err := s.Volume(ctx, handle)
	if errors.Is(err, fs.ErrNotExist) || err == nil && (v.Path != path.Clean(handle) || v.ID == 0) {
		err = errs.NotFound.Errorf("%q is not the top of a volume below the root: see 'steadfs volume list'", handle)
	} else if err == nil && strings.HasPrefix(v.Path, c.dir+"/") {
		err = errs.Invalid.Errorf("%q would be deleted with its claim: use the handle of that claim's PersistentVolume", handle)
	}
	return store.Volume{ID: store.ID{Volume: ids.Volume(v.ID)}, Path: v.Path, Usage: v.Usage}, err
}
