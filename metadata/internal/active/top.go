package active

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/meter"
	"github.com/steadfs/steadfs/metadata/internal/pipeline"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// unmetered are the calls that wait on purpose or only watch the cluster, and Batch,
// whose steps are counted instead.
var unmetered = map[*wire.Descriptor]bool{
	wire.Renew.Descriptor: true, wire.Poll.Descriptor: true, wire.AwaitLease.Descriptor: true, wire.AwaitLock.Descriptor: true,
	wire.ListSessions.Descriptor: true, wire.Report.Descriptor: true, wire.GetSpace.Descriptor: true, wire.OpenFiles.Descriptor: true,
	wire.Top.Descriptor: true, wire.GetMaintenance.Descriptor: true, wire.ListVolumes.Descriptor: true, wire.Batch.Descriptor: true,
	wire.AwaitWanted.Descriptor: true,
}

// clientOf names the caller of a call that has been admitted. A read gives no session,
// so its connection remembers the last that it has carried.
func clientOf(ctx context.Context, d *wire.Descriptor, request any) meter.Client {
	peer := rpc.PeerOf(ctx)
	if id, acts := d.Session(request); acts {
		peer.Session.Store(uint64(id))
	}
	if id := peer.Session.Load(); id != 0 {
		return meter.Client{Session: ids.Session(id)}
	}
	return meter.Client{Certificate: peer.Name}
}

// arrived counts the bytes that a renewal reports. Its answer will be a while.
func (p *parts) arrived(client meter.Client, request any) {
	if r, ok := request.(*wire.RenewRequest); ok {
		now := time.Now()
		for _, u := range r.Usage {
			p.meter.Count(now, meter.Work{Client: client, User: meter.UserOf(u.Uid), Inode: ids.Inode(u.Inode), Read: u.ReadBytes, Written: u.WrittenBytes})
		}
	}
}

// answered counts a call. reply may be a nil pointer.
func (p *parts) answered(client meter.Client, d *wire.Descriptor, request, reply any, began time.Time) {
	if unmetered[d] {
		return
	}
	now := time.Now()
	w := meter.Work{Client: client, User: meter.UserOf(uidOf(request)), Method: d.Label, Changes: d.Effect != wire.Reads, Took: now.Sub(began)}
	attr, _ := reply.(*wire.Attr)
	if r, ok := reply.(interface{ GetAttr() *wire.Attr }); ok {
		attr = r.GetAttr()
	}
	isDir := attr.GetMode()&syscall.S_IFMT == syscall.S_IFDIR
	switch r := request.(type) {
	case interface{ GetParent() uint64 }:
		if w.Dir = ids.Inode(r.GetParent()); !isDir {
			w.Inode = ids.Inode(attr.GetInode())
		}
	case interface{ GetInode() uint64 }:
		if w.Inode = ids.Inode(r.GetInode()); isDir || d == wire.ReadDir.Descriptor {
			w.Dir, w.Inode = w.Inode, 0
		}
	}
	p.meter.Count(now, w)
}

func uidOf(request any) *uint32 {
	switch r := request.(type) {
	case *wire.LookupRequest:
		return r.Uid
	case *wire.InodeRequest:
		return r.Uid
	case *wire.ReadDirRequest:
		return r.Uid
	case *wire.ExtentsRequest:
		return r.Uid
	case interface{ GetCall() *wire.Call }:
		if call := r.GetCall(); call != nil {
			return call.Uid
		}
	}
	return nil
}

func (a *admin) top(ctx context.Context, r *wire.TopRequest) (*wire.TopReply, error) {
	return pipeline.Read(ctx, a.pipeline, func(v state.View) (*wire.TopReply, error) {
		counts, window := a.meter.Recent(time.Now())
		waits, rows := a.sessions.Waits(v), min(int(r.Rows), wire.MaxTopRows)
		reply := &wire.TopReply{WindowNanos: int64(window), Total: newTally(counts.Total), Waiting: uint32(len(waits)), Waits: waits[:min(len(waits), rows)]}
		if reply.Reads, reply.Changes = a.meter.Latency(); rows == 0 {
			return reply, nil
		}
		for _, w := range reply.Waits {
			w.Path, w.Waiter, w.Holder = bounded(v.Path(ids.Inode(w.Inode))), describeParty(v, w.Waiter), describeParty(v, w.Holder)
		}
		for inode, tally := range counts.Inodes {
			counts.Dirs.Add(v.DirectoryOf(inode), *tally)
		}
		reply.Clients = busiest(counts.Clients, r.Order, rows, func(c meter.Client, row *wire.Load) {
			row.Client = describeParty(v, &wire.Party{Session: uint64(c.Session), Certificate: c.Certificate})
		})
		reply.Users = busiest(counts.Users, r.Order, rows, func(u meter.User, row *wire.Load) { row.Uid = &u.UID })
		reply.Methods = busiest(counts.Methods, r.Order, rows, func(method string, row *wire.Load) { row.Method = method })
		byPath := func(dir ids.Inode, row *wire.Load) {
			switch row.Path = bounded(v.Path(dir)); {
			case !dir.Live():
				row.Path = fmt.Appendf(nil, "(in a snapshot, inode %d)", dir)
			case row.Path == nil:
				row.Path = fmt.Appendf(nil, "(removed, inode %d)", dir)
			}
		}
		tops := meter.Table[ids.Inode]{}
		for dir, tally := range counts.Dirs {
			tops.Add(v.TopOf(dir), *tally)
		}
		reply.Directories, reply.Volumes = busiest(counts.Dirs, r.Order, rows, byPath), busiest(tops, r.Order, rows, byPath)
		return reply, nil
	})
}

// bounded cuts a path that no program could use whole.
func bounded(path []byte) []byte { return path[:min(len(path), wire.MaxTarget)] }

func newTally(t meter.Tally) *wire.Tally {
	return &wire.Tally{Calls: t.Calls, ReadBytes: t.Read, WrittenBytes: t.Written, TotalNanos: int64(t.Total), SlowestNanos: int64(t.Slowest)}
}

// describeParty adds what the state knows of a session, unless that has ended.
func describeParty(v state.View, p *wire.Party) *wire.Party {
	if s, err := v.Session(ids.Session(p.GetSession())); err == nil {
		p.Info, p.Certificate = s.Info, s.Owner
	}
	return p
}

// busiest returns the first rows of a table. It has name fill in all but that of the zero key.
func busiest[Key comparable](table meter.Table[Key], order wire.TopRequest_Order, limit int, name func(Key, *wire.Load)) (rows []*wire.Load) {
	keys := slices.SortedFunc(maps.Keys(table), func(x, y Key) int {
		a, b := table[y], table[x]
		calls, bytes := cmp.Compare(a.Calls, b.Calls), cmp.Compare(a.Read+a.Written, b.Read+b.Written)
		switch order {
		case wire.TopRequest_BYTES:
			return cmp.Or(bytes, calls)
		case wire.TopRequest_TIME:
			return cmp.Or(cmp.Compare(a.Total, b.Total), bytes)
		}
		return cmp.Or(calls, bytes)
	})
	for _, key := range keys[:min(len(keys), limit)] {
		row := &wire.Load{Tally: newTally(*table[key])}
		if rows = append(rows, row); key != *new(Key) {
			name(key, row)
		}
	}
	return rows
}
