package scenario

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"os"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func init() {
	register(rig.Scenario{
		Name:  "inconsistent-namespace",
		Story: "A namespace is restored without one directory entry; every file reads, yet fsck exits 1 and says what is wrong.",
		Run:   inconsistentNamespace,
	})
}

func inconsistentNamespace(t *rig.T) {
	c := t.Cluster(rig.Options{})
	t.Shell(`cd "$1"; echo one >kept; echo two >unlisted`, c.Mount.Dir).OK()
	c.Mount.Stop()
	expectOutput(t, c.Steadfs("fsck"), 0, "is HEALTHY")
	backup := filepath.Join(t.Dir, "backup")
	c.Steadfs("admin", "backup", backup).OK()
	dropKey(t, backup, "unlisted")

	metadata := c.Nodes(config.RoleNameNode, config.RoleJournalNode)
	for _, n := range metadata {
		n.WipeDisk()
	}
	c.Steadfs("admin", "restore", backup, "--name", "nn1").OK()
	for _, n := range metadata {
		n.Start()
	}
	c.AwaitReady()

	expectOutput(t, c.Steadfs("fsck"), 1, "is CORRUPT")
	out := c.Steadfs("fsck", "--json")
	var result struct {
		Status       string
		Problems     []string
		CorruptFiles []string `json:"corrupt_files"`
	}
	out.JSON(&result)
	t.Expect("fsck", out.Code == 1 && result.Status == "CORRUPT" && len(result.Problems) > 0 && len(result.CorruptFiles) == 0, "fsck exits %d with %s", out.Code, out.Stdout)
	t.Step("fsck found %q", result.Problems)
}

// dropKey rewrites a backup of one page without the key that ends in name.
func dropKey(t *rig.T, backup, name string) {
	packed, err := os.ReadFile(backup)
	t.Must(err)
	unpacked, err := gzip.NewReader(bytes.NewReader(packed))
	t.Must(err)
	in, page := bufio.NewReader(unpacked), new(wire.ImagePage)
	header, err := in.ReadBytes('\n')
	t.Must(err)
	t.Must(protodelim.UnmarshalFrom(in, page))
	page.Pairs = slices.DeleteFunc(page.Pairs, func(p *wire.Pair) bool { return bytes.HasSuffix(p.Key, []byte(name)) })

	var repacked bytes.Buffer
	out := gzip.NewWriter(&repacked)
	_, err = out.Write(header)
	t.Must(err)
	_, err = protodelim.MarshalTo(out, page)
	t.Must(err)
	t.Must(out.Close())
	t.Must(os.WriteFile(backup, repacked.Bytes(), 0o600))
}
