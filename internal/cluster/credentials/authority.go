package credentials

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
)

// Where commands look, beside the config file, unless told otherwise.
const (
	AuthorityDir = "authority"
	BundleDir    = "credentials"
)

const (
	year = 365 * 24 * time.Hour
	// Validity is how long a certificate usually lasts.
	Validity          = 5 * year
	authorityValidity = 50 * year
	// backdating lets a host whose clock is behind accept a new certificate.
	backdating = 24 * time.Hour
	// maxRevoked keeps a revocation list within one small message.
	maxRevoked   = 10000
	tokenKeySize = 32
	issuedDir    = "issued"
)

// Authority issues and revokes one cluster's certificates. It is a directory:
//
//	authority.pem  its certificate, its key and the key of block tokens
//	issued/NAME    every certificate issued under a name, oldest first
//	revoked.pem    the revocation list, if any
//	invitation-*   what each unused join token is good for
//	issued/.NAME   the key with which a name has joined
type Authority struct {
	dir      string
	cert     *x509.Certificate
	key      crypto.Signer
	tokenKey []byte
}

// NewAuthority makes an authority in dir. It never replaces one.
func NewAuthority(dir string, cluster ids.Cluster) (*Authority, error) {
	if err := disk.MakeDir(disk.OS{}, filepath.Join(dir, issuedDir)); err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:  pkix.Name{CommonName: "SteadFS authority", Organization: []string{string(cluster)}},
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		IsCA:     true, MaxPathLenZero: true,
	}
	signer, key, err := newKey()
	if err != nil {
		return nil, err
	}
	cert, err := (&Authority{cert: template, key: signer}).sign(template, authorityValidity, signer.Public())
	if err != nil {
		return nil, err
	}
	tokenKey := make([]byte, tokenKeySize)
	rand.Read(tokenKey)
	err = Locked(dir, func() error {
		path := filepath.Join(dir, authorityFile)
		if exists(path) {
			return errs.Exists.Errorf("%s already holds a certificate authority: use it, or choose another directory", dir)
		}
		return replace(path, slices.Concat(encode(pemCertificate, cert.Raw), key, encode(pemTokenKey, tokenKey)), private)
	})
	if err != nil {
		return nil, err
	}
	return OpenAuthority(dir)
}

// OpenAuthority opens the authority in dir, or fails with errs.NotFound.
func OpenAuthority(dir string) (*Authority, error) {
	path := filepath.Join(dir, authorityFile)
	text, err := readSecret(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, errs.NotFound.Errorf("%s holds no certificate authority: name the one that 'steadfs init' made with --authority", dir)
	} else if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(text, text)
	if err != nil {
		return nil, errs.Invalid.Errorf("%s is damaged (%w): restore it from a backup", path, err)
	}
	tokenKeys, err := decode(path, text, pemTokenKey)
	if err != nil {
		return nil, err
	}
	return &Authority{dir, pair.Leaf, pair.PrivateKey.(crypto.Signer), tokenKeys[0]}, nil
}

// Cluster is the cluster that the authority was made for.
func (a *Authority) Cluster() ids.Cluster { return clusterOf(a.cert) }

func clusterOf(ca *x509.Certificate) ids.Cluster {
	return ids.Cluster(strings.Join(ca.Subject.Organization, ""))
}

func newKey() (key crypto.Signer, text []byte, err error) {
	// P-256, as browsers and Java take it and it is as quick as any.
	if key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return key, encode(pemKey, der), err
}

func (a *Authority) sign(template *x509.Certificate, validity time.Duration, key crypto.PublicKey) (*x509.Certificate, error) {
	now := time.Now()
	template.NotBefore, template.NotAfter, template.BasicConstraintsValid = now.Add(-backdating), now.Add(validity), true
	der, err := x509.CreateCertificate(rand.Reader, template, a.cert, key, a.key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// Issue writes a bundle for a new name into dir, which must not hold one.
func (a *Authority) Issue(dir string, id Identity, validity time.Duration) (c Certificate, err error) {
	if err := id.check(); err != nil {
		return c, err
	}
	err = Locked(a.dir, func() error {
		if err := a.requireUnused(id.Name); err != nil {
			return err
		}
		if exists(filepath.Join(dir, IdentityFile)) {
			return errs.Exists.Errorf("%s already holds a bundle: choose another directory", dir)
		}
		c, err = a.write(dir, id, validity)
		return err
	})
	return c, err
}

func (a *Authority) requireUnused(name string) error {
	_, err := a.unrevoked(name)
	if err == nil {
		return errs.Exists.Errorf("%s already has a certificate: renew or revoke it, or choose another name", name)
	} else if errors.Is(err, errs.NotFound) {
		return nil
	}
	return err
}

// Renew writes a bundle with a new key for an issued name into dir, which may
// hold that name's old one. The old certificate stays valid.
func (a *Authority) Renew(dir, name string, validity time.Duration) (c Certificate, err error) {
	err = Locked(a.dir, func() error {
		certs, err := a.unrevoked(name)
		if err != nil {
			return err
		}
		if old, err := readCertificates(filepath.Join(dir, IdentityFile)); err == nil && (old[0].Subject.CommonName != name || old[0].CheckSignatureFrom(a.cert) != nil) {
			return errs.Exists.Errorf("%s holds another bundle, that of %s in cluster %s: choose another directory", dir, old[0].Subject.CommonName, clusterOf(old[0]))
		}
		c, err = a.write(dir, certs[len(certs)-1].Identity, validity)
		return err
	})
	return c, err
}

func (a *Authority) checkValidity(validity time.Duration) error {
	if validity <= 0 || time.Until(a.cert.NotAfter) < validity {
		return errs.Invalid.Errorf("a certificate must expire between now and %s, when the authority does: give another validity", a.cert.NotAfter.Format(time.DateOnly))
	}
	return nil
}

// certify records a certificate before it is handed out, so that every one can be revoked.
func (a *Authority) certify(id Identity, validity time.Duration, key crypto.PublicKey) (*x509.Certificate, error) {
	if err := a.checkValidity(validity); err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:     id.subject(a.cert.Subject.Organization),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
	}
	for _, host := range id.servesAs() {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	cert, err := a.sign(template, validity, key)
	if err != nil {
		return nil, err
	}
	earlier, err := os.ReadFile(a.record(id.Name))
	if err == nil || errors.Is(err, os.ErrNotExist) {
		err = replace(a.record(id.Name), append(earlier, encode(pemCertificate, cert.Raw)...), public)
	}
	return cert, err
}

func (a *Authority) write(dir string, id Identity, validity time.Duration) (Certificate, error) {
	key, keyText, err := newKey()
	if err = cmp.Or(err, a.checkValidity(validity)); err == nil {
		err = a.furnish(dir, id)
	}
	if err != nil {
		return Certificate{}, err
	}
	cert, err := a.certify(id, validity, key.Public())
	if err == nil {
		err = replace(filepath.Join(dir, IdentityFile), append(encode(pemCertificate, cert.Raw), keyText...), private)
	}
	if err != nil {
		return Certificate{}, err
	}
	return describe(cert, nil)
}

// furnish writes all of a bundle but its identity.
func (a *Authority) furnish(dir string, id Identity) error {
	revoked, err := readRevocations(a.dir, a.cert)
	if err != nil {
		return err
	}
	if exists(filepath.Join(dir, authorityFile)) {
		return errs.Invalid.Errorf("%s holds the authority's key, which must not travel with a bundle: choose another directory", dir)
	}
	if err := disk.MakeDir(disk.OS{}, dir); err != nil {
		return err
	}
	if id.Role == Node {
		err = replace(filepath.Join(dir, tokenFile), encode(pemTokenKey, a.tokenKey), private)
	}
	return errors.Join(err,
		replace(filepath.Join(dir, WebTokenFile), a.webToken(id), private),
		replace(filepath.Join(dir, CAFile), encode(pemCertificate, a.cert.Raw), public),
		revoked.save(dir, a.cert))
}

// webToken is the cluster's for nodes and admins, and else the name's own.
func (a *Authority) webToken(id Identity) []byte {
	mac := hmac.New(sha256.New, a.tokenKey)
	mac.Write([]byte(WebTokenFile))
	if !id.Role.Covers(Admin) {
		mac.Write([]byte(id.Name))
	}
	return fmt.Appendf(nil, "%x\n", mac.Sum(nil)[:16])
}

func (a *Authority) record(name string) string { return filepath.Join(a.dir, issuedDir, name) }

func (a *Authority) issued(name string) (all []Certificate, err error) {
	revoked, err := readRevocations(a.dir, a.cert)
	if err != nil {
		return nil, err
	}
	certs, err := readCertificates(a.record(name))
	for _, cert := range certs {
		c, err := describe(cert, revoked)
		if err != nil {
			return nil, err
		}
		all = append(all, c)
	}
	return all, err
}

// unrevoked returns at least one certificate, or errs.NotFound.
func (a *Authority) unrevoked(name string) ([]Certificate, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	all, err := a.issued(name)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	if all = slices.DeleteFunc(all, func(c Certificate) bool { return c.Revoked }); len(all) == 0 {
		return nil, errs.NotFound.Errorf("%s has no certificate, or it is revoked: see 'steadfs cert list'", name)
	}
	return all, nil
}

// List returns every certificate ever issued, by name and then oldest first.
func (a *Authority) List() (all []Certificate, err error) {
	names, err := disk.OS{}.List(filepath.Join(a.dir, issuedDir))
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return checkName(name) != nil }) {
		certs, err := a.issued(name)
		if err != nil {
			return nil, err
		}
		all = append(all, certs...)
	}
	return all, err
}

// Revoke revokes certificates by serial, and returns the list to hand to the
// cluster. The list also keeps what known revokes, in case the authority was
// restored from a backup.
func (a *Authority) Revoke(serials []string, known []byte) (list []byte, err error) {
	err = Locked(a.dir, func() error {
		own, err := readRevocations(a.dir, a.cert)
		if err != nil {
			return err
		}
		theirs, _ := parseRevocations(known, a.cert) // none is the empty list
		now := time.Now()
		next := &x509.RevocationList{Number: big.NewInt(max(own.number(), theirs.number()) + 1), ThisUpdate: now, NextUpdate: a.cert.NotAfter}
		all := slices.Concat(serials, own.list(), theirs.list())
		slices.Sort(all)
		if all = slices.Compact(all); len(all) > maxRevoked {
			return errs.TooBig.Errorf("an authority revokes at most %d certificates: make a new one", maxRevoked)
		}
		if len(all) == len(own.list()) && (theirs.number() < own.number() || bytes.Equal(own.bytes(), theirs.bytes())) {
			list = own.bytes()
			return nil
		}
		for _, serial := range all {
			number, ok := new(big.Int).SetString(serial, 16)
			if !ok {
				return errs.Invalid.Errorf("%q is not a serial number", serial)
			}
			next.RevokedCertificateEntries = append(next.RevokedCertificateEntries, x509.RevocationListEntry{SerialNumber: number, RevocationTime: now})
		}
		if list, err = x509.CreateRevocationList(rand.Reader, next, a.cert, a.key); err != nil {
			return err
		}
		return replace(filepath.Join(a.dir, revokedFile), encode(pemRevocations, list), public)
	})
	return list, err
}

// Provide gives a cluster on one machine a node's bundle in dir, from an
// authority in authorityDir. It makes whichever is missing, and renews the
// bundle when due. A bundle that came from elsewhere is left as it is.
func Provide(authorityDir, dir string, cluster ids.Cluster) error {
	id := Identity{Name: "local", Role: Node, Hosts: []string{"localhost", "127.0.0.1", "::1"}}
	held, err := readCertificates(filepath.Join(dir, IdentityFile))
	if err == nil && (time.Until(held[0].NotAfter) >= RenewWithin || held[0].Subject.CommonName != id.Name) {
		return nil
	}
	a, err := OpenAuthority(authorityDir)
	if errors.Is(err, errs.NotFound) {
		if exists(filepath.Join(dir, CAFile)) {
			return nil
		}
		a, err = NewAuthority(authorityDir, cluster)
	}
	if err != nil {
		return err
	}
	if _, err = a.Renew(dir, id.Name, Validity); errors.Is(err, errs.NotFound) {
		_, err = a.Issue(dir, id, Validity)
	}
	return err
}
