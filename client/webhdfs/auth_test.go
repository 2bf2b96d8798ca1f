package webhdfs_test

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os/user"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/steadfs/steadfs/client/webhdfs"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
)

const (
	unproven  = "401 SecurityException"
	untrusted = "403 SecurityException"
	list      = "GET /?op=LISTSTATUS"
)

func token(t *testing.T, issuer *credentials.Bundle, user string, valid time.Duration) string {
	text, err := webhdfs.Token{User: user, Expires: time.Now().Add(valid)}.Issue(issuer)
	must(t, err)
	return "delegation=" + text
}

func host(t *testing.T, role credentials.Role, squash bool) *credentials.Bundle {
	return issue(t, credentials.Identity{Name: fmt.Sprint("host", rand.Uint32()), Role: role, RootSquash: squash})
}

// is checks whom the gateway takes the caller for.
func (c caller) is(owner string) {
	c.Helper()
	name := fmt.Sprint("/", rand.Uint32())
	c.put(name, "")
	if named, err := user.LookupId(owner); err == nil {
		owner = named.Username
	}
	equal(c.T, c.status(name).Owner, owner)
}

func TestPermissionsHoldThroughLinks(t *testing.T) {
	c := start(t)
	c.ok("PUT /private?op=MKDIRS&permission=700")
	c.upload("PUT /private/f?op=CREATE&permission=666", "secret")
	c.put("/public", "public")
	library := c.library()
	for name, target := range map[string]string{"/link": "private/f", "/absolute": c.dir + "/private/f", "/dir": "private", "/host": "/etc/passwd"} {
		must(t, library.Symlink(t.Context(), target, c.dir+name))
	}
	c.holds("/link", "secret")
	c.refuses("GET /host?op=OPEN", notFound)

	other := c.as(bob)
	other.put("/mine", "")
	for _, name := range []string{"/private/f", "/link", "/absolute", "/dir/f"} {
		for _, op := range []string{"OPEN", "OPEN&data=true", "GETFILESTATUS", "GETXATTRS", "GETFILEBLOCKLOCATIONS", "GETCONTENTSUMMARY"} {
			other.refuses("GET "+name+"?op="+op, denied)
		}
	}
	for _, name := range []string{"/public", "/link"} {
		for _, line := range []string{
			"PUT %s?op=CREATE&overwrite=true", "PUT %s?op=CREATE&overwrite=true&data=true", "POST %s?op=APPEND&data=true",
			"POST %s?op=TRUNCATE&newlength=0", "POST %s?op=CONCAT&sources=$/mine", "PUT %s?op=SETPERMISSION&permission=777",
			"PUT %s?op=SETOWNER&owner=7002", "PUT %s?op=SETTIMES&accesstime=1", "PUT %s?op=SETXATTR&xattr.name=user.a",
			"GET %s?op=CHECKACCESS&fsaction=-w-",
		} {
			other.refuses(fmt.Sprintf(line, name), denied)
		}
	}
	for _, line := range []string{
		"GET /dir?op=LISTSTATUS", "GET /dir?op=LISTSTATUS_BATCH", "GET /?op=GETCONTENTSUMMARY", "PUT /dir/d?op=MKDIRS",
		"DELETE /private?op=DELETE&recursive=true", "PUT /dir/f?op=RENAME&destination=$/g", "POST /mine?op=CONCAT&sources=$/dir/f",
	} {
		other.refuses(line, denied)
	}
	c.holds("/private/f", "secret")
	other.holds("/public", "public")
}

func TestTokens(t *testing.T) {
	c := serve(t, webhdfs.Options{})
	c.as(root).refuses(list, unproven)
	good := token(t, nodeBundle(), alice, time.Hour)
	c.with(good + "&user.name=root").is("7001")
	c.with(good+"&doas=root").refuses(list, untrusted)
	c.with(token(t, nodeBundle(), alice, -time.Minute)).refuses(list, untrusted)
	c.with(token(t, nodeBundle(), "no-such-user", time.Hour)).refuses(list, untrusted)
	c.with(token(t, host(t, credentials.Client, true), root, time.Hour)).is("65534")

	reader := c.with(token(t, host(t, credentials.ReadOnly, false), alice, time.Hour))
	reader.ok(list)
	reader.refuses("PUT /d?op=MKDIRS", denied)

	elsewhere := t.TempDir()
	must(t, credentials.Provide(filepath.Join(elsewhere, "authority"), filepath.Join(elsewhere, "bundle"), cluster.Config.Cluster))
	c.with(token(t, credentials.At(filepath.Join(elsewhere, "bundle")), alice, time.Hour)).refuses(list, untrusted)

	raw, err := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(good, "delegation="))
	must(t, err)
	for _, damaged := range []string{strings.Replace(string(raw), alice, bob, 1), string(raw[:len(raw)/2]), string(raw[:3]) + "\x02" + string(raw[4:]), "\x8e"} {
		c.with("delegation="+base64.RawURLEncoding.EncodeToString([]byte(damaged))).refuses(list, untrusted)
	}
}

func TestACertificateWithLimitsIsRefused(t *testing.T) {
	c := serve(t, webhdfs.Options{TLS: true})
	for _, id := range []credentials.Identity{
		{Name: "one-volume", Role: credentials.Client, Volumes: credentials.Volumes{7}},
		{Name: "one-user", Role: credentials.Client, AllSquash: &credentials.Account{UID: 7001, GID: 7001}},
	} {
		limited := issue(t, id)
		c.holding(limited).as(root).refuses(list, untrusted)
		c.with(token(t, limited, root, time.Hour)).refuses(list, untrusted)
	}
}

func TestCertificatesAndTheirRevocation(t *testing.T) {
	c := serve(t, webhdfs.Options{TLS: true})
	c.as(root).refuses(list, unproven)
	person := issue(t, credentials.Identity{Name: "nobody", Role: credentials.User})
	nobody, err := user.Lookup("nobody")
	must(t, err)
	c.holding(person).as(root).is(nobody.Uid)
	c.holding(person).with("doas=root").refuses(list, untrusted)
	c.holding(host(t, credentials.Client, false)).as(bob).is("7002")
	if _, err := (webhdfs.Token{User: "root"}).Issue(person); err == nil {
		t.Error("a user's bundle issues a token for another")
	}

	connected, carrier := c.holding(person), c.with(token(t, person, "nobody", time.Hour))
	connected.ok(list)
	carrier.ok(list)
	authority, err := credentials.OpenAuthority(filepath.Join(cluster.Dir, credentials.AuthorityDir))
	must(t, err)
	revoked, err := authority.Revoke([]string{person.Certificate().Serial}, nil)
	must(t, err)
	must(t, nodeBundle().Learn(revoked))
	connected.refuses(list, untrusted)
	carrier.refuses(list, untrusted)
}

func TestWebPagesCannotUseAVisitorsPlace(t *testing.T) {
	c := start(t)
	for _, edit := range []func(*http.Request){
		func(r *http.Request) { r.Header.Set("Origin", "https://example.com") },
		func(r *http.Request) { r.Header.Set("Sec-Fetch-Site", "cross-site") },
		func(r *http.Request) { r.Host = "example.com" },
	} {
		request := c.request(list)
		edit(request)
		a, err := c.send(request)
		must(t, err)
		equal(t, a.status, http.StatusForbidden)
	}
}
