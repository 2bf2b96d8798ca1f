package rig

import (
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/steadfs/steadfs/internal/local"
	"github.com/steadfs/steadfs/internal/zkserver"
)

// RoleZooKeeper is the role of Cluster.ZooKeeper.
const RoleZooKeeper = "zookeeper"

const zooKeeperSettings = `tickTime=250
maxSessionTimeout=60000
maxClientCnxns=0
admin.enableServer=false
dataDir=%s
clientPortAddress=%s
clientPort=%s
`

// newZooKeeper prepares one real server. Package zkserver would fork it from
// this process, which a restart with files open on a mount does not survive.
func (t *T) newZooKeeper() *Node {
	t.Must(zkserver.Installed())
	ports := new(local.Ports)
	address, err := ports.Next()
	t.Must(err)
	t.atEnd(ports.Close)
	host, port, _ := net.SplitHostPort(address)
	dir := t.NewDir(RoleZooKeeper)
	settings, data := filepath.Join(dir, "zoo.cfg"), filepath.Join(dir, "data")
	t.Must(os.WriteFile(settings, fmt.Appendf(nil, zooKeeperSettings, data, host, port), 0o600))
	return &Node{
		Name: RoleZooKeeper, Role: RoleZooKeeper, Address: address, Dir: data, t: t, log: filepath.Join(dir, "log"),
		args: []string{
			"java", "-Xmx128m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Dzookeeper.preAllocSize=1024",
			"-cp", "/usr/share/java/zookeeper.jar:/usr/share/java/slf4j-simple.jar", "org.apache.zookeeper.server.ZooKeeperServerMain", settings,
		},
		ready: func() bool { return (&zkserver.Server{Address: address}).Mode(t.ctx) != "" },
	}
}
