package webhdfs

import (
	"crypto"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/steadfs/steadfs/internal/cluster/credentials"
)

// A token has the outward form of Hadoop's, so that Hadoop's client can carry it:
// four fields, each after its length, in URL-safe base64.
//
//	identifier  version u8 | expiry in Unix seconds u64 | user's name and issuer's certificate, as fields
//	password    the issuer's signature of signedFor and the identifier
//	kind        only for Hadoop's client, to choose among its tokens
//	service     likewise
//
// So gateways share no secret, a token can do no more than its issuer, and
// revoking the issuer ends it.
const (
	tokenVersion = 1
	tokenHead    = 9
	signedFor    = "SteadFS WebHDFS token\x00"
	maxField     = 1<<16 - 1
)

// Token says what to issue.
type Token struct {
	User    string
	Expires time.Time
	// Scheme is webhdfs or swebhdfs, and Service the gateway's IP:PORT.
	Scheme, Service string
}

// Issue signs the token with a bundle.
func (t Token) Issue(bundle *credentials.Bundle) (string, error) {
	pair, err := bundle.KeyPair()
	if err != nil {
		return "", err
	}
	switch issuer := bundle.Certificate(); {
	case t.User == "" || len(t.User) > 1024 || len(t.Service) > 1024:
		return "", errors.New("a token needs a user, and its names hold at most 1,024 bytes")
	case issuer.Role == credentials.User && t.User != issuer.Name:
		return "", fmt.Errorf("the bundle of the user %q cannot speak for %q: use a host's", issuer.Name, t.User)
	case t.Expires.After(issuer.Expires):
		return "", fmt.Errorf("a token cannot outlast this bundle, which expires on %s: ask for less, or run 'steadfs cert renew'", issuer.Expires.Format(time.DateOnly))
	}
	identifier := binary.BigEndian.AppendUint64([]byte{tokenVersion}, uint64(t.Expires.Unix()))
	identifier = appendFields(identifier, []byte(t.User), pair.Leaf.Raw)
	if len(identifier) > maxField {
		return "", errors.New("this bundle's certificate is too large for a token: use one with fewer hosts")
	}
	digest := sha256.Sum256(append([]byte(signedFor), identifier...))
	signature, err := pair.PrivateKey.(crypto.Signer).Sign(rand.Reader, digest[:], crypto.SHA256)
	kind := strings.ToUpper(t.Scheme) + " delegation"
	return base64.RawURLEncoding.EncodeToString(appendFields(nil, identifier, signature, []byte(kind), []byte(t.Service))), err
}

// verifyToken never repeats the token in its error.
func verifyToken(bundle *credentials.Bundle, text string) (issuer credentials.Certificate, user string, err error) {
	if bundle == nil {
		return issuer, "", errors.New("this cluster has no credentials, so it takes no tokens")
	}
	forged := errors.New("the token is damaged, or is not from 'steadfs webhdfs token'")
	token, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(text, "=\r\n"))
	identifier, rest := cutField(token)
	signature, _ := cutField(rest)
	if err != nil || len(identifier) < tokenHead {
		return issuer, "", forged
	}
	if identifier[0] > tokenVersion {
		return issuer, "", fmt.Errorf("the token has version %d and this gateway reads %d: upgrade it", identifier[0], tokenVersion)
	}
	name, rest := cutField(identifier[tokenHead:])
	der, _ := cutField(rest)
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		return issuer, "", forged
	}
	if issuer, err = bundle.Verify(cert); err != nil {
		return issuer, "", err
	}
	if cert.CheckSignature(x509.ECDSAWithSHA256, append([]byte(signedFor), identifier...), signature) != nil {
		return issuer, "", forged
	}
	if expires := time.Unix(int64(binary.BigEndian.Uint64(identifier[1:])), 0); time.Now().After(expires) {
		return issuer, "", fmt.Errorf("the token expired at %s: get another from 'steadfs webhdfs token'", expires.UTC().Format(time.RFC3339))
	}
	return issuer, string(name), nil
}

// Hadoop writes a length below 128 as itself, and a longer one after a mark
// that says how many bytes it takes.
const oneByteMark, twoByteMark = 0x8f, 0x8e

func appendFields(to []byte, fields ...[]byte) []byte {
	for _, field := range fields {
		switch n := len(field); {
		case n > 0xff:
			to = append(to, twoByteMark, byte(n>>8))
		case n > 0x7f:
			to = append(to, oneByteMark)
		}
		to = append(append(to, byte(len(field))), field...)
	}
	return to
}

// cutField returns nothing unless from starts with a whole field.
func cutField(from []byte) (field, rest []byte) {
	var n int
	switch {
	case len(from) > 0 && from[0] <= 0x7f:
		n, rest = int(from[0]), from[1:]
	case len(from) > 1 && from[0] == oneByteMark:
		n, rest = int(from[1]), from[2:]
	case len(from) > 2 && from[0] == twoByteMark:
		n, rest = int(binary.BigEndian.Uint16(from[1:])), from[3:]
	}
	if n > len(rest) {
		return nil, nil
	}
	return rest[:n], rest[n:]
}
