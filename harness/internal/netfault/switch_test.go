package netfault

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/internal/cluster/rpc"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var a, b = []string{"a"}, []string{"b"}

// pair is node a connected to node b through a switch.
type pair struct {
	*Switch
	network        rpc.Network
	listener       net.Listener
	client, server net.Conn
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t *testing.T) *pair {
	s, err := NewSwitch(1)
	must(t, err)
	t.Cleanup(s.Close)
	p := &pair{Switch: s}
	p.listener, err = net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	s.Plug("b", p.listener.Addr().String())
	p.network = Network(s.Address(), "a")
	p.client, err = p.network.Dial(t.Context(), p.listener.Addr().String())
	must(t, err)
	p.server, err = p.listener.Accept()
	must(t, err)
	t.Cleanup(func() { _ = errors.Join(p.client.Close(), p.server.Close(), p.listener.Close()) })
	must(t, pass(p.server, p.client, long)) // the greeting
	return p
}

const (
	long  = 20 * time.Second
	brief = 100 * time.Millisecond
)

func pass(from, to net.Conn, limit time.Duration) error {
	if _, err := from.Write([]byte("x")); err != nil {
		return err
	}
	return receive(to, limit)
}

func receive(conn net.Conn, limit time.Duration) error {
	_ = conn.SetReadDeadline(time.Now().Add(limit))
	_, err := conn.Read(make([]byte, 1))
	return err
}

func TestOneWayBlockHoldsBytesAndDialsUntilHealed(t *testing.T) {
	p := connect(t)
	heal := p.Break(a, b, Fault{Blocked: true})
	if err := pass(p.client, p.server, brief); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("through a blocked link: %v", err)
	}
	must(t, pass(p.server, p.client, long))
	ctx, cancel := context.WithTimeout(t.Context(), brief)
	defer cancel()
	if _, err := p.network.Dial(ctx, p.listener.Addr().String()); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("dialling through a blocked link: %v", err)
	}
	heal()
	must(t, receive(p.server, long))
}

func TestLongBlockKillsConnections(t *testing.T) {
	p := connect(t)
	p.Break(b, a, Fault{Blocked: true})
	p.change(func() { p.rules[0].since = time.Now().Add(-giveUp) })
	if err := receive(p.client, long); !errors.Is(err, io.EOF) {
		t.Errorf("got %v, want the end of the connection", err)
	}
}

func TestDelay(t *testing.T) {
	p := connect(t)
	p.Break(a, b, Fault{Delay: brief})
	began := time.Now()
	must(t, pass(p.client, p.server, long))
	if took := time.Since(began); took < brief {
		t.Errorf("took %s, under the delay", took)
	}
}

func TestLostReplyFollowsADeliveredRequest(t *testing.T) {
	p := connect(t)
	p.Break(b, a, Fault{LoseOneIn: 1})
	must(t, pass(p.client, p.server, long))
	if err := pass(p.server, p.client, long); !errors.Is(err, io.EOF) {
		t.Errorf("got %v, want the end of the connection", err)
	}
}

func TestOnlyPluggedAddressesAreDialled(t *testing.T) {
	p := connect(t)
	stranger, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { _ = stranger.Close() }()
	if _, err := p.network.Dial(t.Context(), stranger.Addr().String()); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("got %v, want a refusal", err)
	}
}
