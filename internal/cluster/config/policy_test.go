package config

import (
	"strings"
	"testing"
)

func TestContradictionsAreRefusedWithTheReason(t *testing.T) {
	journalNodes := sample[strings.Index(sample, "[[journalnode]]"):strings.Index(sample, "[[datanode]]")]
	const (
		lock       = `lock-dir = "election"`
		standalone = "policy = 'standalone'\njournal-dir = 'j'\n"
		shared     = "policy = 'shared-store'\njournal-dir = 'j'\n"
		second     = "[[namenode]]\nname = 'nn2'\naddress = 'b:1'\ndir = 'nn2'\n"
	)
	for _, c := range []struct{ ha, nodes, dataNode, want string }{
		{standalone, "", "", ""},
		{shared, "", "max-backups = 2", ""},
		{lock + "\npreferred = 'nn1'\nrestart-backup = false", journalNodes, "", ""},
		{lock + "\npolicy = 'raft'", journalNodes, "", `unknown HA policy "raft"`},
		{lock + "\njournal-dir = 'j'", journalNodes, "", "keeps its journal on JournalNodes"},
		{"election = 'none'", journalNodes, "", "only the standalone policy has no election"},
		{"policy = 'shared-store'", "", "", "has no journal-dir"},
		{shared, journalNodes, "", "the shared-store policy has no JournalNodes"},
		{shared + "election = 'zookeeper'\nzookeeper = ['z:1']", "", "", "elects by the lock"},
		{shared + lock, "", "", "keeps its lock in its journal-dir"},
		{standalone, second, "", "has one NameNode, not 2"},
		{standalone + lock, "", "", "has no election"},
		{standalone, "", "max-backups = 1", "has no standby"},
		{standalone + "preferred = 'nn1'", "", "", "preferred means nothing"},
		{"election = 'manual'\nfailover-on-shutdown = false", journalNodes, "", "has no automatic failover"},
		{shared + "preferred = 'nn9'", "", "", `"nn9" is not in the file`},
		{shared + "allow-failback = true", "", "", "no NameNode to fail back to"},
		{shared + "preferred = 'nn1'\nallow-failback = false\nrestart-backup = false", "", "", "there will be none"},
		{shared + "backup-exclude = ['nobody']", "", "", "neither a node nor a node's host"},
		{shared, "", "max-backups = 9", "use 0 to 8"},
		{shared, "", "max-backups = 1\nport-offset = -3", "would need a:1, which nn1 has"},
		{shared, "", "max-backups = 1\nport-offset = 65530", "which is no address"},
	} {
		text := strings.NewReplacer(lock, c.ha, journalNodes, c.nodes).Replace(sample) + c.dataNode
		if strings.HasPrefix(c.ha, standalone) {
			text = strings.Replace(text, `zkfc-address = "a:2"`, "", 1)
		}
		_, err := Load(write(t, t.TempDir(), text))
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("with %q and %q: got %v, want %q", c.ha, c.dataNode, err, c.want)
		}
	}
}
