package daemons

import (
	"fmt"
	"testing"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/cmd/steadfs/internal/clitest"
	"github.com/steadfs/steadfs/internal/testkit/zkserver/zktest"
)

var program = cli.Program{Commands: Commands}

func TestZKFCFormat(t *testing.T) {
	server := zktest.Start(t)
	c := clitest.NewHACluster(t, program, fmt.Sprintf("election = 'zookeeper'\nzookeeper = %q", server.Addresses()))
	const created = "Successfully created /steadfs-ha/ns1 in ZK.\n"
	c.Succeeds("zkfc -formatZK -nonInteractive", created)
	c.Fails("zkfc -formatZK -nonInteractive", 2, "add -force")
	c.Typed("N\n")
	c.Fails("zkfc -formatZK", 2, "(Y or N)")
	c.Typed("Y\n")
	c.Succeeds("zkfc -formatZK", created)
	c.Succeeds("zkfc -formatZK -force -nonInteractive", created)
	c.Fails("zkfc --name nn1 -force", cli.ExitUsage, "go with -formatZK")
	server.Kill()
	c.Fails("zkfc -formatZK -force", 6, "cannot reach ZooKeeper at "+server.Addresses()[0])
}

func TestZKFCWithTheWrongElection(t *testing.T) {
	manual := clitest.NewHACluster(t, program, "election = 'manual'")
	manual.Fails("zkfc --name nn1", 5, "automatic failover is off")
	manual.Fails("zkfc -formatZK", 5, "automatic failover is off")
	clitest.NewHACluster(t, program, "lock-dir = 'election'").Fails("zkfc -formatZK", 1, "nothing to format")
}
