package vfs

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/base/codec"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/stash"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// With Options.Stash the client keeps there all that it has promised and the cluster does not
// know, so that another process can go on from any instant: see resume.go. The rules:
//
//  1. A change is kept before its call returns, and freed once it is committed or its loss is kept.
//  2. A call that carries a change is kept before it is sent, and freed before the session's floor passes it.
//  3. What a request has done is kept until the request has been answered: see deeds.go.
//
// These are the records. Their layout is a format: see package stash.
const (
	keptSession stash.Kind = iota + 1
	keptCall
	keptDeed
	keptEdit
	keptStep
	keptHandle
	keptListing
	keptLock
	keptLoss
	keptKeep
	keptTop

	// FirstKind is the first kind of record that is left for the client's user.
	FirstKind stash.Kind = 64
)

type sessionRecord struct {
	ID ids.Session
	// Reserved is at or above every sequence number that has been used.
	Reserved uint64
}

// callRecord is a call in doubt. If it succeeded, it is its request's deed, and it committed the
// edits of File up to the record Until, or with no File just that record.
type callRecord struct {
	Session  ids.Session
	Sequence uint64
	Deed     deed
	File     Inode
	Until    uint64
}

// edit is one change of an open file. Its tail is the bytes of a write, or the attributes that ride.
// Making a file's last edits again, in order, leaves it as making them once does.
type edit struct {
	Deed    deed
	Inode   Inode
	Session ids.Session
	// Grant is zero until the file's create is committed. A loose append has its handle's Fence instead.
	Grant ids.Grant
	Fence ids.Txid
	// Size, Policy and Volume are the file's before it.
	Offset, Length, Size int64
	Policy               ids.Layout
	Time                 int64
	_                    uint64
	_, DropSetid, Loose  bool
	Volume               ids.Volume
}

// stepRecord is a change that the client has decided. Its tail is the request, and the deed says which.
type stepRecord struct {
	Deed    deed
	Session ids.Session
	Fence   uint64
	Time    int64
	// Under has the directories that it needs exclusively, and Shows the inodes that it changes.
	Under, Shows [4]Inode
	// Policy and Volume are those of the inode that it makes.
	Policy ids.Layout
	User   keptUser
	Volume ids.Volume
}

// handleRecord is an open file or directory. Its tail is why its writes fail, if they do.
type handleRecord struct {
	Open
	Session      ids.Session
	Fence        ids.Txid
	Opener       thread
	User         keptUser
	Write, IsDir bool
}

// listingRecord has as its tail the names from which an open directory may go on, each ended by a zero.
type listingRecord struct{ Number uint64 }

type lockRecord struct {
	Inode   Inode
	Through uint64
	Owner   uint64
	Session ids.Session
	Fence   ids.Txid
	Taken   int64
	PID     uint32
	Flock   bool
}

// keepRecord is an inode under Client.Keep.
type keepRecord struct{ Inode Inode }

// topRecord is a mount's Top, without its path.
type topRecord struct {
	Inode   Inode
	Account credentials.Account
}

// lossRecord is a loss that has yet to be reported. Its tail is the cause.
type lossRecord struct {
	Inode Inode
	List  lossList
}

type lossList uint64

const (
	lostWrites lossList = iota
	lostChanges
	lostSinceSyncAll
	// The log's failure fences what follows it, or has been reported and is only owed to a barrier.
	logFenced
	logOwed
)

// keptUser is one more than a uid, or zero for none.
type keptUser uint64

func keepUser(uid *uint32) keptUser {
	if uid == nil {
		return 0
	}
	return keptUser(*uid) + 1
}

func (u keptUser) uid() *uint32 {
	if u == 0 {
		return nil
	}
	return new(uint32(u - 1))
}

// encodeError keeps a kind, and so an errno.
func encodeError(err error) []byte {
	if err == nil {
		return nil
	}
	return []byte(string(errs.KindOf(err)) + "\x00" + err.Error())
}

func decodeError(tail []byte) error {
	i := slices.Index(tail, 0)
	if i < 0 {
		return nil
	}
	return errs.Kind(tail[:i]).Errorf("%s", string(tail[i+1:]))
}

func encode(m proto.Message) []byte {
	encoded, _ := codec.Marshal(m) // these messages have no text that could be invalid
	return encoded
}

func (c *Client) reserve(id ids.Session, until uint64) {
	c.reserving.Lock()
	defer c.reserving.Unlock()
	if id >= c.reservedIn { // a call of an earlier session may still be on its way
		c.reservedIn = id
		c.keptSession.Replace(stash.Put(c.stash, keptSession, sessionRecord{id, until}, nil))
	}
}

// cargo is the records that a commit or a step carries, oldest first.
type cargo struct {
	// file is zero for a step's own record.
	file    Inode
	records []stash.Record
}

// keepCall comes before a call that carries something is sent.
func (c *Client) keepCall(call *wire.Call, load cargo) stash.Record {
	if len(load.records) == 0 {
		return stash.Record{}
	}
	return stash.Put(c.stash, keptCall, callRecord{
		Session: ids.Session(call.Session), Sequence: call.Sequence, File: load.file, Until: load.records[len(load.records)-1].Serial(),
	}, nil)
}

// last is the zero Record if there is none.
func (load cargo) last() (r stash.Record) {
	if n := len(load.records); n > 0 {
		r = load.records[n-1]
	}
	return r
}

// delivered frees the oldest first, so that what is left is a file's last edits.
func (load cargo) delivered() {
	for _, r := range load.records {
		r.Free()
	}
}

// lost frees the newest first, so that what is left rests on nothing that has gone.
func (load cargo) lost() {
	for _, r := range slices.Backward(load.records) {
		r.Free()
	}
}

// carrying is the witness of a call that commits some records.
func (c *Client) carrying(load cargo) session.Witness {
	if len(load.records) == 0 {
		return nil
	}
	return func(call *wire.Call) func(proto.Message, error) {
		kept := c.keepCall(call, load)
		return func(_ proto.Message, err error) {
			if err == nil {
				load.delivered()
			}
			kept.Free()
		}
	}
}

// add keeps one more edit.
func (load *cargo) add(c *Client, e edit, tail []byte) {
	if c.stash != nil {
		load.file, load.records = e.Inode, append(load.records, stash.Put(c.stash, keptEdit, e, tail))
	}
}

// passTail gives next the edits from the first that wrote any of some bytes, which have moved there.
func (load *cargo) passTail(next *cargo, from, to int64) {
	i := slices.IndexFunc(load.records, func(r stash.Record) bool {
		if r.Serial() == 0 {
			return false
		}
		e := stash.Head[edit](r)
		return e.Deed.Act == actWrite && e.Offset < to && e.Offset+e.Length > from
	})
	if i >= 0 {
		*next, load.records = cargo{load.file, slices.Clone(load.records[i:])}, load.records[:i]
	}
}

// keepStep follows the deciding of a step, about an inode.
func (d *decision) keepStep(s *step, attrs []*wire.Attr) {
	c := d.client
	if c.stash == nil {
		return
	}
	r := stepRecord{
		Deed:    deedOf(d.ctx, acts[s.method], int64(attrs[0].Inode)),
		Session: d.vouched.Session.ID(), Fence: *s.fence, Time: localTime(s.time).UnixNano(), Policy: attrs[0].Policy.Value(), Volume: ids.Volume(attrs[0].Volume),
		User: keepUser(s.user),
	}
	for i, o := range s.under {
		r.Under[i] = o.inode
	}
	copy(r.Shows[:], s.pin.inodes)
	s.cargo.records = []stash.Record{stash.Put(c.stash, keptStep, r, encode(s.request))}
	c.deeds.note(d.ctx, r.Deed)
}

// Open is how the client's user knows an open file or directory.
type Open struct {
	// Number is its own, and not zero. Flags are for it to fill.
	Number uint64
	Flags  uint64
	Inode  Inode
}

// Keep lets a later process find the handle, until it is released.
func (h *Handle) Keep(number, flags uint64) {
	h.file.mu.Lock()
	defer h.file.mu.Unlock()
	h.open = Open{number, flags, h.file.inode}
	h.keepLocked()
}

func (h *Handle) keepLocked() {
	if h.open.Number != 0 {
		r := handleRecord{Open: h.open, Session: h.session.ID(), Fence: h.fence, Opener: h.opener, User: keepUser(h.user), Write: h.write}
		h.kept.Replace(stash.Put(h.file.client.stash, keptHandle, r, encodeError(h.err)))
	}
}

// Keep is Handle.Keep for a directory.
func (d *Dir) Keep(number uint64) {
	d.number = number
	d.kept = stash.Put(d.file.client.stash, keptHandle, handleRecord{Open: Open{Number: number, Inode: d.file.inode}, IsDir: true}, nil)
}

// keepListing follows a read. The next goes on after one of these names, which may have been removed by then.
func (d *Dir) keepListing(after string) {
	if d.number == 0 {
		return
	}
	names := append([]byte(after), 0)
	for _, e := range d.given {
		names = append(append(names, e.Name...), 0)
	}
	d.listing.Replace(stash.Put(d.file.client.stash, keptListing, listingRecord{d.number}, names))
}

// keepLock also comes before a locker first asks, or a lock that was granted as the process
// died might never be dropped.
func (h *Handle) keepLock(who locker, held *holding) stash.Record {
	return stash.Put(h.file.client.stash, keptLock, lockRecord{
		Inode: h.file.inode, Through: h.open.Number, Owner: who.owner, Flock: who.flock,
		Session: held.session.ID(), Fence: held.fence, PID: held.pid, Taken: held.taken.UnixNano(),
	}, nil)
}

func wireTime(nanos int64) *wire.Time { return wire.NewTime(time.Unix(0, nanos)) }

func (c *Client) useStash(s *stash.Stash) {
	c.stash, c.deeds = s, deeds{stash: s, inherited: map[uint64][]deed{}, kept: map[uint64][]stash.Record{}}
	for list, u := range c.losses() {
		u.deeds, u.list = &c.deeds, lossList(list)
	}
}

func (c *Client) losses() []*unreported {
	return []*unreported{lostWrites: &c.unreported, lostChanges: &c.undone, lostSinceSyncAll: &c.unsynced}
}
