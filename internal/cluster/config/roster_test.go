package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const rosterTestFile = `cluster-id = "c"
namenode = [{ name = "nn1", address = "a:1", dir = "nn" }, { name = "nn2", address = "b:1", dir = "nn" }]
journalnode = [{ name = "jn1", address = "a:2", dir = "jn" }, { name = "jn2", address = "b:2", dir = "jn" }, { name = "jn3", address = "c:2", dir = "jn" }]
datanode = [{ name = "dn1", address = "a:3", dirs = ["dn"] }]
[security]
insecure = true
[ha]
election = "manual"
[storage]
dead-after = "5m"
`

// restart loads a file as a new process would.
func restart(t *testing.T, path string) *Config {
	t.Helper()
	memories.Delete(place{filepath.Dir(path), "c"})
	c, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func summary(c *Config) string {
	var words []string
	for _, n := range c.Nodes() {
		words = append(words, string(n.Name)+"@"+n.Address)
	}
	return strings.Join(words, " ") + " | " + string(c.Voters()) + " | " + c.Setting("storage.dead-after")
}

func TestARosterOverrulesTheFileAndIsRemembered(t *testing.T) {
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	path := filepath.Join(dir, "steadfs.toml")
	if err := os.WriteFile(path, []byte(rosterTestFile), 0o600); err != nil {
		t.Fatal(err)
	}
	c := restart(t, path)
	plain, listed := summary(c), c.Describe()
	listed[2].Address = "old:2" // the file has moved jn1 since
	c.Learn(&wire.Roster{
		Version: 5, Policy: PolicyReplicated, VotersNumber: 2, Removed: []string{"nn1", "jn3"},
		Settings: map[string]string{"storage.dead-after": "2s", "of.a-later-release": "1"},
		Members: []*wire.Member{
			listed[1], listed[2], listed[3],
			{Name: "jn4", Role: RoleJournalNode, Address: "d:2", Dirs: []string{"jn"}, Voter: true},
			{Name: "jn5", Role: RoleJournalNode, Address: "e:2", Dirs: []string{"jn"}},
		},
	})
	c.Learn(&wire.Roster{Version: 4, Policy: PolicyReplicated, Members: listed})
	if err := c.Remember(); err != nil {
		t.Fatal(err)
	}
	const want = "nn2@b:1 jn1@a:2 jn2@b:2 jn4@d:2 jn5@e:2 dn1@a:3 | jn1, jn2, jn4 | 2s"
	again := restart(t, path)
	if diff := cmp.Diff([]string{plain, want, want}, []string{summary(c), summary(c.Current()), summary(again)}); diff != "" {
		t.Errorf("before, after and after a restart (-want +got):\n%s", diff)
	}
	if got := again.JournalNodes[2].Dir; got != filepath.Join(dir, "jn") {
		t.Errorf("jn4 has the directory %s", got)
	}
	if got := again.Differences(); len(got) != 2 || !strings.Contains(got[0], "dead-after is 5m0s") || !strings.Contains(got[1], "--name dn1") {
		t.Errorf("the differences are %q", got)
	}

	// The tables of the members that have gone may be taken out.
	pruned := filepath.Join(dir, "pruned.toml")
	if err := os.WriteFile(pruned, []byte(strings.Replace(rosterTestFile, `, { name = "jn3", address = "c:2", dir = "jn" }`, "", 1)), 0o600); err != nil {
		t.Fatal(err)
	}
	if got := summary(restart(t, pruned)); got != want {
		t.Errorf("a file with two JournalNodes gives %s", got)
	}

	saved, err := os.ReadFile(filepath.Join(dir, RosterFile))
	if err != nil {
		t.Fatal(err)
	}
	saved[len(saved)-1] ^= 1
	if err := os.WriteFile(filepath.Join(dir, RosterFile), saved, 0o600); err != nil {
		t.Fatal(err)
	}
	if got := summary(restart(t, path)); got != plain {
		t.Errorf("a damaged roster gives %s", got)
	}
}
