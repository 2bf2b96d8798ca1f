package config

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strings"
)

const zooKeeperPort = "2181"

// chrootPattern is stricter than ZooKeeper, so that a slip is not taken for a path.
var chrootPattern = regexp.MustCompile(`^(/\.*[\pL\pN_-][\pL\pN._-]*)*$`)

// Ensemble is ZooKeeper's connect string, "HOST:PORT,HOST:PORT/CHROOT", whole or as
// a list of its pieces. Ports and the chroot may be left out.
type Ensemble []string

// UnmarshalText implements encoding.TextUnmarshaler.
func (e *Ensemble) UnmarshalText(text []byte) error {
	*e = Ensemble{string(text)}
	return nil
}

// Servers lists each server as HOST:PORT.
func (e Ensemble) Servers() []string {
	servers, _, _ := e.parse()
	return servers
}

// Chroot is the znode that all of ours are under, or "" for the root.
func (e Ensemble) Chroot() string {
	_, chroot, _ := e.parse()
	return chroot
}

// Check refuses what is not a connect string.
func (e Ensemble) Check() error {
	_, _, err := e.parse()
	return err
}

func (e Ensemble) parse() (servers []string, chroot string, err error) {
	for _, written := range e {
		for piece := range strings.SplitSeq(written, ",") {
			server, below, _ := strings.Cut(strings.TrimSpace(piece), "/")
			if _, err := netip.ParseAddr(strings.Trim(server, "[]")); err == nil || !strings.Contains(server, ":") {
				server = net.JoinHostPort(strings.Trim(server, "[]"), zooKeeperPort)
			}
			path := strings.TrimSuffix("/"+below, "/")
			switch {
			case CheckAddress(server) != nil:
				return nil, "", fmt.Errorf(`%q is not a ZooKeeper server: write it as HOST:PORT, like "10.0.0.1:2181"`, piece)
			case !chrootPattern.MatchString(path) || strings.HasPrefix(path+"/", "/zookeeper/"):
				return nil, "", fmt.Errorf(`%q cannot be a chroot: write a path outside /zookeeper, like "HOST:2181/apps/steadfs"`, path)
			case path != "" && chroot != "" && path != chroot:
				return nil, "", fmt.Errorf("there are two chroots, %s and %s: write one, after the last server", chroot, path)
			case path != "":
				chroot = path
			}
			servers = append(servers, server)
		}
	}
	return servers, chroot, nil
}

func (k *checker) zooKeeper(ha HA) {
	err := ha.ZooKeeper.Check()
	k.require(err == nil, "ha.zookeeper", "%v", err)
	k.require(ha.ZooKeeperAuth == "" || strings.Contains(ha.ZooKeeperAuth, ":"), "ha.zookeeper-auth", `zookeeper-auth has no colon: write it as "USER:PASSWORD"`)
	for _, file := range []struct{ key, path string }{{"zookeeper-ca", ha.ZooKeeperCA}, {"zookeeper-cert", ha.ZooKeeperCert}, {"zookeeper-key", ha.ZooKeeperKey}} {
		k.path("ha."+file.key, file.path)
		k.require(file.path == "" || ha.ZooKeeperTLS, "ha."+file.key, "%s is set, but TLS is off: add zookeeper-tls = true", file.key)
	}
	k.require(ha.ZooKeeperKey == "" || ha.ZooKeeperCert != "", "ha.zookeeper-key", "zookeeper-key has no certificate: add zookeeper-cert")
}
