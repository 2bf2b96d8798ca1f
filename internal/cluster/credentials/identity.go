// Package credentials is a cluster's certificate authority and the bundles that
// it issues.
//
// The authority stays with the operator, or on one NameNode's host. A bundle is a private directory that
// lets its holder prove a name and a role:
//
//	ca.pem        the authority's certificate
//	identity.pem  the holder's certificate and key, together so that one rename renews them
//	revoked.pem   the newest revocation list that the holder has seen, if any
//	web-token     what callers of the holder's web addresses must show
//	roster        the cluster's members, as the holder last heard them
//	token.key     the key of block tokens and of the znodes, in nodes' bundles only
//
// A revocation list is signed and numbered, so anyone may pass it on, and a
// holder never goes back to an older one.
package credentials

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"regexp"
	"slices"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
)

// Role is what a certificate's holder may do. Its text is part of the certificate.
type Role string

// The roles, each of which may do all that those before it may.
const (
	// User may call nothing in the cluster. Its name is a user's, for a gateway to act as.
	User     Role = "user"
	ReadOnly Role = "read-only"
	Client   Role = "client"
	Admin    Role = "admin"
	Node     Role = "node"
)

var roles = []Role{User, ReadOnly, Client, Admin, Node}

// Covers reports whether r may do what need may.
func (r Role) Covers(need Role) bool {
	least := slices.Index(roles, need)
	return least >= 0 && slices.Index(roles, r) >= least
}

// Identity is what a certificate says of its holder. Renewal keeps all of it.
type Identity struct {
	// Name is unique among an authority's unrevoked certificates.
	Name string `json:"name"`
	Role Role   `json:"role"`
	// RootSquash keeps a client from acting as root.
	RootSquash bool `json:"root_squash,omitempty"`
	// AllSquash, unless nil, is whom a client acts as, whichever user it names.
	AllSquash *Account `json:"all_squash,omitempty"`
	// Volumes, unless there are none, are all that a client may reach.
	Volumes Volumes `json:"volumes,omitempty"`
	// Hosts are the names and addresses under which the holder may serve HTTPS.
	// A node or a client that is given none gets its Name.
	Hosts []string `json:"hosts,omitempty"`
}

// Certificate describes one certificate.
type Certificate struct {
	Identity
	Serial  string    `json:"serial"`
	Expires time.Time `json:"expires"`
	Revoked bool      `json:"revoked"`
}

// RenewWithin is how long before a certificate expires that operators are warned.
const RenewWithin = 30 * 24 * time.Hour

// Due reports whether it is time to renew.
func (c Certificate) Due() bool { return time.Until(c.Expires) < RenewWithin }

const rootSquashUnit = "root-squash"

var (
	// Names appear in file names.
	namePattern = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._:@-]{0,252}$`)
	hostPattern = regexp.MustCompile(`^[A-Za-z0-9_:][A-Za-z0-9._:-]{0,252}$`)
)

func checkName(name string) error {
	if !namePattern.MatchString(name) {
		return errs.Invalid.Errorf("%q cannot name a certificate: use letters, digits, dots, dashes and underscores", name)
	}
	return nil
}

func (id Identity) check() error {
	if !slices.Contains(roles, id.Role) {
		return errs.Invalid.Errorf("there is no role %q: use node, admin, client, read-only or user", id.Role)
	}
	if id.RootSquash && id.Role != Client && id.Role != ReadOnly {
		return errs.Invalid.Errorf("root squash does not apply to the role %s: use client or read-only", id.Role)
	}
	if err := id.checkLimits(); err != nil {
		return err
	}
	for _, host := range id.Hosts {
		if !hostPattern.MatchString(host) {
			return errs.Invalid.Errorf("%q is not a host: give a name or an IP address, with no port", host)
		}
	}
	return checkName(id.Name)
}

func (id Identity) servesAs() []string {
	if len(id.Hosts) == 0 && (id.Role == Node || id.Role == Client) && hostPattern.MatchString(id.Name) {
		return []string{id.Name}
	}
	return id.Hosts
}

func (id Identity) subject(organization []string) pkix.Name {
	units := []string{string(id.Role)}
	if id.RootSquash {
		units = append(units, rootSquashUnit)
	}
	return pkix.Name{CommonName: id.Name, Organization: organization, OrganizationalUnit: append(units, id.limitUnits()...)}
}

// describe refuses a unit that it does not know, which may be a restriction.
func describe(cert *x509.Certificate, revoked *revocations) (Certificate, error) {
	c := Certificate{Serial: cert.SerialNumber.Text(16), Expires: cert.NotAfter}
	c.Name, c.Hosts, c.Revoked = cert.Subject.CommonName, slices.Clone(cert.DNSNames), revoked.has(c.Serial)
	for _, ip := range cert.IPAddresses {
		c.Hosts = append(c.Hosts, ip.String())
	}
	for _, unit := range cert.Subject.OrganizationalUnit {
		switch {
		case unit == rootSquashUnit:
			c.RootSquash = true
		case c.Role == "" && slices.Contains(roles, Role(unit)):
			c.Role = Role(unit)
		case c.takeLimit(unit):
		default:
			return c, errs.TooNew.Errorf("the certificate of %q says %q, which this steadfs does not know: upgrade it", c.Name, unit)
		}
	}
	slices.Sort(c.Volumes)
	return c, c.check()
}
