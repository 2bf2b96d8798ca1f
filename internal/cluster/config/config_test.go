package config

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/goleak"
	"golang.org/x/text/encoding/unicode"

	"github.com/steadfs/steadfs/internal/base/errs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const sample = `version = 1
cluster-id = "c1"
[ha] # who leads
lock-dir = "election"
[storage]
heartbeat = "200ms" # quick
[[namenode]]
name = "nn1"
address = "a:1"
zkfc-address = "a:2"
dir = "nn1"
[[journalnode]]
name = "jn1"
address = "a:3"
dir = "/data/jn"
[[journalnode]]
name = "jn2"
address = "b:3"
dir = "/data/jn"
[[journalnode]]
name = "jn3"
address = "c:3"
dir = "/data/jn"
[[datanode]]
name = "dn1"
address = "a:4" # the big one
dirs = [
  "dn1", # ssd
  "/disk2",
]
`

func write(t *testing.T, dir, text string) string {
	t.Helper()
	path := filepath.Join(dir, "steadfs.toml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func mustLoad(t *testing.T, path string) *Config {
	t.Helper()
	c, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestLoadFillsDefaultsAndAnchorsPathsAtTheRealFile(t *testing.T) {
	dir := t.TempDir()
	link := filepath.Join(t.TempDir(), "link.toml")
	if err := os.Symlink(write(t, dir, sample), link); err != nil {
		t.Fatal(err)
	}
	c := mustLoad(t, link)
	got := []any{c.HA.LockDir, c.NameNodes[0].Dir, c.DataNodes[0].Dirs, c.Storage.Heartbeat.Duration, c.Leases}
	want := []any{dir + "/election", dir + "/nn1", []string{dir + "/dn1", "/disk2"}, 200 * time.Millisecond, Default().Leases}
	if diff := cmp.Diff(want, got, ignoreOrigin); diff != "" {
		t.Error(diff)
	}
}

func TestFilesSavedOnWindowsMeanTheSame(t *testing.T) {
	dir := t.TempDir()
	want := mustLoad(t, write(t, dir, sample))
	crlf := strings.ReplaceAll(sample, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{crlf, "\ufeff" + crlf, utf16, strings.TrimSpace(sample)} {
		if diff := cmp.Diff(want, mustLoad(t, write(t, dir, text)), ignoreOrigin); diff != "" {
			t.Errorf("%.12q: %s", text, diff)
		}
	}
}

func TestMistakesAreRefusedWithLineAndCure(t *testing.T) {
	for _, c := range []struct{ old, now, want string }{
		{`heartbeat =`, `heartbeet =`, `:6: unknown key "storage.heartbeet": remove it, or use one of layout, allow-single-copy, heartbeat`},
		{`[storage]`, `[storge]`, `:5: unknown key "storge": remove it, or use one of version,`},
		{`"200ms"`, `"soon"`, `:6: storage.heartbeat: "soon" is not a positive duration: write it like`},
		{`"200ms"`, `200`, `:6: storage.heartbeat: "200" is not a positive duration: write it like`},
		{`"200ms"`, `200ms`, `:6: heartbeat: `},
		{`"200ms"`, `"2h"`, `:5: dead-after (1m0s) is not longer than heartbeat`},
		{`heartbeat = "200ms"`, `layout = "RS-9-9"`, `:6: storage.layout: unknown layout "RS-9-9": use one of`},
		{`heartbeat = "200ms"`, `reserve = -1`, `:6: storage.reserve: "-1" is not a size`},
		{`heartbeat = "200ms"`, `reserve = "1,5GiB"`, `:6: storage.reserve: "1,5GiB" is not a size: write it like`},
		{`heartbeat = "200ms"`, `reserve = 1.5`, `:6: storage.reserve: "1.5" is not a size`},
		{`heartbeat = "200ms"`, `repair-rate = 50`, `:6: storage.repair-rate: 50 has no unit: write "50MiB", or "50B"`},
		{`heartbeat = "200ms"`, `scrub-rate = "50"`, `:6: storage.scrub-rate: 50 has no unit`},
		{`heartbeat = "200ms"`, `scrub-rate = 5_000`, `:6: storage.scrub-rate: "5_000" is not a size`},
		{`name = "dn1"`, `capacity = 100`, `:25: datanode.capacity: 100 has no unit`},
		{`version = 1`, `journal = { keep = "1MiB", cap = 2 }`, `:1: journal.cap: 2 has no unit`},
		{`version = 1`, `journal.keep = 2`, `:1: journal.keep: 2 has no unit`},
		{`version = 1`, `version = "1"`, `:1: version: this is the wrong type of value: write a whole number`},
		{`name = "dn1"`, `max-backups = 1.5`, `:25: datanode.max-backups: this is the wrong type of value: write a whole number`},
		{`"/disk2"`, `2`, `:27: datanode.dirs: this is the wrong type of value: write a list`},
		{`[ha]`, "[ha]\nrestart-backup = 'no'", `:4: ha.restart-backup: this is the wrong type of value: write true or false`},
		{`[ha]`, "[ha]\nzookeeper = 2181", `:4: ha.zookeeper: this is the wrong type of value: write a list`},
		{`[ha]`, "[ha]\nzookeeper-ca = 'ca.pem'", `:4: zookeeper-ca is set, but TLS is off`},
		{`[[datanode]]`, `[datanode]`, `:24: datanode: this is the wrong type of value: write a table for each, under the heading [[datanode]]`},
		{`[storage]`, `[[storage]]`, `:5: storage: this is the wrong type of value: write a table, under the heading [storage]`},
		{`"200ms"`, `“200ms”`, `:6: the character U+201C '“' cannot stand here: retype it`},
		{`= "200ms"`, "=\u00a0'200ms'", `:6: the character U+00A0 cannot stand here`},
		{`# quick`, "# caf\xe9", `:6: this is not UTF-8: save the file`},
		{`# quick`, "\nHeartbeat = '1s'", `:7: storage.heartbeat is set twice: remove one`},
		{`"b:3"`, `"a:02"`, `:18: "a:02" is not an address`},
		{`"b:3"`, `"0.0.0.0:3"`, `:18: no other host can dial 0.0.0.0:3: write`},
		{`dir = "nn1"`, `dir = "/nn1 "`, `:11: "/nn1 " ends in a space`},
		{`dir = "nn1"`, `dir = "/data\nn1"`, `:11: "/data\nn1" ends in a space or holds a control character`},
		{`dir = "nn1"`, `dir = ["nn1"]`, `:11: namenode.dir: this is the wrong type of value: write one text`},
		{`dir = "nn1"`, `dir = "~/nn1"`, `:11: "~/nn1" starts with ~`},
		{`dir = "nn1"`, ``, `:7: nn1 has no directory`},
		{`dir = "nn1"`, `dir = "/data/jn/"`, `:15: nn1 and jn1 both use the directory /data/jn`},
		{`"jn2"`, `"jn1"`, `:17: two nodes are named "jn1": rename one`},
		{`"jn2"`, `"zkfc-nn1"`, `:17: two nodes are named "zkfc-nn1"`},
		{`"jn2"`, `"../jn2"`, `:17: "../jn2" is not a valid name`},
		{`"b:3"`, `"a:2"`, `:18: zkfc-nn1 and jn2 both have the address a:2`},
		{`"b:3"`, `"b"`, `:18: "b" is not an address`},
		{`"b:3"`, `"b:70000"`, `:18: "b:70000" is not an address`},
		{`[[datanode]]`, "[[journalnode]]\nname='jn4'\naddress='d:3'\ndir='j'\n[[datanode]]", `:24: there are 4 JournalNodes`},
		{`lock-dir = "election"`, `election = "raft"`, `:4: unknown election "raft"`},
		{`lock-dir = "election"`, `election = "zookeeper"`, `:4: no ZooKeeper server is named`},
		{`[ha]`, "[ha]\nfencing = ['stonith']", `:4: unknown fencing method "stonith"`},
		{`cluster-id = "c1"`, ``, `: cluster-id is missing`},
		{`version = 1`, "version = 2\nnovelty = 1", `:1: the file has version 2 and this steadfs reads up to 1: upgrade it`},
	} {
		path := write(t, t.TempDir(), strings.Replace(sample, c.old, c.now, 1))
		_, err := Load(path)
		if err == nil || !strings.HasPrefix(err.Error(), path+c.want) {
			t.Errorf("with %s: got %v, want %s", c.now, err, c.want)
		}
	}
}

func TestEditKeepsTheUsersText(t *testing.T) {
	for _, newline := range []string{"\n", "\r\n"} {
		path := write(t, t.TempDir(), strings.ReplaceAll(sample, "\n", newline))
		err := Edit(path, func(c *Config) {
			c.HA.Election, c.HA.ZooKeeper = ElectionZooKeeper, []string{"z:1"}
			c.DataNodes[0].Address = "a:5"
			c.DataNodes = append(c.DataNodes, DataNode{Name: "dn2", Address: "a:6", Dirs: []string{"dn2"}})
		})
		if err != nil {
			t.Fatal(err)
		}
		want := strings.NewReplacer(`"a:4"`, `'a:5'`, `"election"`, "\"election\"\nelection = 'zookeeper'\nzookeeper = ['z:1']").Replace(sample) +
			"\n[[datanode]]\nname = 'dn2'\naddress = 'a:6'\ndirs = ['dn2']\n"
		got, _ := os.ReadFile(path)
		if diff := cmp.Diff(strings.ReplaceAll(want, "\n", newline), string(got)); diff != "" {
			t.Error(diff)
		}
	}
}

func TestEditKeepsTheValuesOfInlineTables(t *testing.T) {
	path := write(t, t.TempDir(), strings.Replace(sample, "[ha] # who leads\nlock-dir = \"election\"", `ha = { lock-dir = "election" }`, 1))
	want := mustLoad(t, path)
	change := func(c *Config) { c.HA.Election = ElectionManual }
	change(want)
	if err := Edit(path, change); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, mustLoad(t, path), ignoreOrigin); diff != "" {
		t.Error(diff)
	}
}

func TestABadEditWritesNothing(t *testing.T) {
	path := write(t, t.TempDir(), sample)
	err := Edit(path, func(c *Config) { c.JournalNodes = c.JournalNodes[:2] })
	if got, _ := os.ReadFile(path); !errors.Is(err, errs.Invalid) || string(got) != sample {
		t.Errorf("got %v and\n%s", err, got)
	}
}

func TestSaveRoundTrips(t *testing.T) {
	path := write(t, t.TempDir(), sample)
	want := mustLoad(t, path)
	want.Storage.Reserve, want.DataNodes[0].Capacity = 12345, 1<<30
	if err := Save(path, want); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, mustLoad(t, path), ignoreOrigin); diff != "" {
		t.Error(diff)
	}
}

func TestSizes(t *testing.T) {
	for written, want := range map[string]Size{`0`: 0, `"0"`: 0, `"50B"`: 50, `"1.5 GiB"`: 3 << 29, `"2mb"`: 2e6, `"2Gi"`: 2 << 30} {
		c := mustLoad(t, write(t, t.TempDir(), strings.Replace(sample, "[storage]", "[storage]\nreserve = "+written, 1)))
		if c.Storage.Reserve != want {
			t.Errorf("%s is %d, want %d", written, c.Storage.Reserve, want)
		}
	}
}

func TestReloaderParsesOnlyAChangedFile(t *testing.T) {
	dir := t.TempDir()
	reload := Reloader(write(t, dir, sample))
	first, err := reload()
	if again, _ := reload(); err != nil || again != first {
		t.Fatalf("an unchanged file was parsed again, or not at all: %v", err)
	}
	write(t, dir, strings.Replace(sample, "b:3", "d:3", 1))
	if changed, err := reload(); err != nil || changed.JournalNodes[1].Address != "d:3" {
		t.Fatalf("after a change: %v, %v", changed, err)
	}
	write(t, dir, "nonsense")
	for range 2 {
		if _, err := reload(); err == nil {
			t.Fatal("a broken file is accepted")
		}
	}
}

var ignoreOrigin = cmpopts.IgnoreUnexported(Config{})
