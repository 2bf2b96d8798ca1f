package webhdfs

import (
	"cmp"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
)

// delegatedFor is as long as HDFS lets a token be renewed. Here it needs no renewal.
const delegatedFor = 7 * 24 * time.Hour

// invalidToken has the words in which Hadoop's client finds the real exception.
func invalidToken(why any) error {
	return untrusted.errorf("Failed to obtain user group information: org.apache.hadoop.security.token.SecretManager$InvalidToken: %v", why)
}

// aboutToken reports whether the request names a token, which is then its proof too:
// a job's resource manager has no other.
func (c *call) aboutToken() bool {
	return c.op == "RENEWDELEGATIONTOKEN" || c.op == "CANCELDELEGATIONTOKEN"
}

// checkCancelled asks the cluster, as any gateway may have been told.
func (c *call) checkCancelled() error {
	if c.token == nil {
		return nil
	}
	cancelled, err := c.client.TokenCancelled(c.ctx, c.token.digest)
	if cancelled {
		return invalidToken("the token has been cancelled")
	}
	return err
}

// getDelegationToken turns a certificate into a token, for a job's tasks to carry.
func (c *call) getDelegationToken() error {
	switch {
	case c.token != nil: // or a token could prolong itself for ever
		return ioException.errorf("Delegation Token can be issued only to a caller that shows a certificate: use the token that you have")
	case !c.certified():
		return c.answer(object{"Token": nil}) // as from HDFS without Kerberos
	}
	voucher := c.r.TLS.PeerCertificates[0]
	t := Token{User: c.user, Scheme: "swebhdfs", Service: cmp.Or(c.query.Get("service"), c.r.Host), voucher: voucher, Expires: time.Now().Add(delegatedFor)}
	for _, limit := range []time.Time{voucher.NotAfter, c.Bundle.Certificate().Expires} {
		if limit.Before(t.Expires) {
			t.Expires = limit
		}
	}
	text, err := t.Issue(c.Bundle)
	if err != nil {
		return errs.Invalid.Errorf("%w", err)
	}
	return c.answer(object{"Token": object{"urlString": text}})
}

func (c *call) renewDelegationToken() error {
	return c.answer(object{"long": time.Unix(c.token.digest.ExpiresUnix, 0).UnixMilli()})
}

func (c *call) cancelDelegationToken() error { return c.client.CancelToken(c.ctx, c.token.digest) }
