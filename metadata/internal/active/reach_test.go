package active

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// secret is in the names and bytes that a limited client must not see. common is a name that every directory has.
const secret, common = "secret", "common"

func (w *world) addDataNodes() {
	for i := range 5 {
		_, err := w.node.Blocks.Heartbeat(w.Context(), &wire.HeartbeatRequest{Node: fmt.Sprint("dn", i), Reported: true, Capacity: 1 << 50, Free: 1 << 50})
		w.must(err)
	}
}

func (c *client) make(parent uint64, name string, mode uint32) *wire.Changed {
	return ask(c.world, wire.Create, &wire.CreateRequest{Call: c.next(), Parent: parent, Name: []byte(name), Mode: mode | 0o777, Lease: true})
}

func (c *client) makeVolume(dir uint64) *wire.VolumeInfo {
	return ask(c.world, wire.CreateVolume, &wire.VolumeRequest{Call: c.next(), Inode: dir, Change: &wire.VolumeChange{UndoSeconds: new(int64(0))}})
}

func (c *client) newVolume(parent uint64, name string) *wire.VolumeInfo {
	return c.makeVolume(c.make(parent, name, syscall.S_IFDIR).Attr.Inode)
}

func (c *client) allocate(volume *uint64) *wire.Block {
	return ask(c.world, wire.Allocate, &wire.AllocateRequest{Call: c.next(), Packed: true, Volume: volume})
}

func (c *client) filling(f *wire.Changed, b *wire.Block) *wire.CommitRequest {
	return &wire.CommitRequest{
		Call: c.next(), Inode: f.Attr.Inode, Grant: f.Grant, Extents: []*wire.Extent{{Length: 100, Block: b.Id}},
		Ends: []*wire.BlockEnd{{Block: b.Id, Generation: b.Generation, Length: b.Layout.Value().StripeSize()}},
	}
}

// write makes a file with bytes in a block.
func (c *client) write(parent uint64, name string, b *wire.Block) *wire.Changed {
	f := c.make(parent, name, syscall.S_IFREG)
	ask(c.world, wire.Commit, c.filling(f, b))
	return f
}

func (w *world) child(parent uint64, names ...string) uint64 {
	for _, name := range names {
		parent = ask(w, wire.Lookup, &wire.LookupRequest{Parent: parent, Name: []byte(name)}).Inode
	}
	return parent
}

func (w *world) limitedTo(name string, volumes ...uint64) *world {
	id := credentials.Identity{Name: name, Role: credentials.Client}
	for _, v := range volumes {
		id.Volumes = append(id.Volumes, ids.Volume(v))
	}
	return w.as(id)
}

// neighbour is another volume, with one of everything.
type neighbour struct {
	*client
	volume *wire.VolumeInfo
	block  uint64
	// inodes has those that exist, live or not, and numbers its other ids too.
	inodes, numbers []uint64
}

func newNeighbour(w *world) *neighbour {
	c := &client{world: w, id: ask(w, wire.OpenSession, &wire.SessionInfo{Host: secret, Mountpoint: []byte(secret)}).Session}
	n := &neighbour{client: c, volume: c.newVolume(root, secret)}
	top, block := n.volume.Root, c.allocate(&n.volume.Id)
	dir := c.make(top, secret, syscall.S_IFDIR).Attr.Inode
	file, small, orphan := c.write(dir, secret, block).Attr.Inode, c.make(dir, secret+"-small", syscall.S_IFREG), c.make(dir, "", syscall.S_IFREG).Attr.Inode
	ask(w, wire.Commit, &wire.CommitRequest{Call: c.next(), Inode: small.Attr.Inode, Grant: small.Grant, Extents: []*wire.Extent{{Length: int64(len(secret)), Inline: []byte(secret)}}})
	ask(w, wire.SetXattr, &wire.SetXattrRequest{Call: c.next(), Inode: file, Xattr: &wire.Xattr{Name: []byte("user." + secret)}})
	ask(w, wire.SetLock, &wire.SetLockRequest{Call: c.next(), Inode: file, Lock: &wire.Lock{Type: wire.Lock_WRITE, Owner: 1}})
	for _, parent := range []uint64{root, top, dir} {
		n.inodes = append(n.inodes, c.make(parent, common, syscall.S_IFREG).Attr.Inode)
	}
	snapshot := ask(w, wire.CreateSnapshot, &wire.SnapshotRequest{Call: c.next(), Inode: top, Name: []byte(secret)})
	ask(w, wire.TakeHold, &wire.TakeHoldRequest{Label: []byte(secret), Seconds: 86400})
	n.block, n.inodes = block.Id, append(n.inodes, root, top, dir, file, orphan, w.child(top, wire.GalleryName), snapshot.Root, w.child(snapshot.Root, secret, secret))
	n.numbers = slices.Compact(slices.Sorted(slices.Values(append([]uint64{block.Id, snapshot.Id, n.volume.Id, c.id}, n.inodes...))))
	return n
}

// state is all that is stored about its inodes, its block and its session.
func (n *neighbour) state() (all []string) {
	n.must(n.term.Load().parts.pipeline.Peek(func(v state.View) error {
		for _, table := range []byte("idxelkc") {
			for _, inode := range n.inodes {
				from := append([]byte{table}, binary.BigEndian.AppendUint64(nil, inode)...)
				for key, value := range v.Scan(from, append([]byte{table}, binary.BigEndian.AppendUint64(nil, inode+1)...)) {
					all = append(all, fmt.Sprintf("%q %q", key, value))
				}
			}
		}
		s, err := v.Session(ids.Session(n.id))
		all = append(all, v.Block(ids.Block(n.block)).String(), s.String())
		return err
	}))
	return all
}

// leak says what of the neighbour's an answer shows.
func (n *neighbour) leak(reply proto.Message, failure error) (leak error) {
	text, err := proto.Marshal(reply)
	if n.must(err); bytes.Contains(text, []byte(secret)) || failure != nil && bytes.Contains([]byte(failure.Error()), []byte(secret)) {
		return fmt.Errorf("the answer is %v, %w", reply, failure)
	}
	return protorange.Range(reply.ProtoReflect(), func(at protopath.Values) error {
		m, _ := at.Index(-1).Value.Interface().(protoreflect.Message)
		if m == nil {
			return nil
		}
		switch part := m.Interface().(type) {
		case *wire.Attr:
			if slices.Contains(n.inodes, part.Inode) {
				return fmt.Errorf("the answer has %v", part)
			}
		case *wire.Block:
			if part.Id == n.block {
				return fmt.Errorf("the answer has %v", part)
			}
		case *wire.RenewReply:
			if slices.ContainsFunc(part.Orphans, func(inode uint64) bool { return slices.Contains(n.inodes, inode) }) {
				return fmt.Errorf("the answer has %v", part)
			}
		}
		return nil
	})
}

// tenant is a limited client's session, with a directory that has a leased file called common, and an open block.
type tenant struct {
	*client
	volume, dir, inode uint64
	file               *wire.Changed
	block              *wire.Block
}

// attempt is a request that a tenant may make, and a reply to fill in.
type attempt func(tenant) (request, reply proto.Message)

func may[Request, Reply any](all map[string]attempt, op wire.Op[Request, Reply], request func(tenant) *Request) {
	all[op.Name] = func(t tenant) (proto.Message, proto.Message) {
		return any(request(t)).(proto.Message), any(new(Reply)).(proto.Message)
	}
}

// attempts has every call that is open to a limited client.
func attempts() map[string]attempt {
	all, name, fresh := map[string]attempt{}, []byte(common), []byte("new")
	empty := func(tenant) *wire.Empty { return new(wire.Empty) }
	own := func(t tenant) *wire.InodeRequest { return &wire.InodeRequest{Inode: t.inode, ByNumber: true} }
	query := func(t tenant) *wire.LockQuery {
		return &wire.LockQuery{Inode: t.inode, Lock: &wire.Lock{Type: wire.Lock_WRITE, Session: t.id}}
	}
	may(all, wire.Lookup, func(t tenant) *wire.LookupRequest { return &wire.LookupRequest{Parent: t.dir, Name: name} })
	may(all, wire.GetAttr, own)
	may(all, wire.Locate, func(t tenant) *wire.LocateRequest { return &wire.LocateRequest{Inode: t.inode, Top: t.dir} })
	may(all, wire.ReadDir, func(t tenant) *wire.ReadDirRequest { return &wire.ReadDirRequest{Inode: t.dir} })
	may(all, wire.GetXattrs, own)
	may(all, wire.GetExtents, func(t tenant) *wire.ExtentsRequest { return &wire.ExtentsRequest{Inode: t.inode, Neighbours: true} })
	may(all, wire.GetSpace, empty)
	may(all, wire.Create, func(t tenant) *wire.CreateRequest {
		return &wire.CreateRequest{Call: t.next(), Parent: t.dir, Name: fresh, Mode: syscall.S_IFREG}
	})
	may(all, wire.Link, func(t tenant) *wire.LinkRequest {
		return &wire.LinkRequest{Call: t.next(), Inode: t.inode, Parent: t.dir, Name: fresh}
	})
	may(all, wire.Remove, func(t tenant) *wire.RemoveRequest {
		return &wire.RemoveRequest{Call: t.next(), Parent: t.dir, Name: name}
	})
	may(all, wire.Rename, func(t tenant) *wire.RenameRequest {
		return &wire.RenameRequest{Call: t.next(), Parent: t.dir, Name: name, NewParent: t.dir, NewName: fresh}
	})
	may(all, wire.SetAttr, func(t tenant) *wire.SetAttrRequest { return &wire.SetAttrRequest{Call: t.next(), Inode: t.inode} })
	may(all, wire.SetXattr, func(t tenant) *wire.SetXattrRequest {
		return &wire.SetXattrRequest{Call: t.next(), Inode: t.inode, Xattr: &wire.Xattr{Name: []byte("user.new")}}
	})
	may(all, wire.Allocate, func(t tenant) *wire.AllocateRequest { return &wire.AllocateRequest{Call: t.next(), Volume: &t.volume} })
	may(all, wire.Batch, func(t tenant) *wire.BatchRequest { return &wire.BatchRequest{Session: t.id} })
	may(all, wire.Commit, func(t tenant) *wire.CommitRequest { return t.filling(t.file, t.block) })
	may(all, wire.Clone, func(t tenant) *wire.CloneRequest {
		return &wire.CloneRequest{Call: t.next(), Inode: t.inode, Grant: t.file.Grant, Source: t.inode, Length: 100}
	})
	may(all, wire.OpenSession, func(t tenant) *wire.SessionInfo { return &wire.SessionInfo{Top: t.dir} })
	may(all, wire.Renew, func(t tenant) *wire.RenewRequest { return &wire.RenewRequest{Session: t.id} })
	may(all, wire.Poll, func(t tenant) *wire.PollRequest {
		return &wire.PollRequest{Session: t.id, Number: 1, RemainingMs: 1000}
	})
	may(all, wire.CloseSession, func(t tenant) *wire.SessionRequest { return &wire.SessionRequest{Call: t.next()} })
	may(all, wire.Claim, func(t tenant) *wire.ClaimRequest {
		return &wire.ClaimRequest{Call: t.next(), Claim: []uint64{t.inode}, Unclaim: []uint64{t.inode}}
	})
	may(all, wire.Acquire, func(t tenant) *wire.AcquireRequest { return &wire.AcquireRequest{Call: t.next(), Inode: t.inode} })
	may(all, wire.AwaitLease, func(t tenant) *wire.AwaitLeaseRequest { return &wire.AwaitLeaseRequest{Session: t.id, Inode: t.inode} })
	may(all, wire.Release, func(t tenant) *wire.ReleaseRequest {
		return &wire.ReleaseRequest{Call: t.next(), Leases: []*wire.Lease{{Inode: t.inode, Grant: t.file.Grant}}, Seal: []uint64{t.block.Id}}
	})
	may(all, wire.SetLock, func(t tenant) *wire.SetLockRequest {
		return &wire.SetLockRequest{Call: t.next(), Inode: t.inode, Lock: &wire.Lock{Owner: 1}}
	})
	may(all, wire.GetLock, query)
	may(all, wire.AwaitLock, query)
	may(all, wire.LostLocks, func(t tenant) *wire.LostLocksRequest { return &wire.LostLocksRequest{Session: t.id} })
	may(all, wire.ListSessions, empty)
	may(all, wire.Report, empty)
	may(all, wire.GetVolume, own)
	may(all, wire.ListVolumes, func(tenant) *wire.VolumesRequest { return new(wire.VolumesRequest) })
	may(all, wire.ListUsers, func(t tenant) *wire.UsersRequest { return &wire.UsersRequest{Inode: t.inode} })
	may(all, wire.GetSpaceAt, own)
	may(all, wire.Reserve, func(t tenant) *wire.ReserveRequest { return &wire.ReserveRequest{Inode: t.inode} })
	may(all, wire.ListSnapshots, func(t tenant) *wire.SnapshotsRequest { return &wire.SnapshotsRequest{Inode: t.inode} })
	may(all, wire.Resume, func(t tenant) *wire.ResumeRequest { return &wire.ResumeRequest{Session: t.id, First: 1 << 10} })
	may(all, wire.GetMaintenance, empty)
	may(all, wire.ReadRoster, empty)
	return all
}

// numbersIn returns a setter for each number in a request that could be an id, by its name.
func numbersIn(m protoreflect.Message, prefix string) (names []string, setters []func(uint64)) {
	for i := range m.Descriptor().Fields().Len() {
		field := m.Descriptor().Fields().Get(i)
		name, inner := prefix+string(field.Name()), protoreflect.Message(nil)
		switch {
		case !m.Has(field) && (field.IsList() || field.Message() != nil), name == "call.sequence", name == "call.floor", name == "call.fence":
		case field.Kind() == protoreflect.Uint64Kind && field.IsList():
			names, setters = append(names, name), append(setters, func(n uint64) { m.Mutable(field).List().Set(0, protoreflect.ValueOfUint64(n)) })
		case field.Kind() == protoreflect.Uint64Kind:
			names, setters = append(names, name), append(setters, func(n uint64) { m.Set(field, protoreflect.ValueOfUint64(n)) })
		case field.Message() != nil && field.IsList():
			inner = m.Mutable(field).List().Get(0).Message()
		case field.Message() != nil:
			inner = m.Mutable(field).Message()
		}
		if inner != nil {
			more, others := numbersIn(inner, name+".")
			names, setters = append(names, more...), append(setters, others...)
		}
	}
	return names, setters
}

// Each of the neighbour's ids is put in each field of each call that a limited client may make, by itself and as a step of a batch.
func TestNoCallReachesAnotherVolume(t *testing.T) {
	simulateWith(t, true, func(w *world) {
		w.node.Config.Leases.HardLimit.Duration = time.Hour
		w.addDataNodes()
		other, all := newNeighbour(w), attempts()
		volume := other.newVolume(root, "own")
		alive, stop := context.WithCancel(w.Context())
		defer stop()
		go func() {
			for alive.Err() == nil {
				_, _ = wire.Renew.Call(alive, w.conn, &wire.RenewRequest{Session: other.id}) // its state shows a failure
			}
		}()
		limited, before, tried := w.limitedTo("tenant", volume.Id), other.state(), 0
		send := func(name string, edit func(proto.Message) bool, asStep bool) (err error) {
			t := tenant{client: limited.connect(), volume: volume.Id}
			defer func() { _ = try(limited, wire.CloseSession, &wire.SessionRequest{Call: t.next()}) }() // it may be closed
			tried++
			t.dir, t.block = t.make(volume.Root, fmt.Sprint(tried), syscall.S_IFDIR).Attr.Inode, t.allocate(&t.volume)
			t.file = t.make(t.dir, common, syscall.S_IFREG)
			t.inode = t.file.Attr.Inode
			request, reply := all[name](t)
			foreign, method, sent := edit(request), name, request
			if asStep {
				body, _ := proto.Marshal(request) // the call would fail
				method, sent, reply = wire.Batch.Name, &wire.BatchRequest{Session: t.id, Steps: []*wire.Step{{Method: name, Request: body}}}, new(wire.BatchReply)
			}
			if err = limited.conn.Call(w.Context(), method, sent, reply); asStep && reply.(*wire.BatchReply).ErrorKind != "" {
				err = errs.Kind(reply.(*wire.BatchReply).ErrorKind)
			}
			if leak := other.leak(reply, err); leak != nil {
				w.Fatalf("%s of %v: %v", name, request, leak)
			}
			if diff := cmp.Diff(before, other.state()); diff != "" {
				w.Fatalf("%s of %v has changed the other volume: %s", name, request, diff)
			}
			if foreign && !errors.Is(err, errs.Denied) {
				w.Fatalf("%s of %v gave %v", name, request, err)
			}
			return err
		}
		for name, d := range wire.Ops {
			if all[name] == nil {
				if err := limited.conn.Call(w.Context(), name, d.NewRequest(), new(wire.Empty)); !errors.Is(err, errs.Denied) {
					w.Errorf("%s, which this test has no attempt for, gave %v", name, err)
				}
				continue
			}
			var fields []string
			w.must(send(name, func(r proto.Message) bool {
				fields, _ = numbersIn(r.ProtoReflect(), "")
				return false
			}, false))
			ways := []bool{false}
			if send(name, func(proto.Message) bool { return false }, true) == nil {
				ways = append(ways, true)
			}
			for i := range fields {
				for _, number := range other.numbers {
					for _, asStep := range ways {
						_ = send(name, func(r proto.Message) bool { // it checks the answer
							_, setters := numbersIn(r.ProtoReflect(), "")
							setters[i](number)
							return slices.ContainsFunc(d.Uses(r), func(u wire.Use) bool { return !u.LetsGo && slices.Contains(other.inodes, u.Inode) })
						}, asStep)
					}
				}
			}
		}
		w.Logf("%d calls", tried)
		if leak := other.leak(ask(limited, wire.ListSessions, new(wire.Empty)), nil); leak != nil { // some were opened with the neighbour's top
			w.Error(leak)
		}
	})
}

func TestALimitedClientLearnsNothingByChecksRecallsOrNeighbours(t *testing.T) {
	simulateWith(t, true, func(w *world) {
		w.addDataNodes()
		other := newNeighbour(w)
		volume := other.newVolume(root, "own")
		inner := other.newVolume(volume.Root, "inner")
		c := w.limitedTo("tenant", volume.Id).connect()
		f := c.make(volume.Root, "f", syscall.S_IFREG).Attr.Inode
		for _, guess := range []string{secret, "wrong"} {
			call := c.next()
			call.Checks = []*wire.Check{{Dir: other.volume.Root, Name: []byte(guess)}}
			w.refused(try(c.world, wire.SetAttr, &wire.SetAttrRequest{Call: call, Inode: f}), errs.Denied)
		}
		w.refused(try(c.world, wire.Rename, &wire.RenameRequest{Call: c.next(), Parent: volume.Root, Name: []byte("inner"), NewParent: volume.Root, NewName: []byte("x")}), errs.Denied)
		w.refused(try(c.world, wire.ReadDir, &wire.ReadDirRequest{Inode: inner.Root}), errs.Denied)
		w.must(other.leak(ask(c.world, wire.GetExtents, &wire.ExtentsRequest{Inode: f, Neighbours: true}), nil))
		if got := ask(w, wire.GetExtents, &wire.ExtentsRequest{Inode: f, Neighbours: true}); len(got.Neighbours) != 1 {
			t.Errorf("an unlimited client gets the neighbours %v", got.Neighbours)
		}

		if space := ask(c.world, wire.GetSpaceAt, &wire.InodeRequest{Inode: f}); space.Inodes != 2 || space.Total != space.Free {
			t.Errorf("its volume has two empty inodes, and its space is %v", space)
		}

		// A holder that a new active does not know is told of every change.
		polled := ask(c.world, wire.Poll, &wire.PollRequest{Session: c.id, Number: 1, RemainingMs: 1000})
		if slices.ContainsFunc(polled.Recalls, func(r *wire.Recall) bool { return r.Notice.Volume != volume.Id }) {
			t.Errorf("it is told of other volumes: %v", polled)
		}
		w.must(w.start(func() error { return other.remove(common) }).ends(time.Millisecond))
		if !slices.ContainsFunc(polled.Recalls, func(r *wire.Recall) bool { return string(r.Notice.Name) == "inner" }) {
			t.Errorf("its own volume's names are not recalled: %v", polled)
		}
	})
}

func TestALockCanBeDroppedAfterItsFileHasLeftTheVolume(t *testing.T) {
	simulateWith(t, true, func(w *world) {
		admin := w.connect()
		volume := admin.newVolume(root, "v")
		c := w.limitedTo("tenant", volume.Id).connect()
		dir := c.make(volume.Root, "d", syscall.S_IFDIR).Attr.Inode
		f := c.make(dir, "f", syscall.S_IFREG).Attr.Inode
		lock := func(c *client, to wire.Lock_Type) (*wire.Changed, error) {
			return wire.SetLock.Call(w.Context(), c.conn, &wire.SetLockRequest{Call: c.next(), Inode: f, Lock: &wire.Lock{Type: to}})
		}
		_, err := lock(c, wire.Lock_WRITE)
		w.must(err)
		admin.makeVolume(dir)
		dropped, err := lock(c, wire.Lock_NONE)
		if w.must(err); proto.Size(dropped.Attr) != 0 {
			t.Errorf("it is shown %v", dropped.Attr)
		}
		_, err = lock(c, wire.Lock_WRITE)
		w.refused(err, errs.Denied)
		_, err = lock(admin, wire.Lock_WRITE)
		w.must(err)
	})
}

func TestASquashedClientLearnsNoClosedPathFromItsSessions(t *testing.T) {
	simulateWith(t, true, func(w *world) {
		c, squashed := w.connect(), w.as(credentials.Identity{Name: "squashed", Role: credentials.Client, RootSquash: true})
		closed := ask(w, wire.Create, &wire.CreateRequest{Call: c.next(), Parent: root, Name: []byte("closed"), Mode: syscall.S_IFDIR | 0o700}).Attr.Inode
		for _, top := range []uint64{closed, c.make(closed, secret, syscall.S_IFDIR).Attr.Inode} {
			ask(squashed, wire.OpenSession, &wire.SessionInfo{Top: top})
		}
		var got []string
		for _, s := range ask(squashed, wire.ListSessions, new(wire.Empty)).Sessions {
			got = append(got, string(s.Subdir))
		}
		if diff := cmp.Diff([]string{"", "/closed", ""}, got); diff != "" {
			t.Error(diff)
		}
	})
}

// compact stands in for the compactor, for the first of the blocks that are wanted.
func (c *client) compact() *wire.Wanted {
	reply := ask(c.world, wire.AwaitWanted, new(wire.WantedRequest))
	wanted := reply.Wanted[0]
	b := ask(c.world, wire.Allocate, &wire.AllocateRequest{Call: c.next(), Packed: true, Volume: &wanted.Volume, AsOf: reply.Work.Txid})
	swap := &wire.SwapRequest{Call: c.next(), Ends: []*wire.BlockEnd{{Block: b.Id, Generation: b.Generation, Length: b.Layout.Value().StripeSize()}}}
	page := ask(c.world, wire.References, &wire.ReferencesRequest{Block: wanted.Block, History: true})
	for i, ref := range page.References {
		if page.Volumes[i] == wanted.Volume {
			swap.Moves = append(swap.Moves, &wire.Move{From: ref, Block: b.Id})
		}
	}
	parts := c.term.Load().parts
	c.must(parts.pipeline.Background("Swap", func(tx *state.Tx) error {
		_, err := tx.Once(swap.Call, func() (proto.Message, error) { return tx.Swap(swap, func(*state.Block) int { return 2 }) })
		return err
	}))
	parts.wants.next([]*wire.Wanted{wanted})
	return wanted
}

func TestATokenIsOnlyForABlockOfOneVolume(t *testing.T) {
	simulateWith(t, true, func(w *world) {
		w.addDataNodes()
		c := w.connect()
		a, b := c.newVolume(root, "a"), c.newVolume(root, "b")
		inA, inB := w.limitedTo("a", a.Id), w.limitedTo("b", b.Id)
		// read returns the block that a client gets a token for.
		read := func(as *world, inode uint64, copied bool) uint64 {
			t.Helper()
			var reply *wire.ExtentsReply
			reading := w.start(func() (err error) {
				reply, err = wire.GetExtents.Call(w.Context(), as.conn, &wire.ExtentsRequest{Inode: inode})
				return err
			})
			var old uint64
			if copied {
				reading.waits(time.Millisecond)
				old = c.compact().Block
			}
			if w.must(reading.ends(time.Millisecond)); len(reply.Blocks) != 1 || reply.Blocks[0].Id == old {
				t.Fatalf("the read gave %v", reply)
			}
			return reply.Blocks[0].Id
		}
		pure := c.allocate(&a.Id)
		own := c.write(a.Root, "own", pure).Attr.Inode
		read(inA, own, false)

		// A block of an earlier release or client has no volume.
		read(inA, c.write(a.Root, "old", c.allocate(nil)).Attr.Inode, true)

		mixed := c.allocate(&a.Id)
		first, second := c.write(a.Root, "mixed", mixed).Attr.Inode, c.write(b.Root, "mixed", mixed).Attr.Inode
		if read(inA, first, true) == read(inB, second, true) {
			t.Error("two volumes have been copied to one block")
		}

		clone := c.make(b.Root, "clone", syscall.S_IFREG)
		ask(w, wire.Clone, &wire.CloneRequest{Call: c.next(), Inode: clone.Attr.Inode, Grant: clone.Grant, Source: own, Length: 100})
		if read(inB, clone.Attr.Inode, true); read(inA, own, false) != pure.Id {
			t.Error("a clone has moved its source")
		}

		// A directory that becomes a volume leaves its bytes among the outer one's.
		dir := c.make(a.Root, "dir", syscall.S_IFDIR).Attr.Inode
		gone := c.write(dir, "f", pure).Attr.Inode
		snapshot := ask(w, wire.CreateSnapshot, &wire.SnapshotRequest{Call: c.next(), Inode: a.Root, Name: []byte("s")})
		stale := ask(w, wire.GetWork, new(wire.WorkRequest)).Txid
		inDir := w.limitedTo("dir", c.makeVolume(dir).Id)
		ask(inDir, wire.GetExtents, &wire.ExtentsRequest{Inode: gone, Opening: true})
		read(inDir, gone, true)
		w.refused(try(w, wire.Commit, c.filling(c.make(a.Root, "after", syscall.S_IFREG), pure)), errs.Sealed)
		read(inA, w.child(snapshot.Root, "own"), true)
		w.refused(try(inA, wire.GetExtents, &wire.ExtentsRequest{Inode: w.child(snapshot.Root, "dir", "f")}), errs.Denied)
		late := ask(w, wire.Allocate, &wire.AllocateRequest{Call: c.next(), Packed: true, Volume: &a.Id, AsOf: stale})
		read(inA, c.write(a.Root, "late", late).Attr.Inode, true)
		read(inA, c.write(a.Root, "new", c.allocate(&a.Id)).Attr.Inode, false)

		stuck := c.write(a.Root, "stuck", c.allocate(nil)).Attr.Inode
		ask(w, wire.SetSafeMode, &wire.SafeModeRequest{On: true})
		w.refused(try(inA, wire.GetExtents, &wire.ExtentsRequest{Inode: stuck}), errs.Corrupt)
	})
}
