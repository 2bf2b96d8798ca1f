package main

import (
	"fmt"
	"testing"

	"github.com/steadfs/steadfs/internal/testkit/zkserver/zktest"
)

func TestZKFCFormat(t *testing.T) {
	server := zktest.Start(t)
	c := newHACluster(t, fmt.Sprintf("election = 'zookeeper'\nzookeeper = %q", server.Addresses()))
	const created = "Successfully created /steadfs-ha/ns1 in ZK.\n"
	c.succeeds("zkfc -formatZK -nonInteractive", created)
	c.fails("zkfc -formatZK -nonInteractive", 2, "add -force")
	c.typed("N\n")
	c.fails("zkfc -formatZK", 2, "(Y or N)")
	c.typed("Y\n")
	c.succeeds("zkfc -formatZK", created)
	c.succeeds("zkfc -formatZK -force -nonInteractive", created)
	c.fails("zkfc --name nn1 -force", exitUsage, "go with -formatZK")
	server.Kill()
	c.fails("zkfc -formatZK -force", 6, "cannot reach ZooKeeper at "+server.Addresses()[0])
}

func TestZKFCWithTheWrongElection(t *testing.T) {
	manual := newHACluster(t, "election = 'manual'")
	manual.fails("zkfc --name nn1", 5, "automatic failover is off")
	manual.fails("zkfc -formatZK", 5, "automatic failover is off")
	newHACluster(t, "lock-dir = 'election'").fails("zkfc -formatZK", 1, "nothing to format")
}
