package metadata

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/journal"
	"github.com/steadfs/steadfs/metadata/internal/state"
	"github.com/steadfs/steadfs/metadata/internal/store"
)

const (
	maxImages = 8
	// imageIdle is how long either side waits for the other's next page.
	imageIdle = 30 * time.Second
)

// images holds the views that others are copying.
type images struct {
	fetching atomic.Bool

	mu   sync.Mutex
	idle map[uint64]*image
}

type image struct {
	view   *store.View
	expiry *time.Timer
}

// take removes an image from the idle ones; it is nil if there is no such image.
func (m *images) take(id uint64) *store.View {
	m.mu.Lock()
	defer m.mu.Unlock()
	i := m.idle[id]
	if i == nil {
		return nil
	}
	i.expiry.Stop()
	delete(m.idle, id)
	return i.view
}

// keep holds a view for its next page, if there is room.
func (m *images) keep(id uint64, view *store.View) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.idle) >= maxImages {
		return false
	}
	if m.idle == nil {
		m.idle = map[uint64]*image{}
	}
	m.idle[id] = &image{view, time.AfterFunc(imageIdle, func() {
		if view := m.take(id); view != nil {
			view.Close()
		}
	})}
	return true
}

func (m *images) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for id, i := range m.idle {
		i.expiry.Stop()
		i.view.Close()
		delete(m.idle, id)
	}
}

func (n *namenode) readImage(_ context.Context, r *wire.ImageRequest) (page *wire.ImagePage, err error) {
	id, view := r.Image, n.images.take(r.Image)
	if id == 0 {
		id = rand.Uint64() | 1
		if view, err = n.store.View(); err != nil {
			return nil, err
		}
	} else if view == nil {
		return nil, errs.Stale.Errorf("the image was dropped: start again")
	}
	if page, err = view.Page(r.After); err == nil && page.More {
		if page.Image = id; n.images.keep(id, view) {
			return page, nil
		}
		err = errs.Overloaded.Errorf("%d copies of the state are already being made", maxImages)
	}
	view.Close()
	return page, err
}

// pagesOf returns a function that fetches the next page of a NameNode's image.
func pagesOf(ctx context.Context, from rpc.Caller) func() (*wire.ImagePage, error) {
	request := new(wire.ImageRequest)
	return func() (*wire.ImagePage, error) {
		ctx, cancel := context.WithTimeout(ctx, imageIdle)
		defer cancel()
		page, err := wire.ReadImage.Call(ctx, from, request)
		if err == nil && page.More {
			request = &wire.ImageRequest{Image: page.Image, After: page.Pairs[len(page.Pairs)-1].Key}
		}
		return page, err
	}
}

var errNoImage = errs.Unavailable.Errorf("no other NameNode has a sound, newer state to copy: start one that has, and keep every NameNode's directory as it is")

// findSource returns a NameNode with a sound state that reaches a txid, a standby if
// it can, or nil.
func (n *namenode) findSource(ctx context.Context, reaches ids.Txid) (source *peer) {
	peers := n.peers()
	for i, status := range askPeers(ctx, peers) {
		usable := ids.Txid(status.GetTxid()) >= max(reaches, 1) && !status.Damaged
		if usable && (source == nil || (status.Ready && status.State == wire.StateStandby)) {
			source = peers[i]
		}
	}
	return source
}

// fetchImage replaces the state with one that is past a txid.
func (n *namenode) fetchImage(ctx context.Context, past ids.Txid) error {
	source := n.findSource(ctx, past+1)
	if source == nil {
		return errNoImage
	}
	return n.copyFrom(ctx, source)
}

func (n *namenode) copyFrom(ctx context.Context, source *peer) error {
	n.images.fetching.Store(true)
	defer n.images.fetching.Store(false)
	n.images.close()
	if err := n.store.Replace(pagesOf(ctx, source.conn), nil); err != nil {
		return fmt.Errorf("cannot copy the state of %s: %w", source.name, err)
	}
	n.readRoster()
	n.env.Log.Info("copied a checkpoint", "from", source.name, "txid", n.store.Applied())
	return nil
}

// joinIfEmpty keeps an empty NameNode from starting a new history on a blank
// journal while another NameNode has the old one, as after a restore. If one is
// away, or there is no other, the DataNodes tell whether there can be an old history.
func (n *namenode) joinIfEmpty(ctx context.Context, quorum *journal.Quorum) error {
	reportsDue := time.Now().Add(2 * n.env.Config.Storage.Heartbeat.Duration)
	for n.store.Applied() == 0 {
		peers := n.peers()
		statuses := askPeers(ctx, peers)
		members := slices.DeleteFunc(slices.Clone(peers), func(p *peer) bool { return p.hosted })
		away := slices.Index(statuses[:len(members)], nil)
		holder := slices.IndexFunc(statuses, func(s *wire.NodeStatus) bool { return s.GetTxid() > 0 })
		switch {
		case slices.ContainsFunc(statuses, func(s *wire.NodeStatus) bool { return s.GetTxid() > 0 && !s.Damaged }):
			return n.fetchImage(ctx, 0)
		case holder >= 0 && quorum.First() == 0:
			return fmt.Errorf("this NameNode and the journal are empty, and %s has a namespace that it cannot read: see what 'steadfs status' says of it", peers[holder].name)
		case away < 0 && len(members) > 0 || quorum.First() > 0:
			return nil
		case time.Now().Before(reportsDue):
			if !pace.Sleep(ctx, 10*time.Millisecond) {
				return ctx.Err()
			}
		case n.blocks.HighestEpoch() > 0 && away < 0:
			return errors.New("this NameNode and the journal are empty but the DataNodes are not: put their directories back, or see 'steadfs admin restore'")
		case n.blocks.HighestEpoch() > 0:
			return fmt.Errorf("this NameNode and the journal are empty but the DataNodes are not: start %s, which may have the namespace", peers[away].name)
		default:
			return nil
		}
	}
	return nil
}

func (n *namenode) audit(context.Context, *wire.Empty) (*wire.AuditReply, error) {
	view, err := n.store.View()
	if err != nil {
		return nil, err
	}
	defer view.Close()
	digest := sha256.New()
	var sizes []byte
	for key, value := range view.All() {
		sizes = binary.AppendUvarint(binary.AppendUvarint(sizes[:0], uint64(len(key))), uint64(len(value)))
		digest.Write(sizes)
		digest.Write(key)
		digest.Write(value)
	}
	reply := &wire.AuditReply{Txid: uint64(view.Txid()), Digest: digest.Sum(nil), Problems: state.View{Reader: view}.Audit()}
	return reply, view.Err()
}
