// Package zkserver runs Debian's ZooKeeper on loopback, for tests and the harness.
//
// Each server is a child process that dies with this one. Its ticks are short,
// so it grants session timeouts from half a second.
package zkserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/internal/ops/local"
)

const (
	jar = "/usr/share/java/zookeeper.jar"
	// classPath adds a logger, without which a failed start says nothing, and a part
	// of Netty that TLS needs and Debian's jar does not name.
	classPath    = jar + ":/usr/share/java/slf4j-simple.jar:/usr/share/java/netty-codec.jar"
	startLimit   = time.Minute
	pollInterval = 20 * time.Millisecond
	askLimit     = time.Second
)

// The modes that a serving Server reports.
const (
	Standalone = "standalone"
	Leader     = "leader"
	Follower   = "follower"
	Observer   = "observer"
	// ReadOnly is the mode of one that has AllowReadOnly and no quorum.
	ReadOnly = "read-only"
)

// Installed returns nil if ZooKeeper can run here, and otherwise the cure.
func Installed() error {
	_, noJava := exec.LookPath("java")
	if _, noJar := os.Stat(jar); noJava != nil || noJar != nil {
		return errors.New("ZooKeeper is not installed: run 'sudo apt-get install zookeeper'")
	}
	return nil
}

// Ensemble is one or more servers. It and they are not safe for concurrent use.
type Ensemble struct {
	Servers []*Server
	ports   local.Ports
}

// Start runs one server, with its files in dir, and waits until it serves.
func Start(ctx context.Context, dir string) (*Ensemble, error) { return start(ctx, dir, 1, 0) }

// StartEnsemble runs three voting servers and, last, an observer.
func StartEnsemble(ctx context.Context, dir string) (*Ensemble, error) { return start(ctx, dir, 3, 1) }

func start(ctx context.Context, dir string, voters, observers int) (*Ensemble, error) {
	e, err := Prepare(dir, voters, observers)
	if err != nil {
		return nil, err
	}
	if err := e.Restart(ctx); err != nil {
		e.Stop()
		return nil, err
	}
	return e, nil
}

// Prepare writes the servers' files and reserves their ports, until Stop. The
// observers come last. The caller may run each server's Args itself.
func Prepare(dir string, voters, observers int) (*Ensemble, error) {
	if err := Installed(); err != nil {
		return nil, err
	}
	e := &Ensemble{}
	if err := e.configure(dir, voters, observers); err != nil {
		e.Stop()
		return nil, err
	}
	return e, nil
}

func (e *Ensemble) configure(dir string, voters, observers int) error {
	var peers strings.Builder
	for i := range voters + observers {
		var addresses [4]string // for clients, for followers, for elections, for clients with TLS
		for j := range addresses {
			var err error
			if addresses[j], err = e.ports.Next(); err != nil {
				return err
			}
		}
		e.Servers = append(e.Servers, &Server{Address: addresses[0], SecureAddress: addresses[3], dir: filepath.Join(dir, fmt.Sprintf("zk%d", i+1))})
		role := "participant"
		if i >= voters {
			role = Observer
		}
		if voters > 1 {
			fmt.Fprintf(&peers, "server.%d=%s:%s:%s\n", i+1, addresses[1], port(addresses[2]), role)
		}
	}
	for i, s := range e.Servers {
		settings := fmt.Sprintf(settingsFormat, filepath.Join(s.dir, "data"), port(s.Address), &peers)
		if i >= voters {
			settings += "peerType=observer\n"
		}
		err := errors.Join(os.MkdirAll(filepath.Join(s.dir, "data"), 0o700),
			os.WriteFile(filepath.Join(s.dir, "zoo.cfg"), []byte(settings), 0o600),
			os.WriteFile(filepath.Join(s.dir, "data", "myid"), []byte(strconv.Itoa(i+1)), 0o600))
		if err != nil {
			return err
		}
	}
	return nil
}

// A server that wins an election which the others missed waits out initLimit.
const settingsFormat = `tickTime=250
initLimit=20
syncLimit=20
maxSessionTimeout=60000
maxClientCnxns=0
admin.enableServer=false
dataDir=%s
clientPortAddress=127.0.0.1
clientPort=%s
%s`

func port(address string) string { return address[strings.LastIndex(address, ":")+1:] }

// Addresses lists where clients connect.
func (e *Ensemble) Addresses() []string {
	var addresses []string
	for _, s := range e.Servers {
		addresses = append(addresses, s.Address)
	}
	return addresses
}

// Leader returns the server that orders writes, or nil while none does.
func (e *Ensemble) Leader(ctx context.Context) *Server {
	for _, s := range e.Servers {
		if mode := s.Mode(ctx); mode == Leader || mode == Standalone {
			return s
		}
	}
	return nil
}

// Restart starts every server that is not running, and waits until all serve.
func (e *Ensemble) Restart(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	for _, s := range e.Servers {
		if err := s.launch(); err != nil {
			return err
		}
	}
	for _, s := range e.Servers {
		for s.Mode(ctx) == "" {
			select {
			case <-time.After(pollInterval):
			case <-s.exited:
				return s.failure(errors.New("it exited"))
			case <-ctx.Done():
				return s.failure(ctx.Err())
			}
		}
	}
	return nil
}

// Kill kills every server and keeps their data and ports for Restart.
func (e *Ensemble) Kill() {
	for _, s := range e.Servers {
		s.Kill()
	}
}

// Stop ends the ensemble for good. Its files stay.
func (e *Ensemble) Stop() {
	e.Kill()
	e.ports.Close()
}

// Server is one ZooKeeper process.
type Server struct {
	// Address is where clients connect.
	Address string
	// SecureAddress is where they connect after ServeTLS.
	SecureAddress string
	// AllowReadOnly makes it answer readers while it has no quorum.
	AllowReadOnly bool

	dir     string
	process *os.Process // nil unless launched and not yet killed
	exited  chan struct{}
}

// Args is the server's command line.
func (s *Server) Args() []string {
	return []string{
		"java", "-Xmx128m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-Dzookeeper.preAllocSize=1024", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-Dreadonlymode.enabled=" + strconv.FormatBool(s.AllowReadOnly),
		"-cp", classPath, "org.apache.zookeeper.server.quorum.QuorumPeerMain", filepath.Join(s.dir, "zoo.cfg"),
	}
}

// ServeTLS makes the server, from its next start, show the certificate in a bundle
// at SecureAddress, and ask there for one from the same authority.
func (s *Server) ServeTLS(bundle string) error {
	path := filepath.Join(s.dir, "zoo.cfg")
	settings, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return os.WriteFile(path, fmt.Appendf(settings, tlsFormat, port(s.SecureAddress), bundle), 0o600)
}

const tlsFormat = `serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory
secureClientPortAddress=127.0.0.1
secureClientPort=%s
ssl.keyStore.location=%s/identity.pem
ssl.trustStore.location=%[2]s/ca.pem
`

// Dir holds the server's files.
func (s *Server) Dir() string { return s.dir }

func (s *Server) logPath() string { return filepath.Join(s.dir, "log") }

func (s *Server) failure(cause error) error {
	const shown = 2000
	log, _ := os.ReadFile(s.logPath()) // only to word the message
	return fmt.Errorf("ZooKeeper at %s is not serving (%w); %s ends:\n%s", s.Address, cause, s.logPath(), log[max(0, len(log)-shown):])
}

func (s *Server) launch() error {
	if s.process != nil {
		return nil
	}
	log, err := os.OpenFile(s.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	args := s.Args()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	started, exited := make(chan error), make(chan struct{})
	go func() {
		// Pdeathsig follows the thread that forked, so that thread must last.
		runtime.LockOSThread()
		defer close(exited)
		started <- cmd.Start()
		_ = cmd.Wait() // it only ends by a kill or a failure, which the log explains
	}()
	if err := <-started; err != nil {
		return err
	}
	s.process, s.exited = cmd.Process, exited
	return nil
}

// Kill sends SIGKILL and waits for the process to end.
func (s *Server) Kill() {
	if s.process != nil {
		s.signal(syscall.SIGKILL)
		<-s.exited
		s.process = nil
	}
}

// Freeze stops the process. Its port goes on accepting connections.
func (s *Server) Freeze() { s.signal(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (s *Server) Thaw() { s.signal(syscall.SIGCONT) }

func (s *Server) signal(signal syscall.Signal) {
	if s.process != nil {
		_ = s.process.Signal(signal) // fails only if it has ended
	}
}

var modePattern = regexp.MustCompile(`Mode: ([\w-]+)`)

// Mode returns the server's part in the ensemble, or "" if it is not serving.
func (s *Server) Mode(ctx context.Context) string {
	conn, err := (&net.Dialer{Timeout: askLimit}).DialContext(ctx, "tcp", s.Address)
	if err != nil {
		return ""
	}
	defer func() { _ = conn.Close() }()
	// Any failure shows as a reply with no mode.
	_ = conn.SetDeadline(time.Now().Add(askLimit))
	_, _ = io.WriteString(conn, "srvr")
	reply, _ := io.ReadAll(conn)
	if m := modePattern.FindSubmatch(reply); m != nil {
		return string(m[1])
	}
	return ""
}
