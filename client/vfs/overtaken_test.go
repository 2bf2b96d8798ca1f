package vfs

import (
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"

	"github.com/steadfs/steadfs/client/internal/cache"
	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/testkit/clustertest"
)

// racer is a client whose answers a test takes in out of order.
type racer struct {
	*Client
	t       *testing.T
	session *session.Session
	dir     Inode
	other   *Client
}

func (r racer) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// create makes a file, and returns what takes the answer in.
func (r racer) create(name string) (Inode, func() *Handle) {
	request := Node{Mode: modeRegular | 0o644}.request(r.dir, name)
	request.Lease = true
	changed, vouched, err := send(r.t.Context(), r.Client, r.session, wire.Create, request, r.creating(request))
	r.must(err)
	return Inode(changed.Attr.Inode), func() *Handle { return r.openCreated(r.t.Context(), vouched, request, changed) }
}

func (r racer) append(h *Handle, text string) {
	r.t.Helper()
	_, err := h.Append(r.t.Context(), []byte(text))
	r.must(err)
}

func (r racer) wantContent(inode Inode, want string) {
	r.t.Helper()
	h, err := r.Open(r.t.Context(), inode, OpenOptions{})
	r.must(err)
	defer h.Release()
	got := make([]byte, 2*len(want))
	n, err := h.Read(r.t.Context(), got, 0)
	r.must(err)
	if diff := cmp.Diff(want, string(got[:n])); diff != "" {
		r.t.Error(diff)
	}
}

func TestAnswersThatAreOvertaken(t *testing.T) {
	cluster, err := clustertest.Start()
	racer{t: t}.must(err)
	defer func() { racer{t: t}.must(cluster.Stop()) }()
	other, err := Connect(t.Context(), cluster.Env(""), Options{})
	racer{t: t}.must(err)
	defer func() { racer{t: t}.must(other.Close()) }()
	for _, race := range []struct {
		name    string
		options Options
		run     func(racer)
	}{
		{"a create by another writer", Options{}, writerOvertakesCreate},
		{"a create by a removal", Options{}, removalOvertakesCreate},
		{"a stat by a close", Options{}, closeOvertakesStat},
		{"a lease's last commit by the next holder", Options{}, nextHolderOvertakesCommit},
		{"a loose append by another writer", Options{RideCreates: true}, writerOvertakesLooseAppend},
		{"a commit by a change of times", Options{}, timesOvertakeCommit},
		{"a mapping's page by the next holder", Options{}, nextHolderOvertakesWriteBack},
		{"a decided rename by a writer", Options{WriteBehind: true}, writerOvertakesRename},
		{"a directory's grant by its return", Options{RideCreates: true}, returnOvertakesGrant},
		{"a commit by a later one's failure", Options{WriteBehind: true}, failureOvertakesCommit},
		{"decided changes by a new grant", Options{WriteBehind: true}, grantOvertakesSteps},
		{"a new name by its directory's removal", Options{WriteBehind: true}, removalOvertakesName},
	} {
		t.Run(race.name, func(t *testing.T) {
			r := racer{t: t, other: other}
			r.Client, err = Connect(t.Context(), cluster.Env(""), race.options)
			r.must(err)
			defer func() { _ = r.Close() }() // one race loses a write on purpose
			r.session, err = r.sessions.Current(t.Context())
			r.must(err)
			for !r.cache.Live() {
				r.wake(t.Context())
			}
			dir, err := r.Make(t.Context(), Root, race.name, Node{Mode: modeDir | 0o755})
			r.must(err)
			r.dir = dir.Inode
			race.run(r)
		})
	}
}

func writerOvertakesCreate(r racer) {
	ctx := r.t.Context()
	for _, stillOpen := range []bool{true, false} {
		inode, takeIn := r.create(strconv.FormatBool(stillOpen))
		other, err := r.Open(ctx, inode, OpenOptions{Write: true})
		r.must(err)
		r.append(other, "first ")
		if r.must(other.Sync(ctx)); !stillOpen {
			other.Release()
		}
		creator := takeIn()
		r.append(creator, "second")
		r.must(creator.Sync(ctx))
		r.wantContent(inode, "first second")
		if creator.Release(); stillOpen {
			other.Release()
		}
	}
}

func removalOvertakesCreate(r racer) {
	inode, takeIn := r.create("file")
	r.must(r.Remove(r.t.Context(), r.dir, "file", false))
	r.must(r.orphaned(r.session, []uint64{uint64(inode)}))
	defer takeIn().Release()
	r.files.mu.Lock()
	defer r.files.mu.Unlock()
	if r.files.open[inode].claimed == nil {
		r.t.Error("the orphan is open and unclaimed")
	}
}

func closeOvertakesStat(r racer) {
	ctx := r.t.Context()
	inode, takeIn := r.create("file")
	h := takeIn()
	r.append(h, "bytes")
	old, err := wire.GetAttr.Call(ctx, r.nameNodes, &wire.InodeRequest{Inode: uint64(inode)})
	r.must(errors.Join(err, h.Sync(ctx)))
	for h.Release(); r.files.get(inode) != nil || r.cache.Attr(inode) == nil; {
		_, err = r.GetAttr(ctx, inode)
		r.must(err)
	}
	if size := r.view(old).Size; size != 5 {
		r.t.Errorf("the size is %d after a write of 5 bytes", size)
	}
}

// commit sends what a handle has buffered, and returns what takes the answer in.
func (r racer) commit(h *Handle, release bool) (takeIn func()) {
	f := h.file
	f.mu.Lock()
	b := f.filling
	b.timer.Stop()
	f.enqueueLocked(b)
	f.filling, f.lease.recalled, f.lease.turnEnds = nil, release, 0
	f.mu.Unlock()
	a, err := b.store()
	r.must(err)
	b.prepare(a)
	changed, err := wire.Commit.Call(r.t.Context(), r.session.With(session.Terms{}), a.request)
	r.must(err)
	return func() {
		b.committed(a, changed, uptime.Now())
		a.done(nil)
		b.delta.Free()
		close(b.done)
	}
}

func nextHolderOvertakesCommit(r racer) {
	ctx := r.t.Context()
	inode, opened := r.create("file")
	h := opened()
	defer h.Release()
	r.append(h, "older")
	r.must(h.Truncate(ctx, 3))
	defer r.commit(h, true)()
	next, err := r.other.Open(ctx, inode, OpenOptions{Write: true})
	r.must(err)
	defer next.Release()
	r.must(errors.Join(next.Write(ctx, []byte("newer"), 0), next.Sync(ctx)))
	got := make([]byte, 9)
	n, err := h.Read(ctx, got, 0)
	if r.must(err); string(got[:n]) != "newer" || h.Attr().Size != 5 {
		r.t.Errorf("the file has %q and %d bytes after another client has synced \"newer\"", got[:n], h.Attr().Size)
	}
}

func writerOvertakesLooseAppend(r racer) {
	ctx := r.t.Context()
	made, err := r.other.Make(ctx, r.dir, "log", Node{Mode: modeRegular | 0o644})
	r.must(err)
	h, err := r.Open(ctx, made.Inode, OpenOptions{Write: true})
	r.must(err)
	defer h.Release()
	next, err := r.other.Open(ctx, made.Inode, OpenOptions{Write: true})
	r.must(err)
	defer next.Release()
	f, asking := h.file, &acquisition{done: make(chan struct{})}
	f.mu.Lock()
	f.loose, f.acquiring = &loose{through: h, bytes: []byte("loose"), timer: time.NewTimer(0), written: wire.NewTime(time.Now())}, asking
	f.mu.Unlock()
	l, b := f.batchLoose(h)
	r.append(next, "+")
	r.must(next.Sync(ctx))

	attr, err := r.GetAttr(ctx, made.Inode)
	if r.must(err); !attr.Doubted() {
		r.t.Errorf("a size of %d is taken for sure while a commit at an old end is on its way", attr.Size)
	}
	if err := f.sendLoose(h, l, b); !errors.Is(err, errs.Busy) {
		r.t.Errorf("a commit at an old end gave %v", err)
	}
	if attr.Doubted() {
		r.must(r.AwaitCertainty(ctx, &attr))
	}
	attr, err = r.GetAttr(ctx, made.Inode)
	if r.must(err); attr.Size != 6 || attr.Doubted() {
		r.t.Errorf("the size is %d, with Doubted %v, once the commit has been refused; want 6", attr.Size, attr.Doubted())
	}
	f.mu.Lock()
	f.acquiring = nil
	f.mu.Unlock()
	close(asking.done)
	r.must(h.Sync(ctx))
	r.wantContent(made.Inode, "+loose")
}

func timesOvertakeCommit(r racer) {
	ctx, set := r.t.Context(), time.Unix(1, 0)
	inode, opened := r.create("file")
	h := opened()
	defer h.Release()
	r.append(h, "bytes")
	defer r.commit(h, false)()
	_, err := r.other.SetAttr(ctx, inode, Change{Mtime: &set})
	r.must(err)
	attr, err := r.GetAttr(ctx, inode)
	if r.must(err); !attr.Mtime.Equal(set) {
		r.t.Errorf("the time is %v after another client has set it to %v", attr.Mtime, set)
	}
}

// keepsPages is a kernel that never gets round to dropping them.
type keepsPages struct{}

func (keepsPages) Recall(_ Recall, _, settled func()) { settled() }
func (keepsPages) Reset()                             {}
func (keepsPages) Busy() bool                         { return false }

func nextHolderOvertakesWriteBack(r racer) {
	ctx := r.t.Context()
	r.SetKernel(keepsPages{})
	inode, opened := r.create("file")
	h := opened()
	defer h.Release()
	r.append(h, "..")
	r.must(errors.Join(h.Sync(ctx), h.WriteBack(ctx, []byte("x."), 0)))
	takeIn := r.commit(h, true)
	next, err := r.other.Open(ctx, inode, OpenOptions{Write: true})
	r.must(err)
	defer next.Release()
	r.must(errors.Join(next.Write(ctx, []byte("y"), 0), next.Sync(ctx)))
	_, err = r.GetAttr(ctx, inode)
	takeIn()
	r.must(errors.Join(err, h.WriteBack(ctx, []byte("xs"), 0), h.Sync(ctx)))
	r.wantContent(inode, "ys")
}

func writerOvertakesRename(r racer) {
	ctx := r.t.Context()
	inode, opened := r.create("file")
	opened().Release()
	writer, err := r.other.Open(ctx, inode, OpenOptions{Write: true})
	r.must(err)
	defer writer.Release()
	own, err := r.Make(ctx, r.dir, "own", Node{Mode: modeDir | 0o755})
	r.must(errors.Join(err, r.Rename(ctx, r.dir, "file", own.Inode, "file", 0)))
	_, err = r.GetAttr(ctx, inode)
	r.must(err)
	goOn := r.changeLog.pause()
	defer goOn()
	request := &wire.RenameRequest{Parent: uint64(own.Inode), Name: []byte("file"), NewParent: uint64(own.Inode), NewName: []byte("renamed")}
	if !r.decide(ctx, func(d *decision) { d.rename(request) }) {
		r.t.Fatal("the client has not decided the rename")
	}
	r.must(errors.Join(writer.Write(ctx, []byte("bytes"), 0), writer.Sync(ctx)))
	if attr := r.cached(ctx, inode); attr != nil && attr.Size != 5 {
		r.t.Errorf("the size is %d after another client has synced 5 bytes", attr.Size)
	}
}

func returnOvertakesGrant(r racer) {
	grant := func(number uint64) *owned {
		r.ahead.take(r.session, uptime.Now(), &wire.Changed{Exclusive: []*wire.Exclusive{{Lease: &wire.Lease{Inode: 1 << 40, Grant: number}}}})
		r.ahead.mu.Lock()
		defer r.ahead.mu.Unlock()
		if o := r.ahead.owned[1<<40]; o != nil && !o.leaving {
			return o
		}
		return nil
	}
	if grant(1<<30+1) == nil {
		r.t.Fatal("a fresh grant was not taken")
	}
	for r.ahead.leave(1 << 40); ; runtime.Gosched() {
		r.ahead.mu.Lock()
		o := r.ahead.owned[1<<40]
		if r.ahead.mu.Unlock(); o == nil {
			break
		}
	}
	if grant(1<<30) != nil {
		r.t.Error("the client has the directory under a grant that is over")
	}
}

func failureOvertakesCommit(r racer) {
	inode, takeIn := r.create("file")
	h, between, goOn := takeIn(), newEntry(r.session), r.changeLog.pause()
	defer h.Release()
	submit := func(text string) *batch {
		r.append(h, text)
		h.file.mu.Lock()
		defer h.file.mu.Unlock()
		return h.file.submitLocked(finishTail)
	}
	kept := submit("kept")
	r.changeLog.reserve(between, nil)
	lost := submit("lost")
	r.changeLog.withdraw(between, nil, errs.NoSpace)
	goOn()
	r.must(kept.await(r.t.Context()))
	if err := lost.await(r.t.Context()); !errors.Is(err, errs.NoSpace) {
		r.t.Errorf("the later batch gave %v", err)
	}
	r.wantContent(inode, "kept")
}

func grantOvertakesSteps(r racer) {
	var making errgroup.Group
	// Only the NameNode decides a FIFO.
	for count, node := range map[int]Node{30: {Mode: syscall.S_IFIFO | 0o644}, 300: {Mode: syscall.S_IFLNK | 0o777, Target: "x"}} {
		making.Go(func() error {
			for i := range count {
				if _, err := r.Make(r.t.Context(), r.dir, fmt.Sprint(count, "-", i), node); err != nil {
					return err
				}
				time.Sleep(time.Duration(i%3) * 100 * time.Microsecond) // to meet each other at every phase
			}
			return nil
		})
	}
	r.must(errors.Join(making.Wait(), r.SyncDir(r.t.Context(), r.dir)))
}

func removalOvertakesName(r racer) {
	ctx := r.t.Context()
	inner, err := r.Make(ctx, r.dir, "inner", Node{Mode: modeDir | 0o755})
	r.must(errors.Join(err, r.SyncDir(ctx, r.dir)))
	// The NameNode has made a name whose answer has yet to be taken in.
	defer r.ahead.sending([]cache.Name{{Dir: inner.Inode, Name: "fifo"}})()
	request := Node{Mode: syscall.S_IFIFO | 0o644}.request(inner.Inode, "fifo")
	_, err = wire.Create.Call(ctx, r.session.With(session.Terms{Holder: r.cache.Ticket().Holder}), request)
	r.must(err)
	if err := r.Remove(ctx, r.dir, "inner", true); !errors.Is(err, errs.NotEmpty) {
		r.t.Errorf("removing a directory with a name in it gave %v", err)
	}
}
