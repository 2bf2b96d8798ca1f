package rpc_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
)

var plainEndpoint = rpc.Endpoint{Network: rpc.TCP{}, Cluster: "test"}

// repeater serves two channels that send back what they get, until stop or the test's end.
func repeater(t *testing.T, e rpc.Endpoint, l net.Listener) (stop func()) {
	server := e.Server(slog.New(slog.DiscardHandler))
	repeat := func(_ context.Context, c net.Conn) { _, _ = io.Copy(struct{ io.Writer }{c}, struct{ io.Reader }{c}) }
	server.HandleBulk("bulk", repeat)
	server.HandleChannel("control", repeat)
	ctx, cancel := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	serving.Go(func() { server.Serve(ctx, l) })
	t.Cleanup(serving.Wait)
	return func() {
		cancel()
		serving.Wait()
	}
}

func listenOnLoopback(t *testing.T) net.Listener {
	l, err := rpc.TCP{}.Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return l
}

// dialRepeater returns a connection that has carried more than a pipe holds, in long and short writes.
func dialRepeater(t *testing.T, e rpc.Endpoint, l net.Listener, channel string) net.Conn {
	t.Helper()
	conn, err := e.Dial(t.Context(), l.Addr().String(), channel)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	sent, got := make([]byte, 2*rpc.WidePipe), make([]byte, 2*rpc.WidePipe)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	var writing sync.WaitGroup
	writing.Go(func() { _ = rpc.WriteAll(conn, net.Buffers{sent[:1], sent[1:60000], sent[60000:]}) })
	if _, err := io.ReadFull(conn, got); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("other bytes came back (%v)", err)
	}
	writing.Wait()
	return conn
}

func wantNetwork(t *testing.T, conn net.Conn, want string) {
	t.Helper()
	if got := conn.RemoteAddr().Network(); got != want {
		t.Errorf("the connection is over %s, want %s", got, want)
	}
}

func descriptors(t *testing.T) int {
	open, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	return len(open)
}

func TestPipesAreEncryptedAsLoopbackIs(t *testing.T) {
	s, l := newSecure(t), listenOnLoopback(t)
	server, client := s.as("server", credentials.Node), s.as("client", credentials.Node)
	client.Network = rpc.TCP{}
	repeater(t, server, l)
	wantNetwork(t, dialRepeater(t, client, l, "bulk"), "tcp")
	for channel, want := range map[string]bool{"bulk": true, "control": false} {
		conn := dialRepeater(t, client.Piped(rpc.WidePipe), l, channel)
		wantNetwork(t, conn, "pipe")
		if _, bare := conn.(syscall.Conn); bare != want {
			t.Errorf("%s: without TLS is %v", channel, bare)
		}
	}
}

func TestPipesAreBoundedAndLeaveNothingOpen(t *testing.T) {
	const most = 8
	_ = listenOnLoopback(t).Close() // the poller keeps descriptors of its own
	before, l, e := descriptors(t), listenOnLoopback(t), plainEndpoint.Piped(rpc.PipeSize)
	stop := repeater(t, plainEndpoint, l)
	var conns []net.Conn
	for i := range most + 2 {
		conns = append(conns, dialRepeater(t, e, l, "control"))
		wantNetwork(t, conns[i], map[bool]string{true: "pipe", false: "tcp"}[i < most])
	}
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	for last := conns[0]; last == conns[0] || last.RemoteAddr().Network() != "pipe"; conns = append(conns, last) {
		if _ = last.Close(); ctx.Err() != nil {
			t.Fatal("a closed connection keeps its place")
		}
		last = dialRepeater(t, e, l, "control")
	}
	stop()
	for _, conn := range conns {
		_ = conn.Close()
	}
	for descriptors(t) > before { // the server closes connections in the background
		if runtime.Gosched(); ctx.Err() != nil {
			t.Fatalf("%d descriptors are open, and %d were", descriptors(t), before)
		}
	}
}

func TestAPipeEndsAsASocketDoes(t *testing.T) {
	l, e := listenOnLoopback(t), plainEndpoint.Piped(rpc.PipeSize)
	stop := repeater(t, plainEndpoint, l)
	closed, served := dialRepeater(t, e, l, "control"), dialRepeater(t, e, l, "control")
	flood := make([]byte, 4*rpc.PipeSize)

	_ = closed.SetDeadline(time.Now().Add(time.Millisecond))
	_, reading := closed.Read(flood[:1])
	_, writing := closed.Write(flood)
	if !errors.Is(reading, os.ErrDeadlineExceeded) || !errors.Is(writing, os.ErrDeadlineExceeded) {
		t.Errorf("past the deadline got %v and %v", reading, writing)
	}
	_ = closed.SetDeadline(time.Time{})
	time.AfterFunc(time.Millisecond, func() { _ = closed.Close() })
	if _, err := closed.Write(flood); err == nil {
		t.Error("a write that nobody reads outlived Close")
	}

	stop()
	if _, err := served.Read(flood[:1]); !errors.Is(err, io.EOF) {
		t.Errorf("reading from a stopped server gave %v", err)
	}
	if _, err := e.Dial(t.Context(), l.Addr().String(), "control"); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("dialling a stopped server gave %v", err)
	}
}

func TestAPipeThatIsNotReadIsGivenUp(t *testing.T) {
	l := listenOnLoopback(t)
	repeater(t, plainEndpoint, l)
	conn := dialRepeater(t, plainEndpoint.Piped(rpc.PipeSize), l, "control")
	_ = conn.SetDeadline(time.Now().Add(30 * time.Second))
	if _, err := conn.Write(make([]byte, 8<<20)); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

// squat takes a TCP listener's name for pipes, and never answers there.
func squat(t *testing.T, as func(func())) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var silent net.Listener
	if as(func() { silent, err = net.Listen("unix", "@steadfs/"+l.Addr().String()) }); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = silent.Close() })
	repeater(t, plainEndpoint, l)
	return l
}

func TestWaitingForPipesEndsWithTheContext(t *testing.T) {
	l := squat(t, func(listen func()) { listen() })
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	if _, err := plainEndpoint.Piped(rpc.PipeSize).Dial(ctx, l.Addr().String(), "control"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

// asNobody runs work on a thread that is another user's meanwhile.
func asNobody(work func()) {
	var running sync.WaitGroup
	running.Go(func() {
		runtime.LockOSThread()
		unix.RawSyscallNoError(unix.SYS_SETRESUID, 0, 65534, 0)
		work()
		unix.RawSyscallNoError(unix.SYS_SETRESUID, 0, 0, 0)
		runtime.UnlockOSThread()
	})
	running.Wait()
}

func TestPipesAreOnlyBetweenOneUsersProcesses(t *testing.T) {
	if os.Geteuid() != 0 && os.Getenv("CI") == "" {
		t.Skip("it needs root")
	}
	wantNetwork(t, dialRepeater(t, plainEndpoint.Piped(rpc.PipeSize), squat(t, asNobody), "control"), "tcp")

	l := listenOnLoopback(t)
	repeater(t, plainEndpoint, l)
	var conn net.Conn
	var err error
	if asNobody(func() { conn, err = net.Dial("unix", "@steadfs/"+l.Addr().String()) }); err != nil {
		t.Fatal(err)
	}
	if got, err := io.ReadAll(conn); len(got) > 0 || err != nil {
		t.Errorf("another user was sent %q (%v)", got, err)
	}
	_ = conn.Close()
}
