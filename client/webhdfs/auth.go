package webhdfs

import (
	"cmp"
	"fmt"
	"net"
	"net/url"

	"github.com/steadfs/steadfs/client/internal/tree"
	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
)

// authenticate finds out whom the request is from: by its token, else by its
// certificate, else, if the operator allows that, by its word.
func (c *call) authenticate() error {
	voucher, name, err := c.identify()
	if err != nil {
		return err
	}
	if voucher.Role == credentials.User && name != voucher.Name {
		return untrusted.errorf("the certificate of %q cannot act for %q: only a host's can", voucher.Name, name)
	}
	user, err := account(name)
	if err != nil {
		return untrusted.errorf("%v", err)
	}
	if user = user.Under(voucher.Identity); c.Bundle != nil {
		user = user.Under(c.Bundle.Certificate().Identity)
	}
	c.user, c.readOnly, c.tree = name, voucher.Role == credentials.ReadOnly, tree.Tree{Client: c.client, User: user}
	c.ctx, c.lesserHost = vfs.WithUser(c.ctx, user.UID), isLesserHost(voucher)
	return nil
}

// unlimited refuses a caller whose limits the gateway's own certificate would lift.
func unlimited(c credentials.Certificate, err error) (credentials.Certificate, error) {
	if err == nil && (c.Volumes.Limited() || c.AllSquash != nil) {
		err = fmt.Errorf("the certificate of %q is limited to volumes or to one user, and WebHDFS takes none such: use a mount, or other credentials", c.Name)
	}
	return c, err
}

func isLesserHost(c credentials.Certificate) bool {
	return c.Role == credentials.ReadOnly || c.Role == credentials.Client
}

// identify returns a user's name, and the certificate that vouches for it, if any.
func (c *call) identify() (voucher credentials.Certificate, name string, err error) {
	token, proxied, claimed := c.query.Get("delegation"), c.query.Get("doas"), c.query.Get("user.name")
	if c.aboutToken() {
		if token, proxied = c.query.Get("token"), ""; token == "" {
			return voucher, "", badParameter("token", "it is required")
		}
	}
	switch {
	case token != "":
		if c.token, err = verifyToken(c.Bundle, token); err != nil {
			return voucher, "", invalidToken(err)
		}
		if proxied != "" && proxied != c.token.user {
			err = untrusted.errorf("a token for %q cannot act for %q", c.token.user, proxied)
		}
		return c.token.voucher, c.token.user, err
	case c.certified():
		if voucher, err = unlimited(c.Bundle.Peer(c.r.TLS)); err != nil {
			return voucher, "", untrusted.errorf("%v", err)
		}
		if voucher.Role == credentials.User {
			claimed = voucher.Name // Hadoop's client sends its login name regardless
		}
	case !c.TrustUserName:
		return voucher, "", unauthorized.errorf("Authentication required: show a client certificate, or send delegation=TOKEN from 'steadfs webhdfs token'. This gateway does not believe user.name.")
	}
	if c.fromWebPage() {
		return voucher, "", untrusted.errorf("a web page, or a caller that does not name a plain gateway as localhost or by its address, needs a token")
	}
	return voucher, cmp.Or(proxied, claimed, anonymous), nil
}

func (c *call) certified() bool { return c.r.TLS != nil && len(c.r.TLS.PeerCertificates) > 0 }

// fromWebPage spots a page that uses its visitor's certificate or place on the
// network, directly or by pointing a name of its own at loopback.
func (c *call) fromWebPage() bool {
	site := c.r.Header.Get("Sec-Fetch-Site")
	if c.r.Header.Get("Origin") != "" || site != "" && site != "none" {
		return true
	}
	host := (&url.URL{Host: c.r.Host}).Hostname()
	return !c.TLS && host != "localhost" && net.ParseIP(host) == nil
}
