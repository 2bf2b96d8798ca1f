package credentials

import (
	"crypto/tls"
	"crypto/x509"
)

// Keepsake is a client's bundle in memory, with its key.
type Keepsake struct {
	CA, Identity, Revoked []byte
	WebToken              string
}

// Keepsake returns the bundle as it is now.
func (b *Bundle) Keepsake() (*Keepsake, error) {
	c, err := b.fresh()
	if err != nil {
		return nil, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(c.pair.PrivateKey)
	identity := append(encode(pemCertificate, c.pair.Leaf.Raw), encode(pemKey, key)...)
	return &Keepsake{CA: c.ca.Raw, Identity: identity, Revoked: c.revoked.bytes(), WebToken: c.webToken}, err
}

// Revive has the bundle use a Keepsake until its files change and can be read.
func (b *Bundle) Revive(k *Keepsake) (err error) {
	c := &contents{stamp: stampOf(b.dir), roots: x509.NewCertPool(), webToken: k.WebToken}
	if c.ca, err = x509.ParseCertificate(k.CA); err != nil {
		return err
	}
	c.roots.AddCert(c.ca)
	if c.pair, err = tls.X509KeyPair(k.Identity, k.Identity); err == nil && k.Revoked != nil {
		c.revoked, err = parseRevocations(k.Revoked, c.ca)
	}
	if err == nil {
		b.changing.Lock()
		defer b.changing.Unlock()
		b.install(c)
	}
	return err
}
