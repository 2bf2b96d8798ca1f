package rpc

import (
	"context"
	"crypto/tls"
	"net"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
)

// OpenLimit is how long a connection to an open channel lasts.
const OpenLimit = 10 * time.Second

// HandleOpen serves a channel over TLS to anyone, in a cluster that has credentials. The dialer
// stays a stranger: it counts among the connections in their handshake, and may send no more
// than one of those.
func (s *Server) HandleOpen(name string, serve func(context.Context, net.Conn)) {
	if s.endpoint.Credentials != nil {
		s.channels[name] = channel{serve: serve, open: true}
	}
}

func (s *Server) serveStranger(p *Peer, c channel, conn net.Conn) {
	defer time.AfterFunc(OpenLimit, p.end).Stop()
	host, _, _ := net.SplitHostPort(p.conn.RemoteAddr().String())
	s.strangers.join(p, host+" greeted")
	defer s.strangers.leave(p)
	c.serve(p.life, conn)
}

// DialOpen opens a channel of HandleOpen, for a host with no credentials. Nothing is known of the
// server: the caller must verify its certificate before it sends or believes anything.
func DialOpen(ctx context.Context, network Network, cluster ids.Cluster, address, channel string) (_ *tls.Conn, err error) {
	raw, err := network.Dial(ctx, address)
	if err != nil {
		return nil, errs.Unavailable.Errorf("%w", err)
	}
	defer func() {
		if err != nil {
			_ = raw.Close()
		}
	}()
	_ = raw.SetDeadline(time.Now().Add(OpenLimit)) // a broken connection fails below
	var peer greeting
	if err = (greeting{wireVersion, cluster, channel, true}).write(raw); err == nil {
		peer, err = readGreeting(raw)
	}
	switch {
	case err != nil:
		return nil, errs.Invalid.Errorf("no greeting from %s (%w): check the address", address, err)
	case peer.cluster != cluster:
		return nil, errs.WrongCluster.Errorf("%s belongs to cluster %q, not %q: check the address and the token", address, peer.cluster, cluster)
	case peer.channel != channel:
		return nil, errs.Unsupported.Errorf("%s does not serve %q: give the address of a NameNode of this release", address, channel)
	}
	conn := tls.Client(raw, &tls.Config{MinVersion: tls.VersionTLS13, InsecureSkipVerify: true})
	return conn, conn.HandshakeContext(ctx)
}
