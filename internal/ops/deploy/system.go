package deploy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/steadfs/steadfs/internal/cluster/config"
)

// What the package and Debian's zookeeper put on a machine.
const (
	unitFile      = "/usr/lib/systemd/system/steadfs.service"
	systemdRuns   = "/run/systemd/system"
	fstab         = "/etc/fstab"
	zooKeeperJar  = "/usr/share/java/zookeeper.jar"
	zooKeeperConf = "/etc/zookeeper/conf/zoo.cfg"
	zooKeeperData = "/var/lib/zookeeper"
)

const zooKeeperSettings = `# Written by steadfs.
tickTime=500
initLimit=20
syncLimit=4
dataDir=` + zooKeeperData + `
clientPort=2181
admin.enableServer=false
autopurge.purgeInterval=24
`

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Packaged reports whether systemd runs this machine, and has the package's units.
func Packaged() bool { return exists(unitFile) && exists(systemdRuns) }

func run(ctx context.Context, args ...string) error {
	if said, err := exec.CommandContext(ctx, args[0], args[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("'%s' has failed (%w): %s", strings.Join(args, " "), err, bytes.TrimSpace(said))
	}
	return nil
}

// OwnZooKeeper is the ensemble of a cluster that brings its own: on the hosts of its JournalNodes.
func OwnZooKeeper(servers []string) config.Ensemble {
	if len(servers) < 5 {
		return slices.Clone(servers[:min(3, len(servers))])
	}
	return slices.Clone(servers[:5])
}

// CheckZooKeeper says why this machine cannot become a server of a new ensemble.
func CheckZooKeeper() error {
	const other = "or give the cluster an ensemble of your own with 'steadfs init --zookeeper'"
	switch data, _ := os.ReadDir(zooKeeperData + "/version-2"); { // absent until it has run
	case !exists(zooKeeperJar):
		return errors.New("ZooKeeper is not installed: run 'apt-get install zookeeper', " + other)
	case len(data) > 0:
		return fmt.Errorf("%s holds another ZooKeeper's data, which is never replaced: move it away, %s", zooKeeperData, other)
	}
	return nil
}

// StartZooKeeper makes host a server of cfg's ensemble, now and at each boot.
func StartZooKeeper(ctx context.Context, cfg *config.Config, host string) error {
	settings, id := zooKeeperSettings, 0
	for i, server := range cfg.HA.ZooKeeper.Servers() {
		settings += fmt.Sprintf("server.%d=%s:2888:3888\n", i+1, server[:strings.LastIndexByte(server, ':')])
		if strings.EqualFold(config.Machine(server), host) {
			id = i + 1
		}
	}
	if id == 0 {
		return fmt.Errorf("%s is not among the cluster's ZooKeeper servers: go on with 'systemctl enable --now steadfs'", host)
	}
	for path, text := range map[string]string{zooKeeperConf: settings, zooKeeperData + "/myid": fmt.Sprintln(id)} {
		if err := writeSynced(path, text, os.O_TRUNC); err != nil {
			return err
		}
	}
	return run(ctx, "systemctl", "enable", "--now", "steadfs-zookeeper")
}

// writeSynced writes in place, as Debian makes these files symbolic links.
func writeSynced(path, text string, flag int) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|flag, 0o644)
	if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	return errors.Join(err, f.Sync(), f.Close())
}

// StartNode runs this host's daemons, now and at each boot.
func StartNode(ctx context.Context) error { return run(ctx, "systemctl", "enable", "--now", "steadfs") }

// Mount mounts a cluster on an absolute path, now and at each boot.
func Mount(ctx context.Context, nameservice, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	escaped := strings.NewReplacer(`\`, `\134`, " ", `\040`, "\t", `\011`, "\n", `\012`).Replace(dir)
	line := fmt.Sprintf("%s %s steadfs _netdev,allow_other 0 0\n", nameservice, escaped)
	table, _ := os.ReadFile(fstab) // it is made if it is missing
	if len(table) > 0 && !bytes.HasSuffix(table, []byte("\n")) {
		line = "\n" + line
	}
	if !bytes.Contains(table, []byte(nameservice+" "+escaped+" steadfs ")) {
		if err := writeSynced(fstab, line, os.O_APPEND); err != nil {
			return err
		}
	}
	if err := run(ctx, "systemctl", "daemon-reload"); err != nil {
		return err
	}
	return run(ctx, "mount", dir)
}
