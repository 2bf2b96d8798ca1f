package rpc

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
)

// After the greetings comes TLS, and inside it a text of each of these, each
// after its length as a u16:
//
//	dialer: channel | its own and the server's address | "plain" or ""
//	server: kind of refusal, or "" | its text | "plain" or ""
//
// If the server says plain, both drop TLS. The dialer speaks first on a bulk
// channel, so neither has read ahead.
const plain = "plain"

func writeTexts(w io.Writer, texts ...string) error {
	var b []byte
	for _, text := range texts {
		b = append(binary.BigEndian.AppendUint16(b, uint16(len(text))), text...)
	}
	_, err := w.Write(b)
	return err
}

func readTexts(r io.Reader) (texts [3]string, err error) {
	for i := range texts {
		var size uint16
		if err := binary.Read(r, binary.BigEndian, &size); err != nil {
			return texts, err
		}
		if size > maxErrorText {
			return texts, errors.New("the handshake is malformed")
		}
		b := make([]byte, size)
		if _, err := io.ReadFull(r, b); err != nil {
			return texts, err
		}
		texts[i] = string(b)
	}
	return texts, nil
}

func plainIf(yes bool) string {
	if yes {
		return plain
	}
	return ""
}

func route(dialer, server net.Addr) string { return dialer.String() + " " + server.String() }

// authenticate is the dialer's side.
func (e Endpoint) authenticate(raw net.Conn, channel string) (net.Conn, error) {
	under := &cork{Conn: raw}
	conn := tls.Client(under, e.Credentials.NodeTLS())
	if err := writeTexts(conn, channel, route(raw.LocalAddr(), raw.RemoteAddr()), plainIf(e.PlainBulk)); err != nil {
		return nil, err
	}
	verdict, err := readTexts(conn)
	switch {
	case err != nil:
		return nil, err
	case verdict[0] != "":
		return nil, errs.Kind(verdict[0]).Errorf("%s", verdict[1])
	case verdict[2] == plain:
		return raw, nil
	}
	serial := conn.ConnectionState().PeerCertificates[0].SerialNumber.Text(16)
	return &secured{Conn: conn, under: under, closing: untilRevoked(e.Credentials, serial, func() { _ = raw.Close() })}, nil
}

// authenticate is the server's side. It fills in who p is.
func (s *Server) authenticate(p *Peer, name string, c channel) (net.Conn, error) {
	raw := p.conn
	metered := &metered{Conn: raw, left: handshakeBytes}
	under := &cork{Conn: metered}
	conn := tls.Server(under, s.tls)
	asked, err := readTexts(conn)
	if err != nil {
		return nil, err
	}
	if asked[0] != name {
		return nil, errors.New("the greeting was altered on its way")
	}
	state := conn.ConnectionState()
	if p.Certificate, err = p.bundle.Peer(&state); err == nil {
		err = p.may(c.need, "the channel "+name)
	}
	if err != nil {
		text := err.Error()
		return nil, errors.Join(err, writeTexts(conn, string(errs.KindOf(err)), text[:min(len(text), maxErrorText)], ""))
	}
	// Both ends must see one connection: a local user could relay from a port that
	// a stopped daemon has left free.
	from := raw.RemoteAddr()
	tcp, _ := from.(*net.TCPAddr)
	private := (from == pipeDialer || tcp != nil && tcp.IP.IsLoopback()) && asked[1] == route(from, raw.LocalAddr())
	bare := c.bulk && (private || s.endpoint.PlainBulk && asked[2] == plain)
	if err := writeTexts(conn, "", "", plainIf(bare)); err != nil || bare {
		return raw, err
	}
	metered.lifted = true
	return &secured{Conn: conn, under: under}, nil
}

// untilRevoked calls end if a certificate is revoked before stop is called.
func untilRevoked(b *credentials.Bundle, serial string, end func()) (stop func()) {
	check := func() {
		if b.Revoked(serial) {
			end()
		}
	}
	defer check()
	return b.Watch(check)
}

// metered bounds what a stranger can make TLS hold in memory.
type metered struct {
	net.Conn
	left   int
	lifted bool
}

func (c *metered) Read(p []byte) (int, error) {
	if c.lifted {
		return c.Conn.Read(p)
	}
	if c.left == 0 {
		return 0, errors.New("the handshake is too long")
	}
	n, err := c.Conn.Read(p[:min(len(p), c.left)])
	c.left -= n
	return n, err
}
