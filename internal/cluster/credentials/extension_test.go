package credentials_test

import (
	"errors"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
)

func TestOnlyTheNewestKeyOfALastingCertificateIsExtended(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const day = 24 * time.Hour
		dir := t.TempDir()
		a, err := credentials.NewAuthority(filepath.Join(dir, "authority"), "c")
		if err != nil {
			t.Fatal(err)
		}
		issued := map[string]credentials.Certificate{}
		for name, validity := range map[string]time.Duration{"lasting": 400 * day, "guest": 330 * day, "rekeyed": 400 * day, "revoked": 400 * day} {
			if issued[name], err = a.Issue(filepath.Join(dir, name), credentials.Identity{Name: name, Role: credentials.Client, Volumes: credentials.Volumes{5}}, validity); err != nil {
				t.Fatal(err)
			}
		}
		_, renewing := a.Renew(filepath.Join(dir, "elsewhere"), "rekeyed", 400*day)
		_, revoking := a.Revoke([]string{issued["revoked"].Serial}, nil)
		if err := errors.Join(renewing, revoking); err != nil {
			t.Fatal(err)
		}
		bundle := credentials.At(filepath.Join(dir, "lasting"))
		extend := func() credentials.Certificate {
			der, err := a.Extend(issued["lasting"])
			if err = errors.Join(err, bundle.Extend(der)); err != nil {
				t.Fatal(err)
			}
			return bundle.Certificate()
		}
		if early := extend(); early.Serial != issued["lasting"].Serial {
			t.Error("a certificate was extended before it was due")
		}
		time.Sleep(300 * day)
		if due, again := extend(), extend(); time.Until(due.Expires) != 400*day || again.Serial != due.Serial || due.Role != credentials.Client || due.Volumes.Reach(0) || !due.Volumes.Reach(5) {
			t.Errorf("it was extended to %+v, and then to %+v", due, again)
		}
		for name, want := range map[string]error{"guest": errs.Denied, "rekeyed": errs.Denied, "revoked": errs.NotFound} {
			if _, err := a.Extend(issued[name]); !errors.Is(err, want) {
				t.Errorf("extending %s gives %v", name, err)
			}
		}
	})
}
