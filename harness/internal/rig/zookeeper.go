package rig

import "errors"

// RoleZooKeeper is the role of Cluster.ZooKeeper.
const RoleZooKeeper = "zookeeper"

func zooKeeperAvailable() error { return errors.New("the harness cannot start ZooKeeper yet") }

func (t *T) newZooKeeper() *Node {
	t.Must(zooKeeperAvailable())
	return nil
}
