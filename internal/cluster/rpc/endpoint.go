// Package rpc connects the daemons and clients of one cluster.
//
// Every connection opens with a greeting that carries the wire version, the
// cluster's id and a channel name; a mismatch is refused before anything else
// is read. Mutual TLS follows, and the role in the dialer's certificate decides
// what it may use. The calls channel carries many calls at once, in no promised
// order. Other channels are byte streams. limits.go bounds what peers can cost.
//
// A call that fails with errs.Unavailable may or may not have run. Nothing
// here retries: a Client only dials again at its next call.
package rpc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
)

// CallsChannel is the channel that carries calls.
const CallsChannel = "calls"

const (
	wireVersion = 1
	magic       = "STFS"
	tlsSuffix   = "+tls"
)

// Network is the seam between protocols and sockets.
type Network interface {
	Dial(ctx context.Context, address string) (net.Conn, error)
	Listen(address string) (net.Listener, error)
}

// TCP is the real network. On loopback it may use pipes instead; see pipes_linux.go.
type TCP struct{}

// A vanished host sends no reset, so probes end its connections within 5 s.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 2 * time.Second, Interval: time.Second, Count: 3}

// Dial implements Network.
func (TCP) Dial(ctx context.Context, address string) (net.Conn, error) {
	switch conn, err := dialPipes(ctx, address); {
	case err == nil:
		return conn, nil
	case errors.Is(err, net.ErrClosed):
		return nil, fmt.Errorf("no greeting from %s: %w", address, ctx.Err())
	}
	d := net.Dialer{KeepAliveConfig: keepAlive, Control: limitRetransmission}
	return newSocket(d.DialContext(ctx, "tcp", address))
}

// Listen implements Network.
func (TCP) Listen(address string) (net.Listener, error) {
	l := net.ListenConfig{KeepAliveConfig: keepAlive, Control: limitRetransmission}
	inner, err := l.Listen(context.Background(), "tcp", address)
	if err != nil {
		return nil, err
	}
	return withPipes(listener{inner}), nil
}

// Endpoint is one process's way into its cluster.
type Endpoint struct {
	Network Network
	Cluster ids.Cluster
	// Credentials is nil in an insecure cluster, where anyone may do anything.
	Credentials *credentials.Bundle
	// PlainBulk, if both ends have it, leaves bulk channels unencrypted off loopback too.
	PlainBulk bool
}

// Dial opens a byte stream to the handler that the server at address has for
// channel. ctx covers only the opening.
//
// A certificate that either end refuses gives errs.Untrusted inside
// errs.Unavailable: it can be renewed, so callers wait as for an outage.
func (e Endpoint) Dial(ctx context.Context, address, channel string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, greetingTimeout)
	defer cancel()
	raw, err := e.Network.Dial(ctx, address)
	if err != nil {
		return nil, errs.Unavailable.Errorf("%w", err)
	}
	stop := context.AfterFunc(ctx, func() { _ = raw.Close() })
	conn, err := e.open(raw, address, channel)
	if !stop() {
		if err == nil {
			_ = conn.Close()
		}
		err = ctx.Err()
	}
	if err == nil {
		return conn, nil
	}
	_ = raw.Close()
	switch errs.KindOf(err) {
	case errs.Internal:
		err = errs.Unavailable.Errorf("no greeting from %s: %w", address, err)
	case errs.Untrusted:
		err = errs.Unavailable.Errorf("cannot authenticate with %s: %w", address, err)
	}
	return nil, err
}

func (e Endpoint) open(raw net.Conn, address, channel string) (net.Conn, error) {
	if e.Credentials != nil {
		if _, err := e.Credentials.KeyPair(); err != nil {
			return nil, err
		}
	}
	if err := e.greeting(channel).write(raw); err != nil {
		return nil, err
	}
	peer, err := readGreeting(raw)
	if err == nil {
		err = e.admit(peer, address)
	}
	switch {
	case err != nil:
		return nil, err
	case peer.channel != channel:
		return nil, errs.Unsupported.Errorf("%s does not serve %q: check the addresses in the config file", address, channel)
	case e.Credentials == nil:
		return raw, nil
	}
	return e.authenticate(raw, channel)
}

// OwnToken lets a node read a block with no NameNode's help.
func (e Endpoint) OwnToken(block ids.Block, lifetime time.Duration) []byte {
	if e.Credentials == nil {
		return nil
	}
	self := Peer{Certificate: e.Credentials.Certificate(), bundle: e.Credentials}
	return self.Token(block, credentials.Read, lifetime)
}

func (e Endpoint) greeting(channel string) greeting {
	return greeting{version: wireVersion, cluster: e.Cluster, channel: channel, tls: e.Credentials != nil}
}

func (e Endpoint) admit(peer greeting, address string) error {
	if peer.version > wireVersion {
		return errs.TooNew.Errorf("%s speaks wire version %d and this steadfs only %d: upgrade it", address, peer.version, wireVersion)
	}
	if peer.cluster != e.Cluster {
		return errs.WrongCluster.Errorf("%s belongs to cluster %q, not %q: check the config file", address, peer.cluster, e.Cluster)
	}
	if peer.tls != (e.Credentials != nil) {
		return errs.Untrusted.Errorf("only one of %s and this host uses TLS: give every host the same setting of insecure in [security]", address)
	}
	return nil
}

// greeting is what each side sends first, the dialer before the server:
//
//	"STFS" | version u8 | len u8 | len u8 | cluster | channel
//
// The channel ends in "+tls" unless the cluster is insecure.
type greeting struct {
	version byte
	cluster ids.Cluster
	channel string
	tls     bool
}

func (g greeting) write(w io.Writer) error {
	if g.tls {
		g.channel += tlsSuffix
	}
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
	name, tls := strings.CutSuffix(string(names[cluster:]), tlsSuffix)
	return greeting{version, ids.Cluster(names[:cluster]), name, tls}, nil
}
