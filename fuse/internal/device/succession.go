package device

import (
	"bytes"
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"time"
	"unsafe"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/base/stash"
)

// A process that goes on with a connection needs what was agreed with the kernel, and the
// requests that were read and not answered. One that yields hands those over in the stash, which
// works on any kernel. After a crash the kernel is asked to send them again.
const (
	// keptInit has an initRecord, and as its tail the kernel's first request and the mount's text.
	keptInit = vfs.FirstKind + iota
	// keptRequest has a request as its tail. keptYield follows the last.
	keptRequest
	keptYield
)

type initRecord struct{ Agreed, Length uint64 }

const (
	// resent marks the number of a request that the kernel sends again.
	resent       = 1 << 63
	noticeResend = 7
)

// RequestOf is a request's number, which is the same each time that it is sent.
func RequestOf(header *gofuse.InHeader) uint64 { return header.Unique &^ resent }

func headerOf(in []byte) *gofuse.InHeader { return (*gofuse.InHeader)(unsafe.Pointer(&in[0])) }

// Inherited reports whether an earlier process had read a request.
func (d *Device) Inherited(header *gofuse.InHeader) bool {
	return header.Unique&resent != 0 || d.HandedOver(RequestOf(header))
}

// HandedOver reports whether an earlier process yielded a request. That one may have had its only interrupt.
func (d *Device) HandedOver(request uint64) bool {
	return slices.ContainsFunc(d.inherited, func(in []byte) bool { return RequestOf(headerOf(in)) == request })
}

func (d *Device) keepInit(in []byte) {
	stash.Put(d.stash, keptInit, initRecord{d.flags.Load(), uint64(len(in))}, append(bytes.Clone(in), d.courier.mount.Text()...))
}

// worker is a goroutine that reads or answers. Its request is nil while it may be reading.
type worker struct{ request atomic.Pointer[[]byte] }

func (d *Device) hire() *worker {
	w := new(worker)
	d.working.Store(w, nil)
	return w
}

// Yield stops reading and answering for good, and hands over what is unanswered. The process must then exit.
func (d *Device) Yield() {
	d.yielding.Store(true)
	_ = unix.SetNonblock(d.fd, true) // the descriptor is open
	for {
		d.replying.Lock()
		var unanswered [][]byte
		reading := false
		for w := range d.working.Range {
			if in := w.(*worker).request.Load(); in != nil {
				unanswered = append(unanswered, *in)
			} else {
				reading = true
			}
		}
		if !reading {
			for _, in := range unanswered {
				stash.Put(d.stash, keptRequest, struct{}{}, in)
			}
			stash.Put(d.stash, keptYield, struct{}{}, nil)
			return
		}
		d.replying.Unlock()
		restartReads()
		time.Sleep(200 * time.Microsecond)
	}
}

// restartReads sends every thread a signal that Go ignores. A read that waits then starts again,
// and finds that it may not wait.
func restartReads() {
	threads, _ := os.ReadDir("/proc/self/task") // a mount needs /proc
	for _, t := range threads {
		if id, err := strconv.Atoi(t.Name()); err == nil {
			_ = unix.Tgkill(os.Getpid(), id, unix.SIGURG) // it may have ended
		}
	}
}

// ErrCannotResend means that the requests which a dead process had read are lost.
var ErrCannotResend = errors.New("this kernel cannot send unanswered requests again, as Linux 6.9 can: mount again")

// Legacy is a connection that an earlier process has served.
type Legacy struct {
	Mount mountpoint.Mount
	// Broken, unless nil, is why it cannot be served.
	Broken error

	fd       int
	stash    *stash.Stash
	init     []byte
	agreed   uint64
	requests [][]byte
}

// Inherit takes over a connection whose last process has ended. The callers of what the kernel
// sends again can be killed while they wait for it to be read.
func Inherit(fd int, s *stash.Stash) (_ *Legacy, err error) {
	found := s.Found(keptInit)
	if len(found) == 0 {
		return nil, errors.New("the last process has left no word of its mount")
	}
	head := stash.Head[initRecord](found[0])
	l := &Legacy{fd: fd, stash: s, init: bytes.Clone(found[0].Tail()[:head.Length]), agreed: head.Agreed}
	if l.Mount, err = mountpoint.ParseMount(string(found[0].Tail()[head.Length:])); err != nil {
		return nil, err
	}
	switch offered := (*gofuse.InitIn)(unsafe.Pointer(&append(bytes.Clone(l.init), make([]byte, unsafe.Sizeof(gofuse.InitIn{}))...)[0])); {
	case len(s.Found(keptYield)) > 0:
		for _, r := range s.Found(keptRequest) {
			l.requests = append(l.requests, bytes.Clone(r.Tail()))
		}
	case offered.Flags64()&gofuse.CAP_HAS_RESEND == 0:
		l.Broken = ErrCannotResend
	default:
		if _, err := unix.Write(fd, message(0, noticeResend, struct{}{}, "")); err != nil && !errors.Is(err, unix.ENODEV) && !errors.Is(err, unix.ENOENT) {
			return nil, os.NewSyscallError("resend", err)
		}
	}
	return l, nil
}

// takeRequests comes before any request is read or answered.
func (l *Legacy) takeRequests() {
	for _, r := range slices.Backward(l.stash.Found(keptRequest, keptYield)) {
		r.Free()
	}
}

// Refuse answers EIO until ctx ends, but keeps the requests that only tell it something.
func (l *Legacy) Refuse(ctx context.Context) {
	const pollEvery = 20 // milliseconds
	l.takeRequests()
	refused := func(in []byte) bool {
		if slices.Contains([]uint32{opForget, opBatchForget, opRelease, opReleaseDir}, headerOf(in).Opcode) {
			return false
		}
		if headerOf(in).Opcode != opInterrupt {
			_, _ = unix.Write(l.fd, failure(headerOf(in).Unique, unix.EIO)) // it fails only if the request has gone
		}
		return true
	}
	l.requests = slices.DeleteFunc(l.requests, refused)
	_ = unix.SetNonblock(l.fd, true) // the descriptor is open
	for in := present(new([MaxRequest + headroom]byte)); ctx.Err() == nil; {
		if n, err := unix.Read(l.fd, in[:]); errors.Is(err, unix.ENODEV) {
			return
		} else if err != nil {
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(l.fd), Events: unix.POLLIN}}, pollEvery)
		} else if !refused(in[:n]) {
			l.requests = append(l.requests, bytes.Clone(in[:n]))
		}
	}
}

// Resume is New for the legacy's connection.
func (l *Legacy) Resume(p Parts, fs gofuse.RawFileSystem, options *gofuse.MountOptions) (*Device, error) {
	p.FD, p.Mount, options.DisabledCapabilities = l.fd, l.Mount, ^l.agreed
	d := New(p, fs, options)
	out := make([]byte, small)
	d.protocol.HandleRequest([][]byte{l.init}, [][]byte{out})
	if agreed := (*gofuse.InitOut)(unsafe.Pointer(&out[unsafe.Sizeof(gofuse.OutHeader{})])).Flags64(); agreed != l.agreed {
		return nil, errors.New("this program lacks a feature that the kernel was promised: mount again")
	}
	d.flags.Store(l.agreed)
	d.started()
	l.takeRequests()
	d.inherited = l.requests
	return d, unix.SetNonblock(l.fd, false)
}
