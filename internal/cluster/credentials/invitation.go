package credentials

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
)

const (
	invitationPrefix = "invitation-"
	// invitationVersion 2 may have limits, which a reader of 1 would pass over.
	invitationVersion = 2
	// MaxInvitationLife bounds how long a join token lasts.
	MaxInvitationLife = 24 * time.Hour
)

// Invitation is what a join token is good for, once.
type Invitation struct {
	Version int `json:"version"`
	// Identity has no name if the joining host may choose one.
	Identity
	Expires time.Time `json:"expires"`
	// Validity is how long the certificate lasts between renewals.
	Validity time.Duration `json:"validity"`
}

// JoinToken lets a host recognise a cluster, and be let in. Its text is
// CLUSTER.SECRET.FINGERPRINT, the last being that of the authority's certificate and of
// the key of the server that redeems it. So a revoked server cannot pass for that one.
type JoinToken struct {
	Cluster             ids.Cluster
	Secret, fingerprint string
}

var joinTokenPattern = regexp.MustCompile(`^([A-Za-z0-9][A-Za-z0-9._-]{0,62})\.([a-z2-7]{26})\.([0-9a-f]{32})$`)

func (t JoinToken) String() string {
	return fmt.Sprintf("%s.%s.%s", t.Cluster, t.Secret, t.fingerprint)
}

// ParseJoinToken reads what String wrote.
func ParseJoinToken(text string) (JoinToken, error) {
	parts := joinTokenPattern.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil {
		return JoinToken{}, errs.Invalid.Errorf("that is not a whole token: copy it again, or get one from 'steadfs token create'")
	}
	return JoinToken{ids.Cluster(parts[1]), parts[2], parts[3]}, nil
}

func fingerprint(b []byte) string {
	sum := sha256.Sum256(b)
	return fmt.Sprintf("%x", sum[:16])
}

// invitationPath does not reveal the secret.
func (a *Authority) invitationPath(secret string) string {
	return filepath.Join(a.dir, invitationPrefix+fingerprint([]byte(secret)))
}

func readInvitation(path string) (inv Invitation, err error) {
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &inv)
	}
	if err == nil && inv.Version > invitationVersion {
		err = errs.TooNew.Errorf("%s was written by a newer steadfs: upgrade this one", path)
	}
	return inv, err
}

func pin(ca []byte, server *x509.Certificate) string {
	return fingerprint(slices.Concat(ca, server.RawSubjectPublicKeyInfo))
}

// NoHost stands for the hosts of a client that chooses its own name, which might be a server's.
const NoHost = "joined.invalid"

// Invite makes a token for use at the holder of server, and clears away those that have expired.
func (a *Authority) Invite(server *Bundle, id Identity, validity, lasts time.Duration) (JoinToken, error) {
	pair, err := server.KeyPair()
	if err != nil {
		return JoinToken{}, err
	}
	if server.Certificate().Role != Node {
		return JoinToken{}, errs.Denied.Errorf("a token is made with the NameNode's own bundle: use its host's config file and credentials")
	}
	if id.Name == "" && id.Role != Node {
		id.Hosts = []string{NoHost}
	}
	named := id
	if id.Name == "" {
		named.Name = "any"
	} else if err := a.requireUnused(id.Name); err != nil {
		return JoinToken{}, err
	}
	if lasts <= 0 || lasts > MaxInvitationLife {
		return JoinToken{}, errs.Invalid.Errorf("a token cannot last for %s: give a time of up to %s", lasts, MaxInvitationLife)
	}
	if err := errors.Join(named.check(), a.checkValidity(validity)); err != nil {
		return JoinToken{}, err
	}
	t := JoinToken{a.Cluster(), strings.ToLower(rand.Text()), pin(a.cert.Raw, pair.Leaf)}
	text, err := json.Marshal(Invitation{invitationVersion, id, time.Now().Add(lasts), validity})
	if err != nil {
		return JoinToken{}, err
	}
	return t, Locked(a.dir, func() error {
		names, err := disk.OS{}.List(a.dir)
		for _, name := range names {
			if path := filepath.Join(a.dir, name); strings.HasPrefix(name, invitationPrefix) {
				if old, failure := readInvitation(path); failure == nil && time.Now().After(old.Expires) {
					err = errors.Join(err, os.Remove(path))
				}
			}
		}
		return errors.Join(err, replace(a.invitationPath(t.Secret), text, private))
	})
}

// Grant is a bundle without its key, by the names of its files.
type Grant map[string][]byte

// IsNodes reports whether the bundle is a node's.
func (g Grant) IsNodes() bool { return g[tokenFile] != nil }

// CA is the authority's certificate.
func (a *Authority) CA() []byte { return a.cert.Raw }

// Redeem uses up a token, and certifies a host's own public key. A refusal leaves the token good.
func (a *Authority) Redeem(secret, name string, publicKey []byte) (g Grant, err error) {
	parsed, _ := x509.ParsePKIXPublicKey(publicKey)
	key, ok := parsed.(*ecdsa.PublicKey)
	if !ok {
		return nil, errs.Invalid.Errorf("the joining host's key is not one that steadfs makes")
	}
	err = Locked(a.dir, func() error {
		inv, err := readInvitation(a.invitationPath(secret))
		switch {
		case errors.Is(err, os.ErrNotExist), err == nil && time.Now().After(inv.Expires):
			return errs.Denied.Errorf("the token has been used or has expired: get another from 'steadfs token create' on this server")
		case err != nil:
			return err
		case inv.Name != "" && inv.Name != name:
			return errs.Denied.Errorf("the token is for %s, not %s: use it there, or add --name %[1]s", inv.Name, name)
		}
		inv.Name = name
		if err := cmp.Or(inv.check(), a.requireUnused(name)); err != nil {
			return err
		}
		revoked, err := readRevocations(a.dir, a.cert)
		if err != nil {
			return err
		}
		// The token goes first, so that no crash lets it be used twice.
		if err := errors.Join(os.Remove(a.invitationPath(secret)), disk.OS{}.SyncDir(a.dir), replace(a.joinedPath(name), publicKey, public)); err != nil {
			return err
		}
		cert, err := a.certify(inv.Identity, inv.Validity, key)
		if err != nil {
			return err
		}
		g = Grant{IdentityFile: encode(pemCertificate, cert.Raw), CAFile: encode(pemCertificate, a.cert.Raw), WebTokenFile: a.webToken(inv.Identity)}
		if revoked != nil {
			g[revokedFile] = encode(pemRevocations, revoked.Raw)
		}
		if inv.Role == Node {
			g[tokenFile] = encode(pemTokenKey, a.tokenKey)
		}
		return nil
	})
	return g, err
}

// Trusts says why the other end of a connection is not the token's server, given
// the certificate that it says is its authority's.
func (t JoinToken) Trusts(ca []byte, state tls.ConnectionState) error {
	authority, err := x509.ParseCertificate(ca)
	if err != nil || len(state.PeerCertificates) == 0 || pin(ca, state.PeerCertificates[0]) != t.fingerprint {
		return errs.Untrusted.Errorf("the server is not of the cluster that the token is for: check the address and the token")
	}
	_, err = (&contents{ca: authority}).verify(state.PeerCertificates[0])
	return err
}

// Applicant is a joining host's key, which never leaves it.
type Applicant struct {
	PublicKey []byte
	keyText   []byte
}

// NewApplicant makes a key.
func NewApplicant() (*Applicant, error) {
	key, text, err := newKey()
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKIXPublicKey(key.Public())
	return &Applicant{der, text}, err
}

// Install writes the bundle into dir, its identity last.
func (p *Applicant) Install(dir string, g Grant) error {
	err := disk.MakeDir(disk.OS{}, dir)
	for name, mode := range map[string]os.FileMode{CAFile: public, revokedFile: public, WebTokenFile: private, tokenFile: private} {
		if err == nil && g[name] != nil {
			err = replace(filepath.Join(dir, name), g[name], mode)
		}
	}
	if err != nil {
		return err
	}
	return replace(filepath.Join(dir, IdentityFile), append(g[IdentityFile], p.keyText...), private)
}
