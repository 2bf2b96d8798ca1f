package config

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestConnectStringsAsPeopleWriteThem(t *testing.T) {
	for written, want := range map[string]string{
		`["a:1", "b:2"]`:            "a:1 b:2 ",
		`"a:1,b:2/apps/fs"`:         "a:1 b:2 /apps/fs",
		`["a:1, b:2/apps/fs/"]`:     "a:1 b:2 /apps/fs",
		`["a:1", "b:2/fs"]`:         "a:1 b:2 /fs",
		`["a:1/fs", "b:2/fs"]`:      "a:1 b:2 /fs",
		`"a/"`:                      "a:2181 ",
		`"::1,[::2],[::3]:4/.fs-1"`: "[::1]:2181 [::2]:2181 [::3]:4 /.fs-1",
	} {
		path := write(t, t.TempDir(), strings.Replace(sample, `lock-dir = "election"`, "election = 'zookeeper'\nzookeeper = "+written, 1))
		if err := Edit(path, func(c *Config) { c.HA.Standbys++ }); err != nil {
			t.Fatal(err)
		}
		e := mustLoad(t, path).HA.ZooKeeper
		if diff := cmp.Diff(want, strings.Join(append(e.Servers(), e.Chroot()), " ")); diff != "" {
			t.Errorf("%s: %s", written, diff)
		}
	}
}

func TestBadConnectStrings(t *testing.T) {
	for written, want := range map[string]string{
		"":              "not a ZooKeeper server",
		"a:1,":          "not a ZooKeeper server",
		"a:1 b:2":       "not a ZooKeeper server",
		"zk://a:1":      "not a ZooKeeper server",
		"a:1/x,b:2/y":   "two chroots",
		"a:1/x/../y":    "cannot be a chroot",
		"a:1//x":        "cannot be a chroot",
		"a:1/x b:2":     "cannot be a chroot",
		"a:1/zookeeper": "cannot be a chroot",
	} {
		if err := (Ensemble{written}).Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", written, err, want)
		}
	}
}
