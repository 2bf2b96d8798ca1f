package device

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/base/seat"
)

// A thread that waits in the kernel for a request of the mount cannot be killed, and keeps
// its process's descriptors open. If that process were the one that answers, killing it
// would leave the mount hanging for good. So such errands are run by the courier: this
// binary in a second process, started when first needed. It has a descriptor of its own on
// the connection. Once no process is left that could serve, it fails requests until its errands are done.
//
// An errand is a packet of an id, a kind and a body. Its answer is the id and an errno.
const (
	errandNotice byte = iota
	errandRefresh
	errandRename
	errandTouch
	errandNotEmpty

	courierName = "steadfs-notices"
	// So many notices and as many other errands each hold a thread of the courier's. They are counted
	// apart, as the others may wait for a lock whose holder waits for a notice.
	maxErrands = 256
	// maxErrand has room for two paths and a name.
	maxErrand = 9 << 10
	// cloneDevice is the kernel's FUSE_DEV_IOC_CLONE.
	cloneDevice = 0x8004e500
)

func init() {
	if os.Args[0] == courierName {
		runCourier(os.Args[1])
		syscall.Exit(0)
	}
}

type courier struct {
	device int
	mount  mountpoint.Mount
	// abandoned is as in Parts.
	abandoned *os.File
	// notices and others have a token for each errand under way.
	notices, others chan struct{}
	pid             atomic.Uint32

	mu sync.Mutex
	// line is nil while no courier runs.
	line    *os.File
	stopped bool
	lastID  uint64
	waiting map[uint64]errand
	running sync.WaitGroup
}

type errand struct {
	answer chan error
	room   chan struct{}
}

func (c *courier) init(p Parts) {
	c.device, c.mount, c.abandoned = p.FD, p.Mount, p.Abandoned
	c.notices, c.others, c.waiting = make(chan struct{}, maxErrands), make(chan struct{}, maxErrands), map[uint64]errand{}
}

// send returns when the errand is done or ctx ends.
func (c *courier) send(ctx context.Context, kind byte, body []byte) error {
	room := c.others
	if kind == errandNotice {
		room = c.notices
	}
	select {
	case room <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	line, id, answer, err := c.begin(room)
	if err != nil {
		<-room
		return err
	}
	_, _ = line.Write(append(append(binary.NativeEndian.AppendUint64(nil, id), kind), body...)) // listen reports a courier that has gone
	select {
	case err := <-answer:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *courier) begin(room chan struct{}) (line *os.File, id uint64, answer chan error, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped {
		return nil, 0, nil, unix.ENODEV
	}
	if c.line == nil {
		if err := c.startLocked(); err != nil {
			return nil, 0, nil, fmt.Errorf("cannot start the process that sends the kernel notices: %w", err)
		}
	}
	c.lastID++
	c.waiting[c.lastID] = errand{make(chan error, 1), room}
	return c.line, c.lastID, c.waiting[c.lastID].answer, nil
}

func (c *courier) startLocked() error {
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	clone := os.NewFile(uintptr(fd), "/dev/fuse")
	defer func() { _ = clone.Close() }()
	if err := unix.IoctlSetPointerInt(fd, cloneDevice, c.device); err != nil {
		return err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	_ = unix.SetNonblock(pair[0], true) // only so that reading takes no thread
	line, far := os.NewFile(uintptr(pair[0]), "courier"), os.NewFile(uintptr(pair[1]), "server")
	defer func() { _ = far.Close() }()
	process := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{courierName, c.mount.Text()}, Dir: "/",
		ExtraFiles: []*os.File{far, clone, cmp.Or(c.abandoned, far)}, SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
	}
	if err := seat.Standing(process.Start); err != nil {
		return errors.Join(err, line.Close())
	}
	c.line = line
	c.pid.Store(uint32(process.Process.Pid))
	c.running.Go(func() {
		c.listen(line)
		_ = process.Wait() // its errands have been failed already
	})
	return nil
}

func (c *courier) listen(line *os.File) {
	for {
		var answer struct{ ID, Errno uint64 }
		err := binary.Read(line, binary.NativeEndian, &answer)
		c.mu.Lock()
		if err != nil {
			for id := range c.waiting {
				c.finishLocked(id, unix.EPIPE)
			}
			c.line = nil
			c.mu.Unlock()
			_ = line.Close()
			return
		}
		c.finishLocked(answer.ID, unix.Errno(answer.Errno))
		c.mu.Unlock()
	}
}

func (c *courier) finishLocked(id uint64, errno unix.Errno) {
	e := c.waiting[id]
	if errno != 0 {
		e.answer <- errno
	}
	close(e.answer)
	delete(c.waiting, id)
	<-e.room
}

func (c *courier) stop() {
	c.mu.Lock()
	if c.stopped = true; c.line != nil {
		_ = c.line.Close()
	}
	c.mu.Unlock()
	c.running.Wait()
}

// runCourier returns once the server has gone and no errand is under way.
func runCourier(mountText string) {
	const line, device, abandoned = 3, 4, 5
	mount, _ := mountpoint.ParseMount(mountText)                   // this binary wrote it
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP) // the server needs it while it stops
	mountpoint.OutlastDevice()
	var errands sync.WaitGroup
	for {
		packet := make([]byte, maxErrand)
		n, err := unix.Read(line, packet)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if n <= 0 {
			break
		}
		errands.Go(func() {
			var err error
			switch body := packet[9:n]; packet[8] {
			case errandNotice:
				_, err = unix.Write(device, body)
			case errandRefresh:
				s, _, name := unpack(body)
				err = mount.Refresh(s, name)
			case errandTouch:
				s, _, _ := unpack(body)
				err = mount.Touch(s)
			case errandNotEmpty:
				s, _, _ := unpack(body)
				err = mount.NotEmpty(s)
			case errandRename:
				err = mount.Rename(unpack(body))
			}
			errno, known := errors.AsType[unix.Errno](err)
			if err != nil && !known {
				errno = unix.EIO
			}
			_, _ = unix.Write(line, binary.NativeEndian.AppendUint64(packet[:8], uint64(errno))) // the server may have gone
		})
	}
	go func() {
		_, _ = os.NewFile(abandoned, "abandoned").Read(make([]byte, 1)) // nothing is ever written
		request := make([]byte, MaxRequest+headroom)
		for {
			if _, err := unix.Read(device, request); errors.Is(err, unix.ENODEV) {
				return
			} else if err == nil {
				_, _ = unix.Write(device, failure((*gofuse.InHeader)(unsafe.Pointer(&request[0])).Unique, unix.ENOTCONN)) // some want no reply
			}
		}
	}()
	errands.Wait()
}
