package rpc_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/testkit/simnet"
)

// secure is a world with an authority, and a server whose certificate is named "server".
type secure struct {
	world
	authority *credentials.Authority
	dir       string
}

func newSecure(t *testing.T) secure {
	s := secure{world: world{T: t, net: simnet.New()}, dir: t.TempDir()}
	var err error
	s.authority, err = credentials.NewAuthority(filepath.Join(s.dir, "authority"), "test")
	s.want(err, nil)
	return s
}

func simulateSecure(t *testing.T, test func(secure)) {
	synctest.Test(t, func(t *testing.T) {
		s := newSecure(t)
		s.hanging = s.listen("server", s.as("server", credentials.Node))
		test(s)
	})
}

func (s secure) listen(host string, e rpc.Endpoint) <-chan context.Context {
	l, err := s.net.Host(host).Listen(host + ":1")
	s.want(err, nil)
	return serve(s.T, e, l)
}

// as issues a certificate that lasts an hour.
func (s secure) as(name string, role credentials.Role) rpc.Endpoint {
	dir := filepath.Join(s.dir, name)
	_, err := s.authority.Issue(dir, credentials.Identity{Name: name, Role: role}, time.Hour)
	s.want(err, nil)
	return rpc.Endpoint{Network: s.net.Host(name), Cluster: "test", Credentials: credentials.At(dir)}
}

func (s secure) connect(e rpc.Endpoint, host string) world {
	w := s.world
	w.endpoint, w.client = e, e.Client(host+":1")
	s.Cleanup(w.client.Close)
	return w
}

func (w world) refused(why string) {
	w.Helper()
	err := w.call(echo, "")
	if w.want(err, errs.Untrusted); errs.KindOf(err) != errs.Unavailable || !strings.Contains(err.Error(), why) {
		w.Errorf("got %v, want a refusal that says %q", err, why)
	}
}

func (s secure) revoke(host string, revoked ...rpc.Endpoint) {
	var serials []string
	for _, e := range revoked {
		serials = append(serials, e.Credentials.Certificate().Serial)
	}
	list, err := s.authority.Revoke(serials, nil)
	s.want(err, nil)
	_, err = rpc.Revoke.Call(s.Context(), s.connect(s.as("admin", credentials.Admin), host).client, wrapperspb.Bytes(list))
	s.want(err, nil)
	synctest.Wait()
}

func TestOnlyTheClustersOwnCertificatesAreServed(t *testing.T) {
	simulateSecure(t, func(s secure) {
		good := s.as("good", credentials.Client)
		s.want(s.connect(good, "server").call(echo, "served"), nil)

		bare := good
		bare.Credentials = nil
		s.connect(bare, "server").refused("uses TLS")
		s.listen("insecure", bare)
		s.connect(good, "insecure").refused("uses TLS")
		bare.Credentials = credentials.At(s.TempDir())
		s.connect(bare, "server").refused("no credentials")

		foreign := newSecure(s.T).as("foreign", credentials.Node)
		foreign.Network = good.Network
		s.connect(foreign, "server").refused("another authority")
		s.listen("impostor", s.as("impostor", credentials.Admin))
		s.connect(good, "impostor").refused("node's bundle")

		time.Sleep(2 * time.Hour)
		renew := func(name string) {
			_, err := s.authority.Renew(filepath.Join(s.dir, name), name, time.Hour)
			s.want(err, nil)
		}
		s.connect(good, "server").refused(`"server" expired`)
		renew("server")
		s.connect(good, "server").refused(`"good" expired`)
		renew("good")
		s.want(s.connect(good, "server").call(echo, "served again"), nil)
	})
}

// An honest dialer stops at a server that it does not trust; these go on.
func TestTheServerItselfChecksCertificates(t *testing.T) {
	simulateSecure(t, func(s secure) {
		foreign := newSecure(s.T).as("foreign", credentials.Node).Credentials
		shown, hidden := foreign.NodeTLS(), foreign.NodeTLS()
		shown.VerifyConnection, hidden.VerifyConnection, hidden.GetClientCertificate = nil, nil, nil
		for why, config := range map[string]*tls.Config{"another authority": shown, "no certificate": hidden} {
			raw := s.dialRaw("STFS\x01\x04\x09testbytes+tls")
			_, err := io.ReadFull(raw, make([]byte, 20))
			s.want(err, nil)
			conn := tls.Client(raw, config)
			_, err = io.WriteString(conn, "\x00\x05bytes\x00\x00\x00\x00hi")
			s.want(err, nil)
			if got, _ := io.ReadAll(conn); !bytes.Contains(got, []byte(why)) || bytes.HasSuffix(got, []byte("hi")) {
				s.Errorf("got %q, want a refusal that says %q", got, why)
			}
		}
	})
}

func (s secure) dialRaw(first string) net.Conn {
	conn, err := s.net.Host("stranger").Dial(s.Context(), "server:1")
	if err != nil {
		s.Fatal(err)
	}
	_, _ = io.WriteString(conn, first)
	return conn
}

func TestRolesDecideWhatMayBeCalled(t *testing.T) {
	simulateSecure(t, func(s secure) {
		for role, want := range map[credentials.Role][4]error{ // a reader's method, a writer's, an unlisted one, a channel
			credentials.User:     {errs.Denied, errs.Denied, errs.Denied, errs.Denied},
			credentials.ReadOnly: {nil, errs.ReadOnly, errs.Denied, errs.Denied},
			credentials.Client:   {nil, context.DeadlineExceeded, errs.Denied, errs.Denied},
			credentials.Admin:    {nil, context.DeadlineExceeded, errs.Denied, errs.Denied},
			credentials.Node:     {nil, context.DeadlineExceeded, errs.Fenced, nil},
		} {
			w := s.connect(s.as(string(role), role), "server")
			for i, m := range []method{echo, hang, fail} {
				w.want(w.call(m, "request"), want[i])
			}
			_, err := w.endpoint.Dial(s.Context(), "server:1", "bytes")
			w.want(err, want[3])
		}
	})
}

func TestARevocationSpreadsAndEndsConnections(t *testing.T) {
	simulateSecure(t, func(s secure) {
		near, away, thief := s.as("near", credentials.Node), s.as("away", credentials.Node), s.as("thief", credentials.Client)
		hanging := s.listen("near", near)
		s.listen("away", away)
		s.want(s.connect(near, "server").call(echo, ""), nil)
		bystander, stolen := s.connect(s.as("bystander", credentials.Client), "near"), s.connect(thief, "near")
		go func() { _ = bystander.call(hang, "") }()
		spared := <-hanging
		go func() { _ = stolen.call(hang, "") }()
		ended := <-hanging

		// The thief may hear the list as it is cut off, and would tell "away" itself.
		unaware := s.as("unaware", credentials.Client)
		s.revoke("server", thief, unaware)
		s.want(ended.Err(), context.Canceled)
		s.want(spared.Err(), nil)
		stolen.refused("revoked")

		stolen = s.connect(unaware, "away")
		s.want(stolen.call(echo, "it has not heard"), nil)
		s.want(s.connect(away, "near").call(echo, ""), nil)
		synctest.Wait()
		stolen.refused("revoked")
	})
}

func TestCallersLeaveARevokedServer(t *testing.T) {
	simulateSecure(t, func(s secure) {
		stolen, caller := s.as("stolen", credentials.Node), s.as("caller", credentials.Client)
		s.listen("stolen", stolen)
		w := s.connect(caller, "stolen")
		s.want(w.call(echo, ""), nil)
		s.want(s.connect(caller, "server").call(echo, ""), nil)
		s.revoke("server", stolen)
		w.refused("revoked")
	})
}

// tapped records what a dialer sends. If relayed, the two ends disagree on the route.
type tapped struct {
	rpc.TCP
	net.Conn
	relayed bool
	sent    bytes.Buffer
	writes  int
}

func (t *tapped) Dial(ctx context.Context, address string) (_ net.Conn, err error) {
	t.Conn, err = t.TCP.Dial(ctx, address)
	return t, err
}

func (t *tapped) Write(p []byte) (int, error) {
	t.sent.Write(p)
	t.writes++
	return t.Conn.Write(p)
}

func (t *tapped) RemoteAddr() net.Addr {
	if t.relayed {
		return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1}
	}
	return t.Conn.RemoteAddr()
}

func TestBulkBytesArePlainOnlyOnLoopbackOrByAgreement(t *testing.T) {
	const secret = "the contents of a file"
	s := newSecure(t)
	server, client := s.as("server", credentials.Node), s.as("client", credentials.Node)
	for _, c := range []struct {
		channel                             string
		relayed, serverOff, clientOff, want bool
	}{
		{channel: "bulk", want: true},
		{channel: "bulk", relayed: true},
		{channel: "bulk", relayed: true, serverOff: true},
		{channel: "bulk", relayed: true, clientOff: true},
		{channel: "bulk", relayed: true, serverOff: true, clientOff: true, want: true},
		{channel: "control", serverOff: true, clientOff: true},
	} {
		l, err := rpc.TCP{}.Listen("127.0.0.1:0")
		s.want(err, nil)
		tap := &tapped{relayed: c.relayed}
		client.Network, client.PlainBulk, server.PlainBulk = tap, c.clientOff, c.serverOff
		srv := server.Server(slog.New(slog.DiscardHandler))
		repeat := func(_ context.Context, c net.Conn) { _, _ = io.CopyN(c, c, int64(len(secret))) }
		srv.HandleBulk("bulk", repeat)
		srv.HandleChannel("control", repeat)
		var serving sync.WaitGroup
		serving.Go(func() { srv.Serve(t.Context(), l) })
		t.Cleanup(serving.Wait)

		conn, err := client.Dial(t.Context(), l.Addr().String(), c.channel)
		if err != nil {
			t.Fatal(err)
		}
		_, _ = io.WriteString(conn, secret)
		if got, _ := io.ReadAll(conn); string(got) != secret || strings.Contains(tap.sent.String(), secret) != c.want {
			t.Errorf("%+v: got %q back, having sent %q", c, got, &tap.sent)
		}
		s.want(conn.Close(), nil)
	}
}

func TestEncryptedPartsLeaveInOneWrite(t *testing.T) {
	s := newSecure(t)
	l, err := rpc.TCP{}.Listen("127.0.0.1:0")
	s.want(err, nil)
	parts := net.Buffers{[]byte("head"), bytes.Repeat([]byte("frames"), 8000), []byte("tail")}
	want := bytes.Join(parts, nil)
	server := s.as("server", credentials.Node).Server(slog.New(slog.DiscardHandler))
	server.HandleChannel("bytes", func(_ context.Context, c net.Conn) { _, _ = io.CopyN(c, c, int64(len(want))) })
	var serving sync.WaitGroup
	serving.Go(func() { server.Serve(t.Context(), l) })
	t.Cleanup(serving.Wait)

	client, tap := s.as("client", credentials.Node), new(tapped)
	client.Network = tap
	conn, err := client.Dial(t.Context(), l.Addr().String(), "bytes")
	if err != nil {
		t.Fatal(err)
	}
	tap.writes = 0
	s.want(rpc.WriteAll(conn, parts), nil)
	if got, _ := io.ReadAll(conn); !bytes.Equal(got, want) || tap.writes != 1 {
		t.Errorf("%d of %d bytes came back, after %d writes", len(got), len(want), tap.writes)
	}
	s.want(conn.Close(), nil)
}

// open counts the connections that the server has not closed.
func open(conns []net.Conn) (n int) {
	synctest.Wait()
	for _, conn := range conns {
		_ = conn.SetReadDeadline(time.Now().Add(time.Nanosecond))
		if _, err := io.ReadAll(conn); errors.Is(err, os.ErrDeadlineExceeded) {
			n++
		}
	}
	return n
}

func (w world) wantOpen(conns []net.Conn, want int) {
	w.Helper()
	if got := open(conns); got != want {
		w.Errorf("%d of %d connections are open, want %d", got, len(conns), want)
	}
}

func TestStrangersAreBoundedInNumberTimeAndBytes(t *testing.T) {
	simulateSecure(t, func(s secure) {
		const greeting = "STFS\x01\x04\x09testcalls+tls"
		// A hello that claims 60,000 bytes, in records of 10,000.
		record := "\x16\x03\x01\x27\x10" + strings.Repeat("\x00", 10000)
		endless := s.dialRaw(greeting + record[:5] + "\x01\x00\xea\x60" + record[9:] + strings.Repeat(record, 3))
		s.wantOpen([]net.Conn{endless, s.dialRaw("GET / HTTP/1.1\r\n"), s.dialRaw(greeting + "garbage")}, 0)

		slow := s.dialRaw(greeting)
		var silent []net.Conn
		for range 2 * rpc.MaxStrangers {
			synctest.Wait()
			silent = append(silent, s.dialRaw(""))
		}
		s.wantOpen(silent, rpc.MaxStrangers-1)
		s.want(s.connect(s.as("client", credentials.Client), "server").call(echo, "served"), nil)
		s.wantOpen([]net.Conn{slow}, 1)
		time.Sleep(2 * time.Second)
		s.wantOpen(append(silent, slow), 0)
	})
}

// dialCalls opens a calls channel, and sends the head of a call of echo if it has a size.
func (w world) dialCalls(e rpc.Endpoint, size int) net.Conn {
	conn, err := e.Dial(w.Context(), "server:1", rpc.CallsChannel)
	if err != nil {
		w.Fatal(err)
	}
	if size > 0 {
		_, _ = conn.Write(append(binary.BigEndian.AppendUint32([]byte("\x01call id \x04"), uint32(size)), echo.Name...))
	}
	synctest.Wait()
	return conn
}

func TestIdleConnectionsMakeWayForWorkingOnes(t *testing.T) {
	simulate(t, func(w world) {
		w.want(w.call(echo, ""), nil)
		var idle []net.Conn
		for i := range rpc.MaxConnections + 100 {
			time.Sleep(time.Millisecond)
			idle = append(idle, w.dialCalls(w.endpoint, 0))
			if i%1000 == 0 {
				w.want(w.call(echo, ""), nil)
			}
		}
		w.wantOpen(idle[:101], 0)
		w.wantOpen(idle[101:], rpc.MaxConnections-1)
		w.want(w.call(echo, "on the same connection"), nil)
	})
}

func TestOneNamesMessagesAreBoundedAcrossItsConnections(t *testing.T) {
	simulateSecure(t, func(s secure) {
		hog, large := s.as("hog", credentials.Client), strings.Repeat("x", rpc.MaxClientMessage-8)
		own, other := s.connect(hog, "server"), s.connect(s.as("other", credentials.Client), "server")
		s.want(own.call(echo, large+"too much"), errs.TooBig)
		s.want(own.call(echo, large), nil)
		s.wantOpen([]net.Conn{s.dialCalls(hog, rpc.MaxMessage+1)}, 0)

		var truncated []net.Conn
		for range 63 {
			truncated = append(truncated, s.dialCalls(hog, rpc.MaxClientMessage))
		}
		s.want(own.call(echo, large), errs.Overloaded)
		s.want(own.call(echo, "small"), nil)
		s.want(other.call(echo, large), nil)
		time.Sleep(30 * time.Second)
		s.wantOpen(truncated, 0)
		s.want(own.call(echo, large), nil)
	})
}

func TestWhatARequestDecodesToIsBounded(t *testing.T) {
	simulateSecure(t, func(s secure) {
		w := s.connect(s.as("client", credentials.Client), "server")
		send := func(m method, items int) error {
			list := &structpb.ListValue{Values: slices.Repeat([]*structpb.Value{{}}, items)}
			return w.client.Call(s.Context(), m.Name, list, new(text))
		}
		s.want(send(echo, 200_000), errs.TooBig)
		for range 4 {
			go func() { _ = send(hang, 100_000) }()
			<-s.hanging
		}
		s.want(send(echo, 100_000), errs.Overloaded)
		s.want(send(echo, 1000), nil)
	})
}

func TestAllMessagesTogetherAreBounded(t *testing.T) {
	simulateSecure(t, func(s secure) {
		for _, name := range strings.Fields("a b c d e") {
			hog := s.as(name, credentials.Node)
			for range 7 {
				s.dialCalls(hog, rpc.MaxMessage)
			}
		}
		w := s.connect(s.as("other", credentials.Node), "server")
		s.want(w.call(echo, strings.Repeat("x", rpc.MaxMessage-8)), errs.Overloaded)
		s.want(w.call(echo, "small"), nil)
	})
}
