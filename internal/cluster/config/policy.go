package config

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// The values of HA.Policy.
const (
	PolicyReplicated  = "replicated"
	PolicySharedStore = "shared-store"
	PolicyStandalone  = "standalone"
)

// CheckPolicy refuses anything but the name of an HA policy.
func CheckPolicy(name string) error {
	if !slices.Contains([]string{PolicyReplicated, PolicySharedStore, PolicyStandalone}, name) {
		return fmt.Errorf(`unknown HA policy %q: use "replicated", "shared-store" or "standalone"`, name)
	}
	return nil
}

// Elects reports whether there are ZKFCs, which choose the active.
func (ha HA) Elects() bool { return ha.Election != ElectionManual && ha.Election != ElectionNone }

// FailsBack reports whether a returning preferred NameNode takes over.
func (ha HA) FailsBack() bool { return ha.Preferred != "" && on(ha.AllowFailback) }

// FailsOverOnShutdown reports whether an active that is told to stop is replaced.
func (ha HA) FailsOverOnShutdown() bool { return on(ha.FailoverOnShutdown) }

// RestartsBackup reports whether a NameNode that has handed back stays on as a standby.
func (ha HA) RestartsBackup() bool { return on(ha.RestartBackup) }

func on(setting *bool) bool { return setting == nil || *setting }

// SetPolicy changes the policy and drops what contradicts it. The caller adds
// what it then lacks: JournalNodes, a journal-dir or a lock-dir. Under
// standalone the first NameNode stays.
func (c *Config) SetPolicy(policy string) {
	ha := &c.HA
	if ha.Policy == policy {
		return
	}
	ha.Policy, ha.Election, ha.JournalDir, ha.LockDir, ha.ZooKeeper, ha.ZooKeeperAuth = policy, ElectionFile, "", "", nil, ""
	ha.ZooKeeperTLS, ha.ZooKeeperCA, ha.ZooKeeperCert, ha.ZooKeeperKey = false, "", "", ""
	if policy != PolicyReplicated {
		c.JournalNodes = nil
	}
	if policy != PolicyStandalone {
		return
	}
	ha.Election, ha.Preferred, ha.AllowFailback, ha.FailoverOnShutdown, ha.RestartBackup = ElectionNone, "", nil, nil, nil
	ha.BackupExclude, c.NameNodes = nil, c.NameNodes[:min(1, len(c.NameNodes))]
	for i := range c.DataNodes {
		c.DataNodes[i].Offer = Offer{}
	}
}

// derive fills in the directories whose defaults follow from others.
func (c *Config) derive() {
	switch ha := &c.HA; {
	case ha.Policy == PolicyStandalone && ha.JournalDir == "" && len(c.NameNodes) > 0:
		ha.JournalDir = filepath.Join(c.NameNodes[0].Dir, "journal")
	case ha.Policy == PolicySharedStore && ha.LockDir == "" && ha.JournalDir != "":
		ha.LockDir = ha.sharedLockDir()
	}
}

func (ha HA) sharedLockDir() string { return filepath.Join(ha.JournalDir, "election") }

func (k *checker) policy(c *Config) {
	ha, journals := c.HA, len(c.JournalNodes)
	err := CheckPolicy(ha.Policy)
	k.require(err == nil, "ha.policy", "%v", err)
	k.path("ha.journal-dir", ha.JournalDir)
	switch ha.Policy {
	case PolicyReplicated:
		k.require(journals >= MinVoters && journals%2 == 1 || c.hasRoster(), fmt.Sprintf("journalnode.%d", journals-1),
			"there are %d JournalNodes and a quorum needs an odd number from 3: add or remove a [[journalnode]] table", journals)
		k.require(ha.JournalDir == "", "ha.journal-dir", `the replicated policy keeps its journal on JournalNodes: remove journal-dir, or use policy = "shared-store"`)
		k.require(ha.Election != ElectionNone, "ha.election", `only the standalone policy has no election: use "file", "zookeeper" or "manual"`)
		return
	case PolicySharedStore:
		k.require(ha.JournalDir != "", "ha.policy", "the shared-store policy has no journal-dir: add to [ha] a directory on storage that every NameNode sees")
		k.require(ha.Election == ElectionFile && len(ha.ZooKeeper) == 0, "ha.election", "the shared-store policy elects by the lock in its journal-dir: remove election and zookeeper from [ha]")
		k.require(ha.LockDir == ha.sharedLockDir(), "ha.lock-dir", "the shared-store policy keeps its lock in its journal-dir: remove lock-dir")
	case PolicyStandalone:
		k.require(len(c.NameNodes) <= 1, "namenode.1", "the standalone policy has one NameNode, not %d: use 'steadfs convert' to change a cluster's policy", len(c.NameNodes))
		k.require(ha.Election == ElectionNone && len(ha.ZooKeeper) == 0 && ha.LockDir == "", "ha.election", "the standalone policy has no election: remove election, lock-dir and zookeeper from [ha]")
	}
	k.require(journals == 0, "journalnode.0", "the %s policy has no JournalNodes: use 'steadfs convert' to change a cluster's policy", ha.Policy)
}

// noElection words why a setting that needs ZKFCs cannot be had.
func (ha HA) noElection() string {
	if ha.Policy == PolicyStandalone {
		return "the standalone policy has no standby"
	}
	return "the manual election has no automatic failover"
}

func (k *checker) switches(c *Config) {
	ha := c.HA
	needsElection := func(set bool, key string) {
		k.require(!set || ha.Elects(), "ha."+key, "%s means nothing, as %s: remove it", key, ha.noElection())
	}
	needsElection(ha.Preferred != "", "preferred")
	needsElection(ha.AllowFailback != nil, "allow-failback")
	needsElection(ha.FailoverOnShutdown != nil, "failover-on-shutdown")
	needsElection(ha.RestartBackup != nil, "restart-backup")
	var names []string
	for _, n := range c.NameNodes {
		names = append(names, string(n.Name))
	}
	k.require(ha.Preferred == "" || slices.Contains(names, string(ha.Preferred)) || c.hasRoster(), "ha.preferred",
		"the preferred NameNode %q is not in the file: use one of %s", ha.Preferred, strings.Join(names, ", "))
	k.require(ha.Preferred != "" || ha.AllowFailback == nil || !*ha.AllowFailback, "ha.allow-failback",
		`allow-failback has no NameNode to fail back to: add a line such as preferred = "nn1"`)
	k.require(ha.RestartsBackup() || ha.FailsBack(), "ha.restart-backup",
		"restart-backup = false applies after a failback, and there will be none: set preferred and allow-failback, or remove it")
}
