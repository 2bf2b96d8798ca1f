// Package device moves requests and replies over /dev/fuse, and sends the kernel notices.
//
// go-fuse decodes and dispatches. The loop is our own so that the filesystem can learn when
// a reply has reached the kernel: a notice that is sent before that would miss the copy.
// Notices that can wait for a request are sent by another process; see courier.go. Another
// process can also go on with the connection; see succession.go.
package device

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/crew"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/linger"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/base/stash"
)

const (
	// MaxRequest is the most that one read or write carries.
	MaxRequest = 1 << 20
	// headroom is for the headers of a request or a reply.
	headroom = 4 << 10
	// small serves all but long reads and writes, so a request that waits holds little memory.
	small = 16 << 10
	// maxIdle bounds the threads that wait for a request, and maxSpare the goroutines that could.
	maxIdle, maxSpare = 3, 16
	// followsWithin is how soon after a reply a busy program sends its next request.
	followsWithin = 60 * time.Microsecond

	// RootAlias stands for the root in a request about a name that go-fuse would keep for itself.
	RootAlias    = 1 << 63
	reservedName = ".go-fuse-epoll-hack\x00"
)

// The kernel's numbers for the requests that the loop must know.
const (
	opForget      = 2
	opRelease     = 18
	opReleaseDir  = 29
	opInterrupt   = 36
	opBatchForget = 42
	opGetXattr    = 22
	opListXattr   = 23
	opRead        = 15
	opInit        = 26
	opReadDir     = 28
	opFsyncDir    = 30
	opDestroy     = 38
	opIoctl       = 39
	opReadDirPlus = 44
	opSyncFS      = 50
)

// Device is one mount's connection.
type Device struct {
	fd       int
	top      ids.Inode
	protocol *gofuse.ProtocolServer
	replied  func(request uint64)
	stash    *stash.Stash
	courier  courier

	idle, busy     atomic.Int32
	lookout        linger.Lookout
	readers        sync.WaitGroup
	hands          *crew.Crew
	ready          chan struct{}
	started, ended func()
	flags          atomic.Uint64
	// inherited has the requests that an earlier process read and handed over.
	inherited [][]byte

	// attached has a vfs.Loan for each read whose reply is to end with one.
	attached sync.Map

	// replying is held while a reply is written and forgotten, and for good once the requests are handed over.
	replying sync.RWMutex
	// working has every goroutine that reads or answers. Once yielding is set, none reads again.
	working  sync.Map
	yielding atomic.Bool

	// closing keeps a notice from being written to a descriptor that has been reused.
	closing sync.RWMutex
	closed  bool
}

var (
	smallBuffers = sync.Pool{New: func() any { return new([small]byte) }}
	largeBuffers = sync.Pool{New: func() any { return present(new([MaxRequest + headroom]byte)) }}
)

// present touches each page of a buffer. The kernel cannot fault one in for a process that is
// being killed, and would fail the request that it was copying there.
func present(buffer *[MaxRequest + headroom]byte) *[MaxRequest + headroom]byte {
	for i := 0; i < len(buffer); i += headroom {
		buffer[i] = 1
	}
	return buffer
}

// Parts are what a device is made of.
type Parts struct {
	FD    int
	Mount mountpoint.Mount
	// Top is the directory that the kernel knows as its root. A request's header gives it by its own number.
	Top ids.Inode
	// Stash keeps what a later process needs, and Abandoned reads as ended once there can be none. Both may be nil.
	Stash     *stash.Stash
	Abandoned *os.File
	// Replied is told of each reply that the kernel has been given, by RequestOf, and Ended of the end of the connection.
	Replied func(request uint64)
	Ended   func()
}

// New takes over a mount's descriptor. Call Serve.
func New(p Parts, fs gofuse.RawFileSystem, options *gofuse.MountOptions) *Device {
	d := &Device{fd: p.FD, top: p.Top, protocol: gofuse.NewProtocolServer(fs, options), replied: p.Replied, stash: p.Stash, hands: crew.New(maxSpare), ready: make(chan struct{})}
	d.courier.init(p)
	started := sync.OnceFunc(func() { close(d.ready) })
	d.started, d.ended = started, sync.OnceFunc(func() {
		started()
		p.Ended()
	})
	return d
}

// Serve returns once the filesystem has been unmounted and every request has ended.
func (d *Device) Serve() {
	for _, in := range d.inherited {
		w := d.hire()
		w.request.Store(&in)
		d.readers.Go(func() {
			defer d.working.Delete(w)
			d.answer(w, in)
		})
	}
	d.addReader()
	d.readers.Wait()
	d.hands.Dismiss()
	d.StopCourier()
	d.closing.Lock()
	defer d.closing.Unlock()
	d.closed = true
	_ = unix.Close(d.fd)
}

// AwaitInit reports whether the kernel and the filesystem have agreed on their features.
func (d *Device) AwaitInit() bool {
	<-d.ready
	return d.flags.Load() != 0
}

// Has reports whether a capability was agreed on.
func (d *Device) Has(capability uint64) bool { return d.flags.Load()&capability != 0 }

// InodeOf is the inode that the kernel means by a node id.
func (d *Device) InodeOf(node uint64) ids.Inode {
	if node == gofuse.FUSE_ROOT_ID {
		return d.top
	}
	return ids.Inode(node)
}

// NodeOf is the node id by which the kernel knows an inode. It knows the filesystem's root only if that is the top.
func (d *Device) NodeOf(inode ids.Inode) uint64 {
	switch inode {
	case d.top:
		return gofuse.FUSE_ROOT_ID
	case ids.Root:
		return RootAlias
	}
	return uint64(inode)
}

func (d *Device) addReader() {
	w := d.hire()
	d.idle.Add(1)
	d.readers.Add(1)
	d.hands.Do(func() {
		defer d.readers.Done()
		defer d.working.Delete(w)
		d.read(w)
	})
}

// read answers each request on the goroutine that read it, having made sure that another reads on.
func (d *Device) read(w *worker) {
	for {
		large := largeBuffers.Get().(*[MaxRequest + headroom]byte)
		n, err := 0, error(unix.EINTR)
		// ENOENT means that the request was interrupted before it was read.
		for errors.Is(err, unix.EINTR) || errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.ENOENT) {
			if d.yielding.Load() {
				d.working.Delete(w)
				select {} // the process is about to exit, and Serve must not end the mount
			}
			n, err = unix.Read(d.fd, large[:])
		}
		if err != nil {
			d.ended()
			return
		}
		if d.idle.Add(-1) == 0 {
			d.addReader()
		}
		if n > small {
			d.answer(w, large[:n])
			largeBuffers.Put(large)
		} else {
			in := smallBuffers.Get().(*[small]byte)
			copy(in[:], large[:n])
			largeBuffers.Put(large)
			d.answer(w, in[:n])
			smallBuffers.Put(in)
		}
		if !d.rejoin() {
			return
		}
		// Looking may lose the processor, so another must be asleep in the kernel. With several callers it has better uses.
		if d.idle.Load() > 1 && d.busy.Load() == 0 {
			d.lookout.Look(d.fd, followsWithin)
		}
	}
}

// rejoin counts one more idle reader, unless there are enough. One that leaves must not
// count even for a moment, or the last to take a request could start no other.
func (d *Device) rejoin() bool {
	for idle := d.idle.Load(); idle < maxIdle; idle = d.idle.Load() {
		if d.idle.CompareAndSwap(idle, idle+1) {
			return true
		}
	}
	return false
}

func (d *Device) answer(w *worker, in []byte) {
	d.busy.Add(1)
	defer d.busy.Add(-1)
	w.request.Store(&in)
	header := (*gofuse.InHeader)(unsafe.Pointer(&in[0]))
	if header.NodeId = uint64(d.InodeOf(header.NodeId)); header.NodeId == gofuse.FUSE_ROOT_ID && bytes.Contains(in, []byte(reservedName)) {
		header.NodeId = RootAlias
	}
	var out []byte
	if replySize(header) > small-headroom/2 {
		buffer := largeBuffers.Get().(*[MaxRequest + headroom]byte)
		defer largeBuffers.Put(buffer)
		out = buffer[:]
	} else {
		buffer := smallBuffers.Get().(*[small]byte)
		defer smallBuffers.Put(buffer)
		out = buffer[:]
	}
	n, status := d.protocol.HandleRequest([][]byte{translate(header, in)}, [][]byte{out})
	if !status.Ok() {
		n = copy(out, failure(header.Unique, unix.Errno(status)))
	}
	reply := [][]byte{out[:n]}
	if header.Opcode == opRead {
		if loan, found := d.attached.LoadAndDelete(RequestOf(header)); found {
			defer loan.(vfs.Loan).Return()
			for _, part := range loan.(vfs.Loan).Parts {
				reply = append(reply, part)
				(*gofuse.OutHeader)(unsafe.Pointer(&out[0])).Length += uint32(len(part))
			}
		}
	}
	d.replying.RLock()
	defer d.replying.RUnlock()
	if w.request.Store(nil); n == 0 {
		return
	}
	if header.Opcode == opInit {
		agreed := (*gofuse.InitOut)(unsafe.Pointer(&out[unsafe.Sizeof(gofuse.OutHeader{})]))
		d.flags.Store(agreed.Flags64())
		d.keepInit(in)
		defer d.started()
	}
	_, _ = unix.Writev(d.fd, reply) // it fails only if the request or the connection has gone
	d.replied(RequestOf(header))
}

// Attach has the empty reply to a read end with a loan's bytes, which spares a copy. It returns the loan.
func (d *Device) Attach(request uint64, loan vfs.Loan) { d.attached.Store(request, loan) }

// replySize is the most that a request wants back, beyond the fixed part of its reply.
func replySize(header *gofuse.InHeader) uint32 {
	switch header.Opcode {
	case opRead, opReadDir, opReadDirPlus:
		return (*gofuse.ReadIn)(unsafe.Pointer(header)).Size
	case opGetXattr, opListXattr:
		return (*gofuse.GetXAttrIn)(unsafe.Pointer(header)).Size
	case opIoctl:
		return (*gofuse.IoctlIn)(unsafe.Pointer(header)).OutSize
	}
	return 0
}

// message lays out a reply, or a notice, which has no unique and a positive status.
func message(unique uint64, status int32, body any, tail string) []byte {
	header := gofuse.OutHeader{Length: uint32(binary.Size(gofuse.OutHeader{}) + binary.Size(body) + len(tail)), Status: status, Unique: unique}
	b, _ := binary.Append(nil, binary.NativeEndian, header) // both are of fixed size
	b, _ = binary.Append(b, binary.NativeEndian, body)
	return append(b, tail...)
}

func failure(unique uint64, errno unix.Errno) []byte {
	return message(unique, -int32(errno), struct{}{}, "")
}
