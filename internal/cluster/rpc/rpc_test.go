package rpc_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/testkit/simnet"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	text   = wrapperspb.StringValue
	method = rpc.Method[text, text]
)

var (
	echo = method{Name: "echo", Role: credentials.ReadOnly}
	fail = method{Name: "fail", Role: credentials.Node}
	hang = method{Name: "hang", Role: credentials.Client} // until its context ends
)

// serve runs a server until the test ends. The result gives, for each call of
// hang, its context.
func serve(t *testing.T, e rpc.Endpoint, l net.Listener) <-chan context.Context {
	hanging := make(chan context.Context, rpc.MaxCalls)
	s := e.Server(slog.New(slog.DiscardHandler))
	echo.Handle(s, func(_ context.Context, r *text) (*text, error) { return r, nil })
	fail.Handle(s, func(_ context.Context, r *text) (*text, error) { return nil, errs.Fenced.Errorf("%s", r.Value) })
	hang.Handle(s, func(ctx context.Context, _ *text) (*text, error) {
		hanging <- ctx
		<-ctx.Done()
		return nil, ctx.Err()
	})
	s.HandleChannel("bytes", func(_ context.Context, c net.Conn) { _, _ = io.CopyN(c, c, 2) })
	var running sync.WaitGroup
	running.Go(func() { s.Serve(t.Context(), l) })
	t.Cleanup(running.Wait)
	return hanging
}

type world struct {
	*testing.T
	net      *simnet.Net
	endpoint rpc.Endpoint
	client   *rpc.Client
	hanging  <-chan context.Context
}

func simulate(t *testing.T, test func(world)) {
	synctest.Test(t, func(t *testing.T) {
		w := world{T: t, net: simnet.New()}
		l, err := w.net.Host("server").Listen("server:1")
		w.want(err, nil)
		w.hanging = serve(t, rpc.Endpoint{Network: w.net.Host("server"), Cluster: "test"}, l)
		w.endpoint = rpc.Endpoint{Network: w.net.Host("client"), Cluster: "test"}
		w.client = w.endpoint.Client("server:1")
		defer w.client.Close()
		test(w)
	})
}

func (w world) want(err, want error) {
	w.Helper()
	if !errors.Is(err, want) {
		w.Errorf("got error %v, want %v", err, want)
	}
}

func (w world) call(m method, value string) error {
	ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
	defer cancel()
	reply, err := m.Call(ctx, w.client, wrapperspb.String(value))
	if err == nil && reply.Value != value {
		w.Errorf("sent %.20q and got %.20q", value, reply.Value)
	}
	return err
}

func TestConcurrentCallsOverTCPGetTheirOwnReplies(t *testing.T) {
	w := world{T: t, endpoint: rpc.Endpoint{Network: rpc.TCP{}, Cluster: "test"}}
	l, err := rpc.TCP{}.Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	serve(t, w.endpoint, l)
	w.client = w.endpoint.Client(l.Addr().String())
	defer w.client.Close()
	var calls sync.WaitGroup
	for i := range 100 {
		calls.Go(func() { w.want(w.call(echo, strings.Repeat(strconv.Itoa(i), 10*i*i)), nil) })
	}
	calls.Wait()
}

func TestAFailedCallKeepsItsKindAndSparesTheConnection(t *testing.T) {
	simulate(t, func(w world) {
		go func() { _ = w.call(hang, "") }()
		connection := rpc.Connection(<-w.hanging)
		if err := w.call(fail, "100% over"); !errors.Is(err, errs.Fenced) || err.Error() != "100% over" {
			w.Errorf("got %v", err)
		}
		w.want(w.call(method{Name: "unknown"}, ""), errs.Unsupported)
		w.want(w.call(echo, strings.Repeat("x", rpc.MaxMessage)), errs.TooBig)
		w.want(w.call(echo, strings.Repeat("x", rpc.MaxMessage-5)), nil)
		w.want(connection.Err(), nil)
	})
}

func TestGivingUpEndsTheHandler(t *testing.T) {
	simulate(t, func(w world) {
		w.want(w.call(hang, ""), context.DeadlineExceeded)
		ctx := <-w.hanging
		<-ctx.Done()
		w.want(rpc.Connection(ctx).Err(), nil)
		w.client.Close()
		<-rpc.Connection(ctx).Done()
		w.want(w.call(echo, ""), errs.Unavailable)
	})
}

func TestALostConnectionFailsItsCallsAndTheNextCallDials(t *testing.T) {
	simulate(t, func(w world) {
		time.AfterFunc(time.Second, func() { w.net.Reset("server") })
		w.want(w.call(hang, ""), errs.Unavailable)
		w.want(w.call(echo, "again"), nil)
	})
}

func TestNoCallOutlastsItsContext(t *testing.T) {
	simulate(t, func(w world) {
		w.net.Partition("client", "server")
		w.want(w.call(echo, "no greeting"), errs.Unavailable)
		w.net.Heal()
		w.want(w.call(echo, "connected"), nil)
		w.net.Cut("server", "client")
		w.want(w.call(echo, "answered late"), context.DeadlineExceeded)
		w.net.Heal()
		w.want(w.call(echo, "answered in time"), nil)
	})
}

func TestCallsInFlightAreBounded(t *testing.T) {
	simulate(t, func(w world) {
		for range rpc.MaxCalls {
			go func() { _ = w.call(hang, "") }()
			<-w.hanging
		}
		w.want(w.call(echo, ""), errs.Overloaded)
	})
}

func TestChannels(t *testing.T) {
	simulate(t, func(w world) {
		_, err := w.endpoint.Dial(w.Context(), "server:1", "unknown")
		w.want(err, errs.Unsupported)
		conn, err := w.endpoint.Dial(w.Context(), "server:1", "bytes")
		if err != nil {
			w.Fatal(err)
		}
		_, _ = conn.Write([]byte("hi"))
		if got, err := io.ReadAll(conn); string(got) != "hi" || err != nil {
			w.Errorf("read %q, %v", got, err)
		}
	})
}

func TestAnotherClusterIsRefused(t *testing.T) {
	simulate(t, func(w world) {
		w.endpoint.Cluster = "other"
		w.client = w.endpoint.Client("server:1")
		defer w.client.Close()
		w.want(w.call(echo, ""), errs.WrongCluster)
	})
}

func TestTheServerServesOnlyAfterAGoodGreeting(t *testing.T) {
	const own = "STFS\x01\x04\x05testbytes"
	for sent, want := range map[string]string{
		own + "hi":                    own + "hi",
		"STFS\x01\x04\x05elsebyteshi": own,
		"STFS\x02\x04\x05testbyteshi": own,
		"GET / HTTP/1.1\r\n":          "",
		"STF":                         "",
	} {
		simulate(t, func(w world) {
			conn, err := w.endpoint.Network.Dial(w.Context(), "server:1")
			if err != nil {
				w.Fatal(err)
			}
			_, _ = io.WriteString(conn, sent)
			if got, _ := io.ReadAll(conn); string(got) != want {
				w.Errorf("%q was answered with %q, want %q", sent, got, want)
			}
		})
	}
}

func TestANewerServerIsRefused(t *testing.T) {
	simulate(t, func(w world) {
		l, err := w.net.Host("newer").Listen("newer:1")
		if err != nil {
			w.Fatal(err)
		}
		go func() {
			conn, _ := l.Accept()
			_, _ = io.WriteString(conn, "STFS\x02\x04\x05testbytes")
		}()
		_, err = w.endpoint.Dial(w.Context(), "newer:1", "bytes")
		w.want(err, errs.TooNew)
	})
}
