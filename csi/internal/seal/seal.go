// Package seal carries a volume's credential through places that others can read: Kubernetes'
// objects, and the cluster's own files. It is HPKE, with X25519 and AES-GCM.
package seal

import (
	"crypto/ecdh"
	"crypto/hpke"
	"encoding/base64"
	"encoding/json"
	"errors"
	"strings"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
)

// format begins all sealed text.
const format = "v1."

var text = base64.RawURLEncoding

func kem() hpke.KEM { return hpke.DHKEM(ecdh.X25519()) }

// Pass is what a node needs to mount one volume.
type Pass struct {
	Volume   ids.Volume `json:"volume"`
	Path     string     `json:"path"`
	ReadOnly bool       `json:"read_only,omitempty"`
	// Bundle has its files by name. An insecure cluster has none.
	Bundle map[string]string `json:"bundle,omitempty"`
}

// Key opens what was sealed to its Address.
type Key struct{ private hpke.PrivateKey }

// KeyFrom always gives the same key for the same secret, which has at least 32 bytes.
func KeyFrom(secret []byte) (Key, error) {
	private, err := kem().DeriveKeyPair(secret)
	return Key{private}, err
}

// Address is a key's public half.
type Address struct{ public hpke.PublicKey }

// Address may be shown to anyone.
func (k Key) Address() Address { return Address{k.private.PublicKey()} }

func (a Address) String() string { return text.EncodeToString(a.public.Bytes()) }

// ParseAddress undoes String.
func ParseAddress(s string) (Address, error) {
	raw, err := text.DecodeString(s)
	if err != nil {
		return Address{}, err
	}
	public, err := kem().NewPublicKey(raw)
	return Address{public}, err
}

// Seal gives text that opens only with the same label.
func (a Address) Seal(label string, p Pass) (string, error) {
	plain, err := json.Marshal(p)
	if err != nil {
		return "", err
	}
	sealed, err := hpke.Seal(a.public, hpke.HKDFSHA256(), hpke.AES256GCM(), []byte(format+label), plain)
	return format + text.EncodeToString(sealed), err
}

// ErrForeign is for text that was sealed to another key or label, or is damaged.
var ErrForeign = errors.New("it was not sealed for this key")

// Open undoes Seal.
func (k Key) Open(label, sealed string) (p Pass, err error) {
	body, known := strings.CutPrefix(sealed, format)
	if !known {
		return p, errs.TooNew.Errorf("a credential was sealed by a newer driver: upgrade this one")
	}
	raw, err := text.DecodeString(body)
	if err == nil {
		raw, err = hpke.Open(k.private, hpke.HKDFSHA256(), hpke.AES256GCM(), []byte(format+label), raw)
	}
	if err != nil || json.Unmarshal(raw, &p) != nil {
		return Pass{}, ErrForeign
	}
	return p, nil
}
