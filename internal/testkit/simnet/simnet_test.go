package simnet

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// connected runs test with both ends of a connection from host a to host b.
func connected(t *testing.T, test func(t *testing.T, n *Net, a, b net.Conn)) {
	synctest.Test(t, func(t *testing.T) {
		n := New()
		l, err := n.Host("b").Listen("b:1")
		if err != nil {
			t.Fatal(err)
		}
		a, err := n.Host("a").Dial(t.Context(), "b:1")
		if err != nil {
			t.Fatal(err)
		}
		b, err := l.Accept()
		if err != nil {
			t.Fatal(err)
		}
		test(t, n, a, b)
	})
}

func send(t *testing.T, c net.Conn, text string) {
	t.Helper()
	if _, err := io.WriteString(c, text); err != nil {
		t.Fatal(err)
	}
}

// expect reads for up to a minute.
func expect(t *testing.T, c net.Conn, want string, wantErr error) {
	t.Helper()
	_ = c.SetDeadline(time.Now().Add(time.Minute))
	got := make([]byte, max(len(want), 1))
	n, err := io.ReadFull(c, got)
	if string(got[:n]) != want || !errors.Is(err, wantErr) {
		t.Fatalf("read %q, %v; want %q, %v", got[:n], err, want, wantErr)
	}
}

func TestACutHoldsOneDirectionUntilItHeals(t *testing.T) {
	connected(t, func(t *testing.T, n *Net, a, b net.Conn) {
		n.Cut("a", "b")
		send(t, a, "held")
		send(t, b, "free")
		expect(t, a, "free", nil)
		expect(t, b, "", os.ErrDeadlineExceeded)
		time.AfterFunc(time.Second, n.Heal)
		expect(t, b, "held", nil)
	})
}

func TestDelayedBytesStayInOrder(t *testing.T) {
	connected(t, func(t *testing.T, n *Net, a, b net.Conn) {
		began := time.Now()
		n.Delay("a", "b", time.Second)
		send(t, a, "slow")
		n.Delay("a", "b", 0)
		send(t, a, "fast")
		expect(t, b, "slowfast", nil)
		if took := time.Since(began); took != time.Second {
			t.Errorf("took %v", took)
		}
	})
}

func TestCloseDeliversWhatWasSent(t *testing.T) {
	connected(t, func(t *testing.T, _ *Net, a, b net.Conn) {
		send(t, a, "last")
		_ = a.Close()
		expect(t, a, "", net.ErrClosed)
		expect(t, b, "last", nil)
		expect(t, b, "", io.EOF)
	})
}

func TestResetLosesWhatWasSent(t *testing.T) {
	connected(t, func(t *testing.T, n *Net, a, b net.Conn) {
		send(t, a, "lost")
		n.Reset("a")
		expect(t, b, "", syscall.ECONNRESET)
		if _, err := a.Write([]byte("more")); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("write: %v", err)
		}
	})
}

func TestDialAndListen(t *testing.T) {
	connected(t, func(t *testing.T, n *Net, _, _ net.Conn) {
		if _, err := n.Host("b").Listen("b:1"); err == nil {
			t.Error("listened twice on one address")
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := n.Host("a").Dial(ctx, "b:2"); err == nil || ctx.Err() != nil {
			t.Errorf("a closed port: %v", err)
		}
		n.Partition("a", "b")
		if _, err := n.Host("a").Dial(ctx, "b:1"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("across a partition: %v", err)
		}
	})
}
