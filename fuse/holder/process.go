// Package holder has the two processes of a mount that outlives either.
//
// The server answers the kernel. The holder only keeps the mount's connection and the server's
// stash open, and starts another server when one ends. The server in turn starts another holder.
// Both are this program with the same arguments, told apart by their environment.
//
// A server is given its turn only once the last one's end of their link has closed, which the
// kernel does after all its threads have ended. So two never use the stash at once.
//
// After a takeover the holder is an older program than the server. The variables, the
// descriptors and the messages here are therefore a format, which may only gain.
package holder

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/base/seat"
)

const (
	partVariable   = "STEADFS_MOUNT_PART"
	secretVariable = "STEADFS_MOUNT_SECRET"
)

// Part is what a process was started as.
type Part string

// The parts. The holder that a user starts has none.
const (
	// First makes the mount. A Successor goes on with it, and so does a Candidate once it is ready.
	First     Part = "first-server"
	Successor Part = "server"
	Candidate Part = "next-server"
	// Replacement is a holder that a server has started.
	Replacement Part = "holder"
)

// Serves reports whether it is a server's.
func (p Part) Serves() bool { return p == First || p == Successor || p == Candidate }

// OwnPart is this process's.
func OwnPart() Part { return Part(os.Getenv(partVariable)) }

// Variable reads the environment that a process was started with. Only those who may trace it can.
func Variable(pid int, name string) (string, error) {
	all, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	for entry := range bytes.SplitSeq(all, []byte{0}) {
		if value, found := strings.CutPrefix(string(entry), name+"="); found {
			return value, nil
		}
	}
	return "", err
}

// SecretOf returns what a server wants to be shown for a takeover.
func SecretOf(pid int) (string, error) { return Variable(pid, secretVariable) }

// Servers lists those of this machine that the caller may trace.
func Servers() (pids []int) {
	dirs, _ := filepath.Glob("/proc/[0-9]*") // the pattern is sound
	for _, dir := range dirs {
		pid, _ := strconv.Atoi(filepath.Base(dir))
		// Reading another program's environment could wait for a mount.
		if name, _ := os.ReadFile(dir + "/comm"); string(name) != processName+"\n" {
			continue
		}
		if part, _ := Variable(pid, partVariable); Part(part).Serves() {
			pids = append(pids, pid)
		}
	}
	return pids
}

// kit is what both processes keep open.
type kit struct {
	stash *os.File
	// abandoned and alive are the ends of a pipe, which thus ends with the last of them.
	abandoned, alive *os.File
	// connection is nil until the mount is made.
	connection *os.File
	secret     string
	// env is added to the environment of every process.
	env []string
}

// The descriptors of a process that the other has started.
const (
	linkFD = 3 + iota
	stashFD
	abandonedFD
	aliveFD
	connectionFD
	programFD
)

const processName = "steadfs"

// inherit is for a process that the other has started.
func inherit(env []string) (kit, *link, error) {
	mountpoint.OutlastDevice()
	take := func(fd int) *os.File {
		syscall.CloseOnExec(fd)
		return os.NewFile(uintptr(fd), "inherited")
	}
	k := kit{stash: take(stashFD), abandoned: take(abandonedFD), alive: take(aliveFD), secret: os.Getenv(secretVariable), env: env}
	if connection := take(connectionFD); OwnPart() != First {
		k.connection = connection
	} else {
		_ = connection.Close() // it only keeps the place
	}
	// Other children are no part of the mount. Run by its descriptor, the process is named after that.
	_, _, _ = os.Unsetenv(partVariable), os.Unsetenv(secretVariable), unix.Close(programFD)
	_ = os.WriteFile("/proc/self/comm", []byte(processName), 0)
	l, err := newLink(take(linkFD))
	return k, l, err
}

// start runs a program as a part of the mount.
func (k *kit) start(program *os.File, part Part) (*exec.Cmd, *link, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	far := os.NewFile(uintptr(pair[1]), "link")
	defer func() { _ = far.Close() }()
	l, err := newLink(os.NewFile(uintptr(pair[0]), "link"))
	if err != nil {
		return nil, nil, err
	}
	process := &exec.Cmd{
		Path: fmt.Sprint("/proc/self/fd/", programFD), Args: os.Args, Stdout: os.Stdout, Stderr: os.Stderr,
		Env:        append(append(os.Environ(), k.env...), partVariable+"="+string(part), secretVariable+"="+k.secret),
		ExtraFiles: []*os.File{far, k.stash, k.abandoned, k.alive, cmp.Or(k.connection, k.abandoned), program},
	}
	if err := seat.Standing(process.Start); err != nil {
		return nil, nil, errors.Join(err, l.Close())
	}
	return process, l, nil
}

// What a message says. One that is not known is passed over.
const (
	// A server says these. mounted comes with the connection, and replace with a program.
	sayMounted  = "mounted"
	sayServing  = "serving"
	sayStopping = "stopping"
	sayEnding   = "ending"
	sayReplace  = "replace"
	sayCancel   = "cancel"
	// A candidate answers check with one of these.
	sayReady = "ready"
	sayUnfit = "unfit"

	// A holder says these. It answers replace with yield or unfit.
	sayStop  = "stop"
	sayCheck = "check"
	sayYield = "yield"
	sayGo    = "go"
)

type message struct {
	Say string
	// Attempt numbers a server's requests to be replaced.
	Attempt int         `json:",omitempty"`
	Session ids.Session `json:",omitempty"`
	Why     string      `json:",omitempty"`

	file *os.File
}

// maxWhy keeps a message within maxMessage.
const maxWhy, maxMessage = 1 << 10, 8 << 10

type link struct{ *net.UnixConn }

func newLink(f *os.File) (*link, error) {
	defer func() { _ = f.Close() }()
	conn, err := net.FileConn(f)
	if err != nil {
		return nil, err
	}
	return &link{conn.(*net.UnixConn)}, nil
}

// send reports no failure, as receive does that.
func (l *link) send(m message) {
	var rights []byte
	if m.file != nil {
		rights = unix.UnixRights(int(m.file.Fd()))
	}
	m.Why = m.Why[:min(len(m.Why), maxWhy)]
	text, _ := json.Marshal(m) // it has only plain fields
	_, _, _ = l.WriteMsgUnix(text, rights, nil)
}

// receive fails once the other process has ended and all that it said has been heard.
func (l *link) receive() (m message, err error) {
	text, control := make([]byte, maxMessage), make([]byte, unix.CmsgSpace(4))
	n, controlLength, _, _, err := l.ReadMsgUnix(text, control)
	if errors.Is(err, syscall.ECONNRESET) { // it had not read all, and what it wrote is still to come
		return m, nil
	} else if n <= 0 {
		return m, cmp.Or(err, io.EOF)
	}
	if rights, _ := unix.ParseSocketControlMessage(control[:controlLength]); len(rights) > 0 {
		if fds, _ := unix.ParseUnixRights(&rights[0]); len(fds) > 0 {
			m.file = os.NewFile(uintptr(fds[0]), "received")
		}
	}
	_ = json.Unmarshal(text[:n], &m) // then it says nothing
	return m, nil
}
