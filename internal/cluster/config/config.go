// Package config reads, checks and writes steadfs.toml, the one file that
// describes a cluster.
//
// A Config from Load or Default has every default filled in. Protocol code
// reads its timers from here, so that tests can shorten them.
//
// The journal's roster has the last word on the members and on some settings. A Config
// is the file under one roster and never changes; Current gives it under the newest
// that the process has learnt.
package config

import (
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
)

// Version is the newest format of the file.
const Version = 1

// The roles that status reports and data directories record.
const (
	RoleNameNode    = "namenode"
	RoleZKFC        = "zkfc"
	RoleJournalNode = "journalnode"
	RoleDataNode    = "datanode"
	RoleMount       = "mount"
)

// The values of HA.Election.
const (
	ElectionFile      = "file"
	ElectionZooKeeper = "zookeeper"
	ElectionManual    = "manual"
	// ElectionNone is the standalone policy's: its one NameNode leads unasked.
	ElectionNone = "none"
)

// Config describes a cluster.
type Config struct {
	Version      int           `toml:"version"`
	Nameservice  string        `toml:"nameservice"`
	Cluster      ids.Cluster   `toml:"cluster-id"`
	Security     Security      `toml:"security"`
	HA           HA            `toml:"ha"`
	Storage      Storage       `toml:"storage"`
	Leases       Leases        `toml:"leases"`
	Journal      Journal       `toml:"journal"`
	NameNodes    []NameNode    `toml:"namenode"`
	JournalNodes []JournalNode `toml:"journalnode"`
	DataNodes    []DataNode    `toml:"datanode"`
	// VotersNumber counts the changes of the voters.
	VotersNumber uint64 `toml:"-"`

	origin origin
}

// HA says where the journal is, and how the active NameNode is chosen.
type HA struct {
	Policy string `toml:"policy"`
	// JournalDir holds the journal under any policy but replicated.
	JournalDir string `toml:"journal-dir,omitempty"`
	Election   string `toml:"election"`
	// LockDir holds the lock and breadcrumb of the file election.
	LockDir       string   `toml:"lock-dir,omitempty"`
	ZooKeeper     Ensemble `toml:"zookeeper,omitempty"`
	ZooKeeperAuth string   `toml:"zookeeper-auth,omitempty"` // USER:PASSWORD
	ZooKeeperTLS  bool     `toml:"zookeeper-tls,omitempty"`
	// The PEM files of ZooKeeperTLS are the bundle's unless these name others.
	ZooKeeperCA   string `toml:"zookeeper-ca,omitempty"`
	ZooKeeperCert string `toml:"zookeeper-cert,omitempty"`
	ZooKeeperKey  string `toml:"zookeeper-key,omitempty"`

	SessionTimeout Duration `toml:"session-timeout"`
	// HealthTimeout is how long a NameNode may be silent or stuck before it is unhealthy.
	HealthTimeout Duration `toml:"health-timeout"`
	Fencing       []string `toml:"fencing"`
	FenceTimeout  Duration `toml:"fence-timeout"`
	SSHKey        string   `toml:"ssh-key,omitempty"`
	SSHKnownHosts string   `toml:"ssh-known-hosts,omitempty"`

	Preferred ids.Node `toml:"preferred,omitempty"`
	// FailbackDelay is how long the preferred NameNode is healthy before it takes over.
	FailbackDelay Duration `toml:"failback-delay"`
	// A switch is on unless the file says otherwise.
	AllowFailback      *bool `toml:"allow-failback,omitempty"`
	FailoverOnShutdown *bool `toml:"failover-on-shutdown,omitempty"`
	RestartBackup      *bool `toml:"restart-backup,omitempty"`

	// The active asks for a backup once it has had fewer than Standbys for BackupDelay.
	Standbys    int      `toml:"standbys"`
	BackupDelay Duration `toml:"backup-delay"`
	// BackupRetries is -1 for no limit.
	BackupRetries       int      `toml:"backup-retries"`
	BackupRetryInterval Duration `toml:"backup-retry-interval"`
	BackupGroup         string   `toml:"backup-group,omitempty"`
	// BackupExclude names nodes or machines that are never asked.
	BackupExclude []string `toml:"backup-exclude,omitempty"`
}

// Storage says how blocks are laid out and kept whole.
type Storage struct {
	Layout Policy `toml:"layout"`
	// AllowSingleCopy lets writes go on with one live DataNode.
	AllowSingleCopy bool     `toml:"allow-single-copy,omitempty"`
	Heartbeat       Duration `toml:"heartbeat"`
	// DeadAfter is how long a DataNode is silent before its shards are rebuilt elsewhere.
	DeadAfter Duration `toml:"dead-after"`
	// SealIdle is how long a writer keeps an unused block open.
	SealIdle     Duration `toml:"seal-idle"`
	CompactEvery Duration `toml:"compact-every"`
	// Reserve is left free on each disk, up to a tenth of it.
	Reserve Size `toml:"reserve"`
	// RepairRate and ScrubRate are bytes a second for each DataNode.
	RepairRate Size     `toml:"repair-rate"`
	ScrubRate  Size     `toml:"scrub-rate"`
	ScrubEvery Duration `toml:"scrub-every"`
}

// Leases holds how long a silent session keeps what it has.
type Leases struct {
	SoftLimit Duration `toml:"soft-limit"`
	HardLimit Duration `toml:"hard-limit"`
}

// Journal bounds what the journal keeps.
type Journal struct {
	CheckpointEvery Duration `toml:"checkpoint-every"`
	// Keep is the newest part that is never trimmed.
	Keep Size `toml:"keep"`
	// Cap is the size past which a lagging NameNode is left behind.
	Cap Size `toml:"cap"`
}

// NameNode is one NameNode and the ZKFC beside it.
type NameNode struct {
	Name        ids.Node `toml:"name"`
	Address     string   `toml:"address"`
	ZKFCAddress string   `toml:"zkfc-address"`
	Dir         string   `toml:"dir"`
	// A web address, if set, serves metrics and health; a NameNode's also the status page.
	WebAddress     string `toml:"web-address,omitempty"`
	ZKFCWebAddress string `toml:"zkfc-web-address,omitempty"`
	// Host, for a backup, is the node that offers its place.
	Host ids.Node `toml:"-"`
}

// ZKFCName is the name of the NameNode's ZKFC.
func (n NameNode) ZKFCName() ids.Node { return "zkfc-" + n.Name }

// JournalNode is one member of the quorum journal.
type JournalNode struct {
	Name       ids.Node `toml:"name"`
	Address    string   `toml:"address"`
	Dir        string   `toml:"dir"`
	WebAddress string   `toml:"web-address,omitempty"`
	Offer
	Standing Standing `toml:"-"`
}

// DataNode is one store of shards, with a directory for each disk.
type DataNode struct {
	Name    ids.Node `toml:"name"`
	Address string   `toml:"address"`
	Dirs    []string `toml:"dirs"`
	Rack    string   `toml:"rack,omitempty"`
	// Capacity, if set, is the most that each directory may hold.
	Capacity   Size   `toml:"capacity,omitempty"`
	WebAddress string `toml:"web-address,omitempty"`
	Offer
}

// Default returns every default, and no identity or nodes.
func Default() *Config {
	return &Config{
		Version:     Version,
		Nameservice: "steadfs",
		Security:    defaultSecurity,
		HA: HA{
			Policy:         PolicyReplicated,
			Election:       ElectionFile,
			SessionTimeout: Duration{2 * time.Second},
			HealthTimeout:  Duration{1200 * time.Millisecond},
			Fencing:        []string{"epoch"},
			FenceTimeout:   Duration{10 * time.Second},
			FailbackDelay:  Duration{10 * time.Second},

			Standbys:            1,
			BackupDelay:         Duration{15 * time.Second},
			BackupRetries:       -1,
			BackupRetryInterval: Duration{5 * time.Second},
		},
		Storage: Storage{
			Layout:       Policy{ids.Layout{Data: 3, Parity: 2}},
			Heartbeat:    Duration{500 * time.Millisecond},
			DeadAfter:    Duration{time.Minute},
			SealIdle:     Duration{10 * time.Second},
			CompactEvery: Duration{15 * time.Second},
			Reserve:      1 << 30,
			RepairRate:   100 << 20,
			ScrubRate:    8 << 20,
			ScrubEvery:   Duration{24 * time.Hour},
		},
		Leases:  Leases{SoftLimit: Duration{10 * time.Second}, HardLimit: Duration{10 * time.Minute}},
		Journal: Journal{CheckpointEvery: Duration{10 * time.Second}, Keep: 64 << 20, Cap: 1 << 30},
	}
}
