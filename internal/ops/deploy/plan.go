// Package deploy turns a list of machines into a cluster's config file and
// credentials.
//
// It contacts no machine and replaces no file. Found sets up the first server, which the
// others then join. Write, for an authority that stays offline, makes:
//
//	steadfs.toml, credentials/  the operator's config file and admin bundle
//	authority/                  the certificate authority, which goes to no host
//	hosts/HOST/                 what that host's /etc/steadfs should hold
package deploy

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

// Each role's port, counted from Plan.Port. Its web address is webOffset higher.
const (
	nameNodePort = iota
	zkfcPort
	journalNodePort
	dataNodePort
	webOffset = 10
)

const (
	maxHosts  = 1000
	adminName = "admin"
)

// Plan is what the operator chooses.
type Plan struct {
	Nameservice string
	// The first Servers get the NameNodes and JournalNodes. Clients only mount.
	Servers, Clients []string
	ZooKeeper        config.Ensemble
	ZooKeeperTLS     bool
	// DataDir holds each node's directory. Disks, if any, are each DataNode's instead.
	DataDir string
	Disks   []string
	Port    int
	// Layout is empty for the best that the servers can carry.
	Layout string
}

var (
	nameservicePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)
	hostPattern        = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,252}$`)
)

// Config lays the cluster out, or says what is wrong with the plan.
func (p Plan) Config(cluster ids.Cluster) (*config.Config, error) {
	if err := p.check(); err != nil {
		return nil, err
	}
	cfg := config.Default()
	cfg.Cluster, cfg.Nameservice, cfg.HA.Election = cluster, p.Nameservice, config.ElectionZooKeeper
	if err := p.ZooKeeper.Check(); err != nil {
		return nil, err
	}
	servers := p.ZooKeeper.Servers()
	if i := slices.IndexFunc(servers, func(server string) bool { return !isText(server) }); i >= 0 {
		return nil, fmt.Errorf("%q is not a ZooKeeper server: write it as HOST:PORT", servers[i])
	}
	servers[len(servers)-1] += p.ZooKeeper.Chroot()
	cfg.HA.ZooKeeper, cfg.HA.ZooKeeperTLS = servers, p.ZooKeeperTLS
	var err error
	if cfg.Storage.Layout.Layout, err = p.layout(); err != nil {
		return nil, err
	}
	spare := 1 // servers that may be lost
	if len(p.Servers) >= 5 {
		spare = 2
	}
	for i, host := range p.Servers {
		at := func(port int) string { return net.JoinHostPort(host, strconv.Itoa(p.Port+port)) }
		name := func(role string) ids.Node { return ids.Node(role + strconv.Itoa(i+1)) }
		if i <= spare {
			cfg.NameNodes = append(cfg.NameNodes, config.NameNode{
				Name: name("nn"), Dir: filepath.Join(p.DataDir, "namenode"),
				Address: at(nameNodePort), WebAddress: at(nameNodePort + webOffset),
				ZKFCAddress: at(zkfcPort), ZKFCWebAddress: at(zkfcPort + webOffset),
			})
		}
		if i <= 2*spare {
			cfg.JournalNodes = append(cfg.JournalNodes, config.JournalNode{
				Name: name("jn"), Dir: filepath.Join(p.DataDir, "journalnode"),
				Address: at(journalNodePort), WebAddress: at(journalNodePort + webOffset),
			})
		}
		dirs := p.Disks
		if len(dirs) == 0 {
			dirs = []string{filepath.Join(p.DataDir, "datanode")}
		}
		cfg.DataNodes = append(cfg.DataNodes, config.DataNode{Name: name("dn"), Dirs: dirs, Address: at(dataNodePort), WebAddress: at(dataNodePort + webOffset)})
	}
	return cfg, nil
}

// layout puts no two shards of a block on one server, and survives the loss of two.
func (p Plan) layout() (ids.Layout, error) {
	servers := len(p.Servers)
	switch {
	case p.Layout != "":
		layout, err := ids.ParsePolicy(p.Layout)
		if err == nil && layout.Shards() > servers {
			err = fmt.Errorf("%s needs %d hosts and there are %d: leave the layout out, or add hosts", layout, layout.Shards(), servers)
		}
		return layout, err
	case servers < 5:
		return ids.Layout{Data: 1, Parity: 2}, nil
	case servers < 10: // 6+3 on nine would leave nowhere to rebuild
		return ids.Layout{Data: 3, Parity: 2}, nil
	}
	return ids.Layout{Data: 6, Parity: 3}, nil
}

func (p Plan) check() error {
	hosts := slices.Concat(p.Servers, p.Clients)
	switch highest := 65535 - dataNodePort - webOffset; {
	case len(p.Servers) < 3:
		return fmt.Errorf("a cluster needs 3 hosts to outlive one, and this has %d: name more, or run 'steadfs up' on one machine", len(p.Servers))
	case len(hosts) > maxHosts:
		return fmt.Errorf("there are over %d hosts: name fewer, and issue the clients' bundles with 'steadfs cert issue'", maxHosts)
	case len(p.ZooKeeper) == 0:
		return errors.New("no ZooKeeper server is named: add --zookeeper HOST:PORT,HOST:PORT,HOST:PORT")
	case !nameservicePattern.MatchString(p.Nameservice):
		return fmt.Errorf("%q cannot name a cluster: use up to 63 letters, digits, dots, dashes and underscores", p.Nameservice)
	case p.Port < 1 || p.Port > highest:
		return fmt.Errorf("the port %d is out of range: use 1 to %d", p.Port, highest)
	}
	seen := map[string]bool{}
	for _, host := range hosts {
		if err := checkHost(host); err != nil {
			return err
		}
		if seen[strings.ToLower(host)] {
			return fmt.Errorf("%s is named twice: name each host once; a server can also mount", host)
		}
		seen[strings.ToLower(host)] = true
	}
	for i, dir := range append([]string{p.DataDir}, p.Disks...) {
		if dir == "" || !isText(dir) || dir[0] == '~' {
			return fmt.Errorf("%q cannot be a data directory: write its whole path", dir)
		}
		if i > 0 && strings.HasPrefix(filepath.Clean(p.DataDir)+"/", filepath.Clean(dir)+"/") {
			return fmt.Errorf("the disk %s holds the other nodes' directories: give the DataNode one of its own", dir)
		}
	}
	return nil
}

func checkHost(host string) error {
	ip, err := netip.ParseAddr(host)
	if err == nil && (ip.IsUnspecified() || ip.Zone() != "") || err != nil && !hostPattern.MatchString(host) {
		return fmt.Errorf("%q is not a host: give the name or IP address at which the others reach it, with no port", host)
	}
	return nil
}

// isText means that Go's quoting of s is also TOML's.
func isText(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) })
}
