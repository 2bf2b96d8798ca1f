// Package rpc connects the daemons and clients of one cluster.
//
// Every connection opens with a greeting that carries the wire version, the
// cluster's id and a channel name; a mismatch is refused before anything else
// is read. The calls channel is one long-lived drpc stream that carries many
// calls at once, in no promised order. Other channels are plain byte streams.
//
// A call that fails with errs.Unavailable may or may not have run. Nothing
// here retries: a Client only dials again at its next call.
package rpc

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"github.com/steadfs/steadfs/internal/errs"
	"github.com/steadfs/steadfs/internal/ids"
)

const (
	// MaxMessage bounds one request or reply.
	MaxMessage = 8 << 20
	// MaxCalls bounds the calls in flight on one connection.
	MaxCalls = 4096
	// MaxConnections bounds the connections to one server.
	MaxConnections = 8192

	wireVersion     = 1
	magic           = "STFS"
	greetingTimeout = 2 * time.Second
	callsChannel    = "calls"
)

// Network is the seam between protocols and sockets.
type Network interface {
	Dial(ctx context.Context, address string) (net.Conn, error)
	Listen(address string) (net.Listener, error)
}

// TCP is the real network.
type TCP struct{}

// A vanished host sends no reset, so probes end its connections within 5 s.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 2 * time.Second, Interval: time.Second, Count: 3}

// Dial implements Network.
func (TCP) Dial(ctx context.Context, address string) (net.Conn, error) {
	d := net.Dialer{KeepAliveConfig: keepAlive, Control: limitRetransmission}
	return d.DialContext(ctx, "tcp", address)
}

// Listen implements Network.
func (TCP) Listen(address string) (net.Listener, error) {
	l := net.ListenConfig{KeepAliveConfig: keepAlive, Control: limitRetransmission}
	return l.Listen(context.Background(), "tcp", address)
}

// Endpoint is one process's way into its cluster.
type Endpoint struct {
	Network Network
	Cluster ids.Cluster
}

// Dial opens a byte stream to the handler that the server at address has for
// channel. ctx covers only the opening.
func (e Endpoint) Dial(ctx context.Context, address, channel string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, greetingTimeout)
	defer cancel()
	conn, err := e.Network.Dial(ctx, address)
	if err != nil {
		return nil, errs.Unavailable.Errorf("%w", err)
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	var peer greeting
	if err = e.greeting(channel).write(conn); err == nil {
		peer, err = readGreeting(conn)
	}
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		err = errs.Unavailable.Errorf("no greeting from %s: %w", address, err)
	} else if err = e.admit(peer, address); err == nil && peer.channel != channel {
		err = errs.Unsupported.Errorf("%s does not serve %q: check the addresses in the config file", address, channel)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

func (e Endpoint) greeting(channel string) greeting {
	return greeting{version: wireVersion, cluster: e.Cluster, channel: channel}
}

func (e Endpoint) admit(peer greeting, address string) error {
	if peer.version > wireVersion {
		return errs.TooNew.Errorf("%s speaks wire version %d and this steadfs only %d: upgrade it", address, peer.version, wireVersion)
	}
	if peer.cluster != e.Cluster {
		return errs.WrongCluster.Errorf("%s belongs to cluster %q, not %q: check the config file", address, peer.cluster, e.Cluster)
	}
	return nil
}

// greeting is what each side sends first, the dialer before the server:
//
//	"STFS" | version u8 | len u8 | len u8 | cluster | channel
type greeting struct {
	version byte
	cluster ids.Cluster
	channel string
}

func (g greeting) write(w io.Writer) error {
	b := append([]byte(magic), g.version, byte(len(g.cluster)), byte(len(g.channel)))
	_, err := w.Write(append(append(b, g.cluster...), g.channel...))
	return err
}

func readGreeting(r io.Reader) (greeting, error) {
	var head [len(magic) + 3]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return greeting{}, err
	}
	if string(head[:len(magic)]) != magic {
		return greeting{}, errors.New("the peer is not steadfs")
	}
	version, cluster, channel := head[4], int(head[5]), int(head[6])
	names := make([]byte, cluster+channel)
	if _, err := io.ReadFull(r, names); err != nil {
		return greeting{}, err
	}
	return greeting{version, ids.Cluster(names[:cluster]), string(names[cluster:])}, nil
}
