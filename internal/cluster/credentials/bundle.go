package credentials

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
)

// Bundle is a bundle in use. Before each handshake it reads whichever of its
// files have changed, and if they do not make a whole bundle, as in the middle
// of a copy, it keeps what it had. It is safe for concurrent use.
type Bundle struct {
	dir     string
	current atomic.Pointer[contents]

	// changing is held while current is replaced.
	changing sync.Mutex

	mu       sync.Mutex
	watchers map[*func()]bool
}

// contents never changes.
type contents struct {
	stamp    stamp
	ca       *x509.Certificate
	roots    *x509.CertPool
	pair     tls.Certificate
	revoked  *revocations
	tokenKey []byte
	webToken string
}

// stamp tells whether a bundle's files have changed.
type stamp [5]struct{ size, modified int64 }

func stampOf(dir string) (s stamp) {
	for i, name := range []string{CAFile, IdentityFile, revokedFile, tokenFile, WebTokenFile} {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil {
			s[i].size, s[i].modified = info.Size(), info.ModTime().UnixNano()
		}
	}
	return s
}

// bundles has one Bundle for each directory, so that all of a process's
// connections learn of a revocation together.
var bundles sync.Map

// At returns the bundle in dir without reading it. If it cannot be read, its
// handshakes fail and say why.
func At(dir string) *Bundle {
	b, _ := bundles.LoadOrStore(dir, &Bundle{dir: dir, watchers: map[*func()]bool{}})
	return b.(*Bundle)
}

// Load returns the bundle in dir if it can be read. It may still have expired; see Check.
func Load(dir string) (*Bundle, error) {
	b := At(dir)
	if _, err := b.fresh(); err != nil {
		return nil, err
	}
	return b, nil
}

func (b *Bundle) fresh() (*contents, error) {
	stamp := stampOf(b.dir)
	if c := b.current.Load(); c != nil && c.stamp == stamp {
		return c, nil
	}
	b.changing.Lock()
	defer b.changing.Unlock()
	old := b.current.Load()
	c, err := read(b.dir)
	switch {
	case err != nil && old != nil:
		return old, nil
	case errors.Is(err, os.ErrNotExist):
		return nil, errs.Untrusted.Errorf("this host has no credentials (%s): copy its bundle from 'steadfs init' or 'steadfs cert issue' to %s", err.Error(), b.dir)
	case errors.Is(err, os.ErrPermission):
		return nil, errs.Untrusted.Errorf("cannot read the credentials (%s): run as their owner, or get a bundle of your own from 'steadfs cert issue'", err.Error())
	case err != nil:
		return nil, errs.Untrusted.Errorf("%s", err.Error())
	}
	c.stamp = stamp
	if old != nil && old.ca.Equal(c.ca) && old.revoked.number() > c.revoked.number() {
		c.revoked = old.revoked
		_ = c.revoked.save(b.dir, c.ca) // peers hand it over again after a restart
	}
	b.install(c)
	return c, nil
}

func (b *Bundle) install(c *contents) {
	if old := b.current.Swap(c); old == nil || old.revoked.number() == c.revoked.number() {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for f := range b.watchers {
		go (*f)()
	}
}

func read(dir string) (*contents, error) {
	path := filepath.Join(dir, IdentityFile)
	text, err := readSecret(path)
	if err != nil {
		return nil, err
	}
	cas, err := readCertificates(filepath.Join(dir, CAFile))
	if err != nil {
		return nil, err
	}
	c := &contents{ca: cas[0], roots: x509.NewCertPool()}
	c.roots.AddCert(c.ca)
	if c.pair, err = tls.X509KeyPair(text, text); err == nil {
		err = c.pair.Leaf.CheckSignatureFrom(c.ca)
	}
	if err != nil {
		return nil, errs.Invalid.Errorf("%s is damaged, or does not go with %s (%w): copy the bundle again", path, CAFile, err)
	}
	own, err := describe(c.pair.Leaf, nil)
	if err != nil {
		return nil, err
	}
	if own.Role == Node {
		keys, err := readBlocks(filepath.Join(dir, tokenFile), pemTokenKey, readSecret)
		if err != nil {
			return nil, err
		}
		c.tokenKey = keys[0]
	}
	token, err := readSecret(filepath.Join(dir, WebTokenFile))
	if err != nil {
		return nil, err
	}
	if c.webToken = string(bytes.TrimSpace(token)); c.webToken == "" {
		return nil, errs.Invalid.Errorf("%s is empty: copy the bundle again", filepath.Join(dir, WebTokenFile))
	}
	c.revoked, err = readRevocations(dir, c.ca)
	return c, err
}

// Certificate describes the bundle's own certificate; it is zero if there is none.
func (b *Bundle) Certificate() (own Certificate) {
	if c, err := b.fresh(); err == nil {
		own, _ = describe(c.pair.Leaf, c.revoked) // read has checked it
	}
	return own
}

// WebToken is what callers of this host's web addresses must show. It is never
// empty once the bundle has loaded.
func (b *Bundle) WebToken() string {
	if c, err := b.fresh(); err == nil {
		return c.webToken
	}
	return ""
}

// KeyPair returns the bundle's certificate, with its Leaf, and its key, a crypto.Signer.
func (b *Bundle) KeyPair() (*tls.Certificate, error) {
	c, err := b.fresh()
	if err != nil {
		return nil, err
	}
	return &c.pair, nil
}

// Verify describes a certificate of this cluster that is in force, and fails with
// errs.Untrusted for any other.
func (b *Bundle) Verify(cert *x509.Certificate) (Certificate, error) {
	c, err := b.fresh()
	if err != nil {
		return Certificate{}, err
	}
	described, err := c.verify(cert)
	if err != nil {
		return Certificate{}, err
	}
	return described, nil
}

// Check says why cluster would refuse the bundle, as far as it can be known here.
func (b *Bundle) Check(cluster ids.Cluster) error {
	c, err := b.fresh()
	if err != nil {
		return err
	}
	if own := clusterOf(c.ca); own != cluster {
		return errs.WrongCluster.Errorf("the credentials in %s are for cluster %q, not %q: use this cluster's", b.dir, own, cluster)
	}
	_, err = c.verify(c.pair.Leaf)
	return err
}

func (c *contents) verify(cert *x509.Certificate) (Certificate, error) {
	name, now := cert.Subject.CommonName, time.Now()
	if err := cert.CheckSignatureFrom(c.ca); err != nil {
		return Certificate{}, errs.Untrusted.Errorf("the certificate of %q is from another authority: use bundles from one 'steadfs init'", name)
	}
	described, err := describe(cert, c.revoked)
	switch {
	case err != nil:
		err = errs.Untrusted.Errorf("%s", err.Error())
	case described.Revoked:
		err = errs.Untrusted.Errorf("the certificate of %q is revoked: get a new bundle from 'steadfs cert issue'", name)
	case now.After(cert.NotAfter):
		err = errs.Untrusted.Errorf("the certificate of %q expired at %s: run 'steadfs cert renew'", name, cert.NotAfter.Format(time.RFC3339))
	case now.Before(cert.NotBefore):
		err = errs.Untrusted.Errorf("the certificate of %q is not valid until %s: check the clocks", name, cert.NotBefore.Format(time.RFC3339))
	}
	return described, err
}

// Revocations returns the newest revocation list seen, or nil.
func (b *Bundle) Revocations() []byte {
	if c := b.current.Load(); c != nil {
		return c.revoked.bytes()
	}
	return nil
}

// Revoked reports whether that list has a certificate.
func (b *Bundle) Revoked(serial string) bool {
	c := b.current.Load()
	return c != nil && c.revoked.has(serial)
}

// Learn adopts a revocation list if it is the authority's and newer, and saves
// it. A list that cannot be saved is in force all the same.
func (b *Bundle) Learn(list []byte) error {
	if len(list) == 0 || bytes.Equal(list, b.Revocations()) {
		return nil
	}
	c, err := b.fresh()
	if err != nil {
		return err
	}
	revoked, err := parseRevocations(list, c.ca)
	if err != nil {
		return err
	}
	b.changing.Lock()
	next := *b.current.Load()
	newer := next.ca.Equal(c.ca) && revoked.number() > next.revoked.number()
	if newer {
		next.revoked = revoked
		b.install(&next)
	}
	b.changing.Unlock()
	if !newer {
		return nil
	}
	return b.Save()
}

// Save makes the revocation list in force survive a restart.
func (b *Bundle) Save() error {
	c, err := b.fresh()
	if err == nil {
		err = c.revoked.save(b.dir, c.ca)
	}
	if err != nil {
		return errs.Denied.Errorf("cannot save the revocation list (%s): let the daemons write to %s", err.Error(), b.dir)
	}
	return nil
}

// Watch runs f, in a goroutine of its own, whenever the revocation list changes.
func (b *Bundle) Watch(f func()) (stop func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.watchers[&f] = true
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.watchers, &f)
	}
}
