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
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// A token has the outward form of Hadoop's, so that Hadoop's client can carry it:
// four fields, each after its length, in URL-safe base64.
//
//	identifier  version u8 | expiry in Unix seconds u64 | as fields: user's name, issuer's certificate,
//	            random bytes, and in version 2 the certificate of the caller that a gateway made it for
//	password    the issuer's signature of signedFor and the identifier
//	kind        only for Hadoop's client, to choose among its tokens
//	service     likewise
//
// So gateways share no secret, a token can do no more than either certificate, and
// revoking either ends it.
const (
	tokenVersion = 2
	// plainVersion is for a token that has no second certificate.
	plainVersion = 1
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

	voucher *x509.Certificate
}

// verified is what a sound token says.
type verified struct {
	user string
	// voucher has the limits of both certificates.
	voucher credentials.Certificate
	digest  *wire.TokenDigest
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
	identifier := binary.BigEndian.AppendUint64([]byte{plainVersion}, uint64(t.Expires.Unix()))
	// The random bytes keep cancelling one token from ending its twin.
	identifier = appendFields(identifier, []byte(t.User), pair.Leaf.Raw, []byte(rand.Text()))
	if t.voucher != nil {
		identifier[0] = tokenVersion
		identifier = appendFields(identifier, t.voucher.Raw)
	}
	if len(identifier) > maxField {
		return "", errors.New("this bundle's certificate is too large for a token: use one with fewer hosts")
	}
	digest := sha256.Sum256(append([]byte(signedFor), identifier...))
	signature, err := pair.PrivateKey.(crypto.Signer).Sign(rand.Reader, digest[:], crypto.SHA256)
	kind := strings.ToUpper(t.Scheme) + " delegation"
	return base64.RawURLEncoding.EncodeToString(appendFields(nil, identifier, signature, []byte(kind), []byte(t.Service))), err
}

var errForged = errors.New("the token is damaged, or is not from 'steadfs webhdfs token' or a gateway")

// verifyToken never repeats the token in its error.
func verifyToken(bundle *credentials.Bundle, text string) (*verified, error) {
	if bundle == nil {
		return nil, errors.New("this cluster has no credentials, so it takes no tokens")
	}
	token, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(text, "=\r\n"))
	identifier, rest := cutField(token)
	signature, _ := cutField(rest)
	if err != nil || len(identifier) < tokenHead {
		return nil, errForged
	}
	if identifier[0] > tokenVersion {
		return nil, fmt.Errorf("the token has version %d and this gateway reads %d: upgrade it", identifier[0], tokenVersion)
	}
	name, rest := cutField(identifier[tokenHead:])
	der, rest := cutField(rest)
	cert, issuer, err := verifyCertificate(bundle, der)
	if err != nil {
		return nil, err
	}
	if cert.CheckSignature(x509.ECDSAWithSHA256, append([]byte(signedFor), identifier...), signature) != nil {
		return nil, errForged
	}
	expires := time.Unix(int64(binary.BigEndian.Uint64(identifier[1:])), 0)
	if expires.After(issuer.Expires) {
		return nil, errForged
	}
	if time.Now().After(expires) {
		return nil, fmt.Errorf("the token expired at %s: get another from 'steadfs webhdfs token'", expires.UTC().Format(time.RFC3339))
	}
	if identifier[0] != plainVersion {
		_, rest = cutField(rest)
		der, _ = cutField(rest)
		_, caller, err := verifyCertificate(bundle, der)
		if err != nil {
			return nil, err
		}
		// The issuer's role still decides whom it may speak for.
		if issuer.RootSquash = issuer.RootSquash || caller.RootSquash; isLesserHost(caller) && issuer.Role.Covers(caller.Role) {
			issuer.Role = caller.Role
		}
	}
	digest := sha256.Sum256(identifier)
	return &verified{string(name), issuer, &wire.TokenDigest{Sha256: digest[:], ExpiresUnix: expires.Unix()}}, nil
}

func verifyCertificate(bundle *credentials.Bundle, der []byte) (*x509.Certificate, credentials.Certificate, error) {
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, credentials.Certificate{}, errForged
	}
	described, err := unlimited(bundle.Verify(cert))
	return cert, described, err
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
