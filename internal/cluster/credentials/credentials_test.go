package credentials_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type office struct {
	*testing.T
	*credentials.Authority
	dir string
}

func newOffice(t *testing.T) office {
	o := office{T: t, dir: t.TempDir()}
	var err error
	o.Authority, err = credentials.NewAuthority(o.path("authority"), "test")
	o.want(err, nil)
	return o
}

func (o office) path(names ...string) string { return filepath.Join(o.dir, filepath.Join(names...)) }

func (o office) want(err, want error) {
	o.Helper()
	if !errors.Is(err, want) {
		o.Fatalf("got error %v, want %v", err, want)
	}
}

func (o office) issue(id credentials.Identity) *credentials.Bundle {
	o.Helper()
	_, err := o.Issue(o.path(id.Name), id, credentials.Validity)
	o.want(err, nil)
	b, err := credentials.Load(o.path(id.Name))
	o.want(err, nil)
	return b
}

func (o office) revoke(known []byte, bundles ...*credentials.Bundle) []byte {
	var serials []string
	for _, b := range bundles {
		serials = append(serials, b.Certificate().Serial)
	}
	list, err := o.Revoke(serials, known)
	o.want(err, nil)
	return list
}

// restart loads a copy of a bundle, as a new process would.
func (o office) restart(name string) *credentials.Bundle {
	dir := filepath.Join(o.TempDir(), "link")
	o.want(os.Symlink(o.path(name), dir), nil)
	b, err := credentials.Load(dir)
	o.want(err, nil)
	return b
}

func client(name string) credentials.Identity {
	return credentials.Identity{Name: name, Role: credentials.Client}
}

func TestRenewalKeepsTheIdentityAndNeedsNoRestart(t *testing.T) {
	o := newOffice(t)
	id := credentials.Identity{
		Name: "laptop", Role: credentials.ReadOnly, RootSquash: true, Hosts: []string{"laptop.example", "10.0.0.1"},
		AllSquash: &credentials.Account{UID: 7, GID: 8}, Volumes: credentials.Volumes{0, 9, 10, 1 << 40},
	}
	b := o.issue(id)
	old, token := b.Certificate(), b.WebToken()
	renewed, err := o.Renew(o.path("laptop"), "laptop", time.Hour)
	o.want(err, nil)
	all, err := o.List()
	o.want(err, nil)
	if diff := cmp.Diff([]any{id, renewed, []credentials.Certificate{old, renewed}, token}, []any{renewed.Identity, b.Certificate(), all, b.WebToken()}); diff != "" {
		t.Error(diff)
	}
	if old.Serial == renewed.Serial || old.Due() || !renewed.Due() {
		t.Errorf("%+v was renewed as %+v", old, renewed)
	}
	// Half a copy changes nothing.
	o.want(os.WriteFile(o.path("laptop", credentials.IdentityFile), []byte("-----BEGIN"), 0o600), nil)
	o.want(b.Check("test"), nil)
}

func TestTheAuthorityRefusesMistakes(t *testing.T) {
	o := newOffice(t)
	o.issue(client("taken"))
	o.issue(client("other"))
	issue := func(dir string, id credentials.Identity, validity time.Duration) error {
		_, err := o.Issue(o.path(dir), id, validity)
		return err
	}
	o.want(issue("new", client("taken"), time.Hour), errs.Exists)
	o.want(issue("taken", client("new"), time.Hour), errs.Exists)
	o.want(issue("authority", client("new"), time.Hour), errs.Invalid)
	o.want(issue("new", client("new"), 0), errs.Invalid)
	for _, id := range []credentials.Identity{
		client("../escape"), client(""), {Name: "new", Role: "king"},
		{Name: "new", Role: credentials.Admin, RootSquash: true}, {Name: "new", Role: credentials.Node, Hosts: []string{"a b"}},
	} {
		o.want(issue("new", id, time.Hour), errs.Invalid)
	}
	_, err := o.Renew(o.path("other"), "taken", time.Hour)
	o.want(err, errs.Exists)
	_, err = o.Renew(o.path("new"), "new", time.Hour)
	o.want(err, errs.NotFound)
	_, err = credentials.NewAuthority(o.path("authority"), "test")
	o.want(err, errs.Exists)
	_, err = os.Stat(o.path("new"))
	o.want(err, fs.ErrNotExist)
}

func TestKeysArePrivateAndOnlyNodesSignTokens(t *testing.T) {
	o := newOffice(t)
	node, plain := o.issue(credentials.Identity{Name: "node", Role: credentials.Node}), o.issue(client("client"))
	if node.TokenKey() == nil || plain.TokenKey() != nil || node.WebToken() == plain.WebToken() {
		t.Error("a client shares a node's secrets")
	}
	for _, path := range []string{"authority", "authority/authority.pem", "node", "node/identity.pem", "node/token.key", "node/web-token"} {
		if info, err := os.Stat(o.path(path)); err != nil || info.Mode()&0o077 != 0 {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}
	_, err := o.Issue(o.path("open"), client("open"), time.Hour)
	o.want(errors.Join(err, os.Chmod(o.path("open", credentials.IdentityFile), 0o644)), nil)
	if _, err := credentials.Load(o.path("open")); err == nil || !strings.Contains(err.Error(), "chmod 600") {
		t.Errorf("a key that others can read gave %v", err)
	}
}

func TestARevocationIsNeverUndone(t *testing.T) {
	o, foreign := newOffice(t), newOffice(t)
	node, a, b := o.issue(credentials.Identity{Name: "node", Role: credentials.Node}), o.issue(client("a")), o.issue(client("b"))
	first := o.revoke(nil, a)
	o.want(node.Learn(first), nil)
	stale, err := os.ReadFile(o.path("node", "revoked.pem"))
	o.want(err, nil)
	// The authority is restored from a backup that predates the first revocation.
	o.want(os.Remove(o.path("authority", "revoked.pem")), nil)
	o.want(node.Learn(o.revoke(node.Revocations(), b)), nil)

	o.want(node.Learn(first), nil)
	o.want(node.Learn(foreign.revoke(nil, foreign.issue(client("a")))), errs.Invalid)
	o.want(os.WriteFile(o.path("node", "revoked.pem"), stale, 0o644), nil)
	o.want(node.Check("test"), nil)
	for _, holder := range []*credentials.Bundle{a, b} {
		pair, err := holder.KeyPair()
		o.want(err, nil)
		_, err = o.restart("node").Verify(pair.Leaf)
		o.want(err, errs.Untrusted)
	}
	_, err = o.Renew(o.path("a"), "a", time.Hour)
	o.want(err, errs.NotFound)
}

func TestProvideMakesAndRenewsALocalBundle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := office{T: t, dir: t.TempDir()}
		provide := func() credentials.Certificate {
			o.want(credentials.Provide(o.path("authority"), o.path("local"), "test"), nil)
			o.want(o.restart("local").Check("test"), nil)
			return o.restart("local").Certificate()
		}
		if first, again := provide(), provide(); first.Serial != again.Serial {
			t.Error("a sound bundle was replaced")
		}
		o.want(o.restart("local").Check("other"), errs.WrongCluster)
		time.Sleep(credentials.Validity + time.Hour)
		o.want(o.restart("local").Check("test"), errs.Untrusted)
		provide()
	})
}

func TestATokenIsForOneHolderBlockAndAccess(t *testing.T) {
	o, key := office{T: t}, credentials.TokenKey("key")
	soon := time.Now().Add(time.Hour)
	read := key.Sign("a", 7, credentials.Read, soon)
	o.want(key.Check(read, "a", 7, credentials.Read), nil)
	o.want(key.Check(key.Sign("a", 7, credentials.Write, soon), "a", 7, credentials.Read), nil)
	o.want(key.Check(read, "a", 7, credentials.Write), errs.Denied)
	o.want(key.Check(read, "a", 8, credentials.Read), errs.Denied)
	o.want(key.Check(read, "b", 7, credentials.Read), errs.Denied)
	o.want(key.Check(nil, "a", 7, credentials.Read), errs.Denied)
	o.want(credentials.TokenKey("other").Check(read, "a", 7, credentials.Read), errs.Denied)
	o.want(key.Check(key.Sign("a", 7, credentials.Read, time.Now().Add(-time.Second)), "a", 7, credentials.Read), errs.Lapsed)
	for i := range read {
		read[i] ^= 2
		if key.Check(read, "a", 7, credentials.Read) == nil {
			t.Errorf("a token passes with byte %d altered", i)
		}
		read[i] ^= 2
	}
}

func TestAHostsCertificateNamesIt(t *testing.T) {
	o := newOffice(t)
	for _, c := range []struct {
		id   credentials.Identity
		want []string
	}{
		{credentials.Identity{Name: "host4", Role: credentials.Node}, []string{"host4"}},
		{credentials.Identity{Name: "10.0.0.5", Role: credentials.Client}, []string{"10.0.0.5"}},
		{credentials.Identity{Name: "six", Role: credentials.Node, Hosts: []string{"host6"}}, []string{"host6"}},
		{credentials.Identity{Name: "alice", Role: credentials.User}, nil},
	} {
		if diff := cmp.Diff(c.want, o.issue(c.id).Certificate().Hosts); diff != "" {
			t.Errorf("%s: %s", c.id.Name, diff)
		}
	}
}

func TestOnlyNodesHaveTheZooKeeperSecret(t *testing.T) {
	ours, theirs := newOffice(t), newOffice(t)
	secret := func(o office, name string, role credentials.Role) string {
		return o.issue(credentials.Identity{Name: name, Role: role}).ZooKeeperSecret()
	}
	first := secret(ours, "a", credentials.Node)
	if first == "" || secret(ours, "b", credentials.Node) != first || secret(theirs, "a", credentials.Node) == first {
		t.Errorf("%q is not the secret of this cluster's nodes alone", first)
	}
	if got := secret(ours, "c", credentials.Client) + secret(ours, "d", credentials.Admin); got != "" {
		t.Errorf("a client or an admin has %q", got)
	}
}

func TestABundleSavedOnWindowsMeansTheSame(t *testing.T) {
	o := newOffice(t)
	want := o.issue(credentials.Identity{Name: "a", Role: credentials.Node})
	names, err := os.ReadDir(o.path("a"))
	o.want(errors.Join(err, os.Mkdir(o.path("copy"), 0o700)), nil)
	for _, n := range names {
		text, err := os.ReadFile(o.path("a", n.Name()))
		o.want(errors.Join(err, os.WriteFile(o.path("copy", n.Name()), []byte("\ufeff"+strings.ReplaceAll(string(text), "\n", "\r\n")), 0o600)), nil)
	}
	got, err := credentials.Load(o.path("copy"))
	o.want(err, nil)
	if diff := cmp.Diff([]any{want.Certificate(), want.WebToken(), want.TokenKey()}, []any{got.Certificate(), got.WebToken(), got.TokenKey()}); diff != "" {
		t.Error(diff)
	}
}

func TestOnlyAClientIsLimitedAndToNoRoot(t *testing.T) {
	o := newOffice(t)
	for _, id := range []credentials.Identity{
		{Role: credentials.Admin, Volumes: credentials.Volumes{5}},
		{Role: credentials.Node, AllSquash: &credentials.Account{UID: 7}},
		{Role: credentials.Client, AllSquash: &credentials.Account{GID: 7}},
		{Role: credentials.Client, Volumes: make(credentials.Volumes, credentials.MaxVolumes+1)},
	} {
		id.Name = "limited"
		_, err := o.Issue(o.path(id.Name), id, time.Hour)
		o.want(err, errs.Invalid)
	}
	for _, text := range []string{"", "7", "7:", "a:b", "-1:0", "7:8:9", "4294967296:0"} {
		_, err := credentials.ParseAccount(text)
		o.want(err, errs.Invalid)
	}
}
