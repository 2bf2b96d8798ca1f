package scenario

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/version"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/overview"
)

func init() {
	register(rig.Scenario{
		Name:  "deploy",
		Story: "Five machines follow the package's deploy.md: three commands make a cluster, and two machines join late; the active's host is cut off during a copy, which ends whole; the cluster heals, also after all crash and after a server is replaced.",
		Needs: []rig.Need{rig.ZooKeeper}, Limit: 10 * time.Minute,
		Lacks: func() error {
			_, err := debianPackage()
			return errors.Join(err, rig.MachinesLack())
		},
		Run: deploy,
	})
}

// debianPackage finds what `make package` wrote.
func debianPackage() (string, error) {
	path, err := filepath.Abs(fmt.Sprintf("dist/steadfs_%s_%s.deb", version.Number, runtime.GOARCH))
	if _, missing := os.Stat(path); missing != nil {
		return "", fmt.Errorf("there is no %s: run this in a clone, after 'make package'", path)
	}
	return path, err
}

// deployment is the cluster that deploy.md makes.
type deployment struct {
	t *rig.T
	// The operator types on client.
	client   *rig.Machine
	machines []*rig.Machine
}

func deploy(t *rig.T) {
	machines := t.Machines("host1", "host2", "host3", "client1", "host4")
	d := deployment{t, machines[3], machines}
	d.followTheManual()
	d.awaitHealed()
	d.client.Run(`test -s "$(man -w steadfs-init)"; test -s "$(man -w mount.steadfs)"; test -s /usr/share/doc/steadfs/copyright; test -s /usr/share/bash-completion/completions/steadfs`).OK()
	t.Check("added-server", d.client.Run(`steadfs admin report | grep dn4
		curl -fsS --noproxy '*' --cacert /etc/steadfs/credentials/ca.pem https://host4:7413/healthz`).Err())
	d.reloadAndCrashTheMount()
	d.copyThroughLostHost()

	for _, m := range machines {
		m.Crash()
	}
	rig.Boot(machines...)
	d.checkCopy("hashes-after-boot")
	d.awaitHealed()

	d.replace(machines[1])
	t.Check("unmount", d.client.Run("systemctl stop mnt-prod.mount; ! findmnt /mnt/prod").Err())
	t.Check("up-from-the-package", d.client.Run(`mkdir trial; steadfs up trial --dir cluster --detach
		cp source/1?? trial; (cd trial; sha256sum --quiet --ignore-missing -c ../sums); steadfs down --dir cluster`).Err())
}

// reloadAndCrashTheMount has a file open throughout. SIGABRT ends a Go program as a panic does.
func (d deployment) reloadAndCrashTheMount() {
	d.t.Check("mount-outlives", d.client.Run(`server() { grep -lsz '^STEADFS_MOUNT_PART=.*server' /proc/[0-9]*/environ | cut -d/ -f3; }
		exec 3>/mnt/prod/open; echo one >&3; first=$(server); test -n "$first"
		systemctl reload mnt-prod.mount; echo two >&3; test "$(server)" != "$first"
		second=$(server); kill -ABRT "$second"; while test -e "/proc/$second"; do sleep 0.01; done
		echo three >&3; exec 3>&-
		test "$(xargs </mnt/prod/open)" = 'one two three'; systemctl is-active mnt-prod.mount`).Err())
}

// replace uninstalls a server, and then makes a new one of it.
func (d deployment) replace(host *rig.Machine) {
	d.t.Step("purging the package from %s", host.Name)
	d.t.Check("purge-keeps-data", host.Run(`dpkg --purge steadfs; test "$(systemctl is-active steadfs)" = inactive
		test ! -e /usr/bin/steadfs; ls /var/lib/steadfs/*node/* /etc/steadfs/credentials/*`).Err())
	d.checkCopy("hashes-after-purge")

	d.t.Step("setting %s up again, with an empty disk", host.Name)
	host.Run(`rm -r /var/lib/steadfs /etc/steadfs /var/lib/zookeeper/version-2
		scp client1:'*.deb' .; dpkg -i *.deb; ssh host1 steadfs cert revoke "$(hostname)"
		$(ssh host1 steadfs token create --role server) --zookeeper`).OK()
	d.awaitHealed()
	d.t.Check("fsck", d.client.Run("steadfs fsck --verify").Err())
}

var shellBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)^```$")

func (d deployment) followTheManual() {
	deb, err := debianPackage()
	d.t.Must(err)
	d.t.Run("cp", deb, d.client.Home()).OK()
	manual := d.client.Run("dpkg-deb --fsys-tarfile *.deb | tar -xO ./usr/share/doc/steadfs/deploy.md").OK().Stdout
	for _, block := range shellBlock.FindAllStringSubmatch(manual, -1) {
		d.t.Step("typing\n%s", block[1])
		d.t.Step("%s", d.client.Run(block[1]).OK().Stdout)
	}
}

func (d deployment) status() (status overview.Cluster) {
	d.client.Run("steadfs status --json").JSON(&status)
	return status
}

func (d deployment) activeHost() (host *rig.Machine) {
	d.t.Await("an active NameNode", func() bool {
		status := d.status()
		for _, n := range status.Nodes {
			if i := slices.IndexFunc(d.machines, func(m *rig.Machine) bool { return m.Name == config.Machine(n.Address) }); n.Name == status.Active {
				host = d.machines[i]
			}
		}
		return host != nil
	})
	return host
}

func (d deployment) copyThroughLostHost() {
	t, dice := d.t, d.t.Dice(1)
	source := filepath.Join(d.client.Home(), "source")
	t.Must(os.Mkdir(source, 0o755))
	for i := range 1000 {
		size := dice.Int64N(64 << 10)
		if i%100 == 0 {
			size = dice.Int64N(24 << 20)
		}
		t.Must(rig.Pattern(i).WriteFile(filepath.Join(source, fmt.Sprint(i)), size))
	}
	d.client.Run("cd source; sha256sum * >../sums").OK()

	lost := d.activeHost()
	copying := d.client.Start("stdbuf -oL cp -av source /mnt/prod/copy")
	copied := func() int { return strings.Count(copying.Stdout(), "\n") }
	t.Await("the copy to be under way", func() bool { return copied() > 100 || copying.Exited() })
	reconnect := lost.CutOff()
	began, before := time.Now(), copied()
	t.Expect("cut-during-copy", !copying.Exited(), "the copy had ended")
	t.Await("the copy to carry on", func() bool { return copied() > before+1 || copying.Exited() })
	t.Measure("pause of the copy", time.Since(began).Seconds(), "s")
	t.Check("copy", copying.Wait().Err())
	t.Expect("failover", d.activeHost() != lost, "%s is still active", lost.Name)
	t.CountFailover()
	d.checkCopy("hashes")

	report := d.client.Run("steadfs doctor")
	t.Step("%s", report.Stdout)
	t.Expect("doctor", report.Code == 1 && strings.Contains(report.Stdout, lost.Name+":7400") && strings.Contains(report.Stdout, "firewall"),
		"doctor exits with %d, and does not name the lost host and its cure", report.Code)

	reconnect()
	began = time.Now()
	d.awaitHealed()
	t.Measure("time to heal", time.Since(began).Seconds(), "s")
	t.Check("fsck", d.client.Run("steadfs fsck --verify").Err())
	t.Check("hashes-on-returned-host", lost.Run(`mount -t steadfs -o ro prod /mnt; scp -q client1:sums /root
		(cd /mnt/copy; sha256sum --quiet -c /root/sums); umount /mnt`).Err())
}

// checkCopy mounts afresh from fstab, so that no cache answers.
func (d deployment) checkCopy(checker string) {
	d.t.Check(checker, d.client.Run("umount /mnt/prod; mount /mnt/prod; cd /mnt/prod/copy; sha256sum --quiet -c /root/sums").Err())
}

func (d deployment) awaitHealed() {
	d.t.Check("healed", d.t.Eventually(3*time.Minute, func() error {
		s := d.status()
		if s.Verdict != overview.Safe || s.Storage.DegradedBlocks > 0 || slices.ContainsFunc(s.Nodes, func(n overview.Node) bool {
			return n.Role != config.RoleMount && n.State == wire.StateDown
		}) {
			return fmt.Errorf("status says %q, and warns %q", s.Summary, s.Warnings)
		}
		if report := d.client.Run("steadfs doctor"); report.Code != 0 || strings.Contains(report.Stdout, "warning") {
			return fmt.Errorf("doctor says\n%s", report.Stdout)
		}
		return nil
	}))
}
