package credentials

import (
	"crypto/tls"

	"github.com/steadfs/steadfs/internal/base/errs"
)

// base proves the bundle's identity as it is at each handshake. It resumes no
// sessions, so each handshake shows a certificate.
func (b *Bundle) base() *tls.Config {
	return &tls.Config{
		MinVersion:                  tls.VersionTLS13,
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true,
		GetCertificate:              func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return b.KeyPair() },
		GetClientCertificate:        func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return b.KeyPair() },
	}
}

// ServerTLS is for a server whose callers need no certificate.
func (b *Bundle) ServerTLS() *tls.Config { return b.base() }

// MutualTLS is for a server that asks its callers for a certificate. It lets
// anyone through, so that a refusal can say why: call Peer before each request.
func (b *Bundle) MutualTLS() *tls.Config {
	config := b.base()
	config.ClientAuth = tls.RequestClientCert
	return config
}

// ClientTLS is for callers of an HTTPS server, whose certificate must name its host.
func (b *Bundle) ClientTLS() *tls.Config {
	config := b.base()
	if c, err := b.fresh(); err == nil { // else the handshake fails
		config.RootCAs = c.roots
	}
	config.VerifyConnection = func(state tls.ConnectionState) error {
		_, err := b.Peer(&state)
		return err
	}
	return config
}

// NodeTLS is for callers of a daemon, which may be any node of the cluster.
func (b *Bundle) NodeTLS() *tls.Config {
	config := b.base()
	config.CurvePreferences = []tls.CurveID{tls.X25519}
	config.InsecureSkipVerify = true // the role is checked in place of the host's name
	config.VerifyConnection = func(state tls.ConnectionState) error {
		peer, err := b.Peer(&state)
		if err == nil && peer.Role != Node {
			err = errs.Untrusted.Errorf("the certificate of %q has the role %s: give the daemon a node's bundle", peer.Name, peer.Role)
		}
		return err
	}
	return config
}

// Peer returns who is at the other end of a connection. It fails with
// errs.Untrusted unless they hold a certificate of this cluster that is in force.
func (b *Bundle) Peer(state *tls.ConnectionState) (Certificate, error) {
	if state == nil || len(state.PeerCertificates) == 0 {
		return Certificate{}, errs.Untrusted.Errorf("no certificate was shown: use a bundle from 'steadfs cert issue'")
	}
	return b.Verify(state.PeerCertificates[0])
}
