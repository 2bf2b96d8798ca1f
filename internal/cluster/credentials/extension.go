package credentials

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
)

// A certificate renews itself by extension: the authority certifies the same key again.
// Nothing secret travels, and asking twice gives the same certificate.

func lifeOf(cert *x509.Certificate) time.Duration {
	return cert.NotAfter.Sub(cert.NotBefore) - backdating
}

// extendAt leaves a third of a certificate's life in which to reach the authority.
func extendAt(cert *x509.Certificate) time.Time { return cert.NotAfter.Add(-lifeOf(cert) / 3) }

func (a *Authority) joinedPath(name string) string { return filepath.Join(a.dir, issuedDir, "."+name) }

// Extend returns the newest certificate for a holder's key, and issues one if that is due.
func (a *Authority) Extend(holder Certificate) (der []byte, err error) {
	err = Locked(a.dir, func() error {
		unrevoked, err := a.unrevoked(holder.Name)
		if err != nil {
			return err
		}
		certs, err := readCertificates(a.record(holder.Name))
		if err != nil {
			return err
		}
		bySerial := func(serial string) int {
			return slices.IndexFunc(certs, func(c *x509.Certificate) bool { return c.SerialNumber.Text(16) == serial })
		}
		own, newest := bySerial(holder.Serial), certs[bySerial(unrevoked[len(unrevoked)-1].Serial)]
		joined, _ := os.ReadFile(a.joinedPath(holder.Name)) // absent unless it came by a token
		switch key := newest.RawSubjectPublicKeyInfo; {
		case own < 0 || !bytes.Equal(certs[own].RawSubjectPublicKeyInfo, key):
			return errs.Denied.Errorf("%s has been given another key: copy that bundle here", holder.Name)
		case time.Now().After(newest.NotAfter):
			return errs.Denied.Errorf("the certificate of %s has expired: run 'steadfs cert renew'", holder.Name)
		case time.Now().Before(extendAt(newest)):
		case lifeOf(newest) < year && !bytes.Equal(joined, key):
			return errs.Denied.Errorf("%s was issued for under a year, and so is meant to end: run 'steadfs cert renew' if it should not", holder.Name)
		default:
			if newest, err = a.certify(unrevoked[len(unrevoked)-1].Identity, lifeOf(newest), newest.PublicKey); err != nil {
				return err
			}
		}
		der = newest.Raw
		return nil
	})
	return der, err
}

// Extension says from when the bundle's certificate should be extended, and when it expires.
func (b *Bundle) Extension() (from, until time.Time, err error) {
	c, err := b.fresh()
	if err != nil {
		return from, until, err
	}
	return extendAt(c.pair.Leaf), c.pair.Leaf.NotAfter, nil
}

// Extend saves a certificate for the bundle's key, if that lasts longer than the one it has.
func (b *Bundle) Extend(der []byte) error {
	return Locked(b.dir, func() error {
		c, err := read(b.dir)
		if err != nil {
			return err
		}
		key, err := x509.MarshalPKCS8PrivateKey(c.pair.PrivateKey)
		if err != nil {
			return err
		}
		text := append(encode(pemCertificate, der), encode(pemKey, key)...)
		pair, err := tls.X509KeyPair(text, text)
		if err == nil {
			_, err = c.verify(pair.Leaf)
		}
		if err != nil || !pair.Leaf.NotAfter.After(c.pair.Leaf.NotAfter) {
			return err
		}
		return replace(filepath.Join(b.dir, IdentityFile), text, private)
	})
}
