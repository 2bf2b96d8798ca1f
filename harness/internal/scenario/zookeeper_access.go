package scenario

import (
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/ops/doctor"
	"github.com/steadfs/steadfs/internal/ops/overview"
	"github.com/steadfs/steadfs/internal/testkit/zkserver"
)

func init() {
	register(rig.Scenario{
		Name:  "zookeeper-access",
		Story: "A cluster from `init` fails over by TLS, under a chroot and past a read-only server, and ZooKeeper's other users cannot change its znodes.",
		Needs: []rig.Need{rig.ZooKeeper}, Limit: 4 * time.Minute,
		Run: zooKeeperAccess,
	})
}

func zooKeeperAccess(t *rig.T) {
	// The second is one of three voters, and the others never start.
	serving, alone := prepareZooKeeper(t, 1), prepareZooKeeper(t, 3)
	network, out := fmt.Sprintf("127.%d.%d.", 1+rand.IntN(250), rand.IntN(250)), filepath.Join(t.Dir, "prod")
	var plan struct{ Hosts []*loopbackHost }
	t.Steadfs("init", network+"1", network+"2", network+"3", "--clients", network+"4", "--data-dir", "data", "--out", out, "--json",
		"--zookeeper", alone.SecureAddress+","+serving.SecureAddress+"/apps/fs", "--zookeeper-tls").OK().JSON(&plan)
	bundle := filepath.Join(t.Dir, "zookeeper-bundle")
	t.Steadfs("cert", "issue", "zookeeper", "--role", "user", "--host", "127.0.0.1", "--out", bundle, "--config", filepath.Join(out, "steadfs.toml")).OK()
	t.Must(errors.Join(serving.ServeTLS(bundle), alone.ServeTLS(bundle)))
	alone.AllowReadOnly = true
	t.Start(alone.Args()...)
	server := t.Start(serving.Args()...)
	t.Await("one server to serve and one to be read-only", func() bool {
		return serving.Mode(t.Context()) == zkserver.Standalone && alone.Mode(t.Context()) == zkserver.ReadOnly
	})

	for _, h := range plan.Hosts {
		h.t = t
	}
	first, client := plan.Hosts[0], plan.Hosts[3]
	refused(t, t.Steadfs("zkfc", "-formatZK", "--config", client.config()), "only a node's bundle has the secret", "run this on a server")
	for _, h := range plan.Hosts[:3] {
		h.start()
	}
	first.awaitWell()
	// Java's first handshake is slow, and until then a server counts as silent.
	t.Await("the read-only server to answer by TLS", func() bool { return strings.Contains(first.run("doctor").Stdout, "is read-only") })
	first.expectFinding("zookeeper", doctor.Warning, alone.SecureAddress+" is read-only")
	t.Check("doctor-on-a-client", t.Steadfs("doctor", "--config", client.config()).Err())
	expectClosedZnodes(t, serving.Address, "/apps/fs/steadfs-ha", "steadfs")

	status := func() (s overview.Cluster) {
		t.Steadfs("status", "--json", "--config", first.config()).JSON(&s)
		return s
	}
	old := status().Active
	pid := first.listed(old).Pid
	t.Step("freezing %s", old)
	t.Must(syscall.Kill(pid, syscall.SIGSTOP))
	t.Await("a failover", func() bool { active := status().Active; return active != "" && active != old })
	t.CountFailover()
	t.Must(syscall.Kill(pid, syscall.SIGCONT))

	t.Step("leaving only the read-only server")
	server.Signal(syscall.SIGKILL)
	t.Await("status to name it", func() bool { return strings.Contains(strings.Join(status().Warnings, "\n"), "is read-only") })
	first.expectFinding("zookeeper", doctor.Failure, "is read-only")
}

func prepareZooKeeper(t *rig.T, voters int) *zkserver.Server {
	ensemble, err := zkserver.Prepare(t.NewDir(rig.RoleZooKeeper), voters, 0)
	t.Must(err)
	t.Go(func() {
		<-t.Context().Done()
		ensemble.Stop()
	})
	return ensemble.Servers[0]
}

// expectClosedZnodes is another user of the run's ZooKeeper, with no password.
func expectClosedZnodes(t *rig.T, server, root, nameservice string) {
	conn, _, err := zk.Connect([]string{server}, time.Minute, zk.WithLogger(log.New(io.Discard, "", 0)))
	t.Must(err)
	defer conn.Close()
	denied := func(what string, err error) {
		t.Expect("closed-znodes", errors.Is(err, zk.ErrNoAuth), "another user's %s gave %v", what, err)
	}
	parent := root + "/" + nameservice
	for _, znode := range []string{root, parent, parent + "/ActiveStandbyElectorLock", parent + "/ActiveBreadCrumb"} {
		_, err = conn.Set(znode, nil, -1)
		denied("write to "+znode, err)
		_, err = conn.SetACL(znode, zk.WorldACL(zk.PermAll), -1)
		denied("change of the ACL of "+znode, err)
		if znode != root {
			denied("deletion of "+znode, conn.Delete(znode, -1))
		}
	}
}
