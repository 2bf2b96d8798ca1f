package election

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
)

const (
	// maxGreeting bounds a server's answer to srvr.
	maxGreeting = 4 << 10
	// askAgain spaces out questions to a server that does not serve.
	askAgain = 50 * time.Millisecond
	// lostAfter is how long a server may be later than another.
	lostAfter = 75 * time.Millisecond
)

// dialer finds a server that can take a session, and connects to it.
type dialer struct {
	network rpc.Network
	// tls is nil for plain connections.
	tls *tls.Config
}

// newDialer reads the files of TLS, so that each session uses the newest.
func newDialer(cfg *config.Config, network rpc.Network) (dialer, error) {
	ha := cfg.HA
	if !ha.ZooKeeperTLS {
		return dialer{network: network}, nil
	}
	ca, cert := ha.ZooKeeperCA, ha.ZooKeeperCert
	if bundle := cfg.Security.Credentials; bundle != "" {
		ca, cert = cmp.Or(ca, filepath.Join(bundle, credentials.CAFile)), cmp.Or(cert, filepath.Join(bundle, credentials.IdentityFile))
	}
	settings := &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: x509.NewCertPool()}
	roots, err := credentials.ReadText(ca)
	if err == nil && !settings.RootCAs.AppendCertsFromPEM(roots) {
		err = fmt.Errorf("%s holds no certificate", ca)
	}
	if err != nil {
		return dialer{}, errs.Untrusted.Errorf("cannot verify ZooKeeper (%w): set zookeeper-ca in [ha] to a PEM file of its authority", err)
	}
	if cert != "" {
		chain, noChain := credentials.ReadText(cert)
		key, noKey := credentials.ReadText(cmp.Or(ha.ZooKeeperKey, cert))
		pair, noPair := tls.X509KeyPair(chain, key)
		if err := cmp.Or(noChain, noKey, noPair); err != nil {
			return dialer{}, errs.Untrusted.Errorf("cannot use the certificate %s for ZooKeeper (%w): set zookeeper-cert and zookeeper-key in [ha] to PEM files with no passphrase", cert, err)
		}
		settings.Certificates = []tls.Certificate{pair}
	}
	return dialer{network, settings}, nil
}

func (d dialer) dial(ctx context.Context, server string) (net.Conn, error) {
	conn, err := d.network.Dial(ctx, server)
	if err != nil || d.tls == nil {
		return conn, err
	}
	settings := d.tls.Clone()
	settings.ServerName = config.Machine(server)
	secured := tls.Client(conn, settings)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, d.noAnswer(ctx, server, err)
	}
	return secured, nil
}

// dialServing asks all servers at once and connects to the first that serves,
// as one that is frozen or has no quorum still accepts connections.
func (d dialer) dialServing(ctx context.Context, servers []string) (conn net.Conn, server string, err error) {
	ctx, cancel := context.WithTimeout(ctx, contactLimit)
	defer cancel()
	if server, err = d.findServing(ctx, servers); err == nil {
		conn, err = d.dial(ctx, server)
	}
	return conn, server, err
}

// findServing fails once every server has. While one is silent it keeps asking
// the others, which may be electing a leader in its place.
func (d dialer) findServing(ctx context.Context, servers []string) (string, error) {
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type answer struct {
		server int
		err    error
	}
	answers := make(chan answer, len(servers)) // each has one question at a time
	for i, server := range servers {
		asking.Go(func() { answers <- answer{i, d.checkServing(ctx, server)} })
	}
	failures := make([]string, len(servers))
	for slices.Contains(failures, "") {
		a := <-answers
		if a.err == nil {
			return servers[a.server], nil
		}
		if ctx.Err() == nil || failures[a.server] == "" {
			failures[a.server] = a.err.Error()
		}
		asking.Go(func() {
			if pace.Sleep(ctx, askAgain) {
				answers <- answer{a.server, d.checkServing(ctx, servers[a.server])}
			}
		})
	}
	slices.Sort(failures)
	return "", errors.New(strings.Join(failures, "; "))
}

// lostAmong reports whether server stays silent although another serves. The time
// that it gets follows from the other's, so a slow network condemns nobody.
func (d dialer) lostAmong(ctx context.Context, server string, servers []string) bool {
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	asking.Go(func() {
		_ = d.checkServing(ctx, server) // any answer will do: one with no quorum hangs up by itself
		cancel()
	})
	began := time.Now()
	others := slices.DeleteFunc(slices.Clone(servers), func(other string) bool { return other == server })
	_, err := d.findServing(ctx, others)
	return err == nil && pace.Sleep(ctx, lostAfter+2*time.Since(began))
}

func (d dialer) checkServing(ctx context.Context, server string) error {
	conn, err := d.dial(ctx, server)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_, _ = io.WriteString(conn, "srvr") // a failure shows as no answer
	reply, err := io.ReadAll(io.LimitReader(conn, maxGreeting))
	switch {
	// With readonlymode.enabled, a server with no quorum answers, but refuses our sessions.
	case bytes.Contains(reply, []byte("Mode: read-only")):
		return fmt.Errorf("%s is read-only, as it has no quorum", server)
	case bytes.Contains(reply, []byte("Mode:")), bytes.Contains(reply, []byte("whitelist")):
		return nil
	case bytes.Contains(reply, []byte("not currently serving")):
		return fmt.Errorf("%s is starting or has no quorum", server)
	case len(reply) == 0:
		return d.noAnswer(ctx, server, cmp.Or(err, io.EOF))
	}
	return fmt.Errorf("%s is not a ZooKeeper server", server)
}

// noAnswer tells a silent server from one that ended the connection, as it does
// if it has no TLS there or refuses our certificate.
func (d dialer) noAnswer(ctx context.Context, server string, cause error) error {
	_, unverified := errors.AsType[*tls.CertificateVerificationError](cause)
	switch {
	case ctx.Err() != nil && d.tls == nil: // a port for TLS waits for more than our four bytes
		return fmt.Errorf("%s does not answer, or needs zookeeper-tls = true", server)
	case ctx.Err() != nil:
		return fmt.Errorf("%s does not answer", server)
	case unverified:
		return fmt.Errorf("%s is not trusted, by %w: check zookeeper-ca, and that its certificate names it", server, cause)
	case d.tls != nil:
		return fmt.Errorf("%s hung up: check that this is its secureClientPort, and that it trusts this host's certificate", server)
	}
	return fmt.Errorf("%s hung up", server)
}
