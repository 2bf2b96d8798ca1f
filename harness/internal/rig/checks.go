package rig

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// healLimit is how long a cluster with Options.Quick has to heal itself.
const healLimit = time.Minute

// CheckSound runs the checkers that suit the end of any story, once it has
// healed its faults and closed its files.
func (c *Cluster) CheckSound() {
	c.t.Step("checking redundancy, fsck and the NameNodes' state")
	c.t.Check("redundancy", c.t.Eventually(healLimit, c.Redundant))
	c.t.Check("fsck", c.Steadfs("fsck", "--verify").Err())
	c.t.Check("namenodes-agree", c.NameNodesAgree())
}

// Redundant says how the blocks fall short of their policies, if they do.
func (c *Cluster) Redundant() error {
	if r := c.Report(); r.DegradedBlocks+r.MissingBlocks > 0 || r.SafeMode != "" {
		return fmt.Errorf("of %d blocks, %d are degraded and %d missing; safe mode is %q", r.Blocks, r.DegradedBlocks, r.MissingBlocks, r.SafeMode)
	}
	return nil
}

// NameNodesAgree audits the NameNodes that run, at one txid, and compares them.
func (c *Cluster) NameNodesAgree() error {
	var verdict error
	inconclusive := c.t.Eventually(Patience, func() error {
		var first *wire.AuditReply
		for _, n := range c.NameNodes() {
			if !n.Running() {
				continue
			}
			audit, err := c.audit(n)
			switch {
			case err != nil:
				return fmt.Errorf("cannot audit %s: %w", n.Name, err)
			case len(audit.Problems) > 0:
				verdict = fmt.Errorf("%s at txid %d: %s", n.Name, audit.Txid, strings.Join(audit.Problems, "; "))
			case first == nil:
				first = audit
			case audit.Txid != first.Txid:
				return fmt.Errorf("the NameNodes are never at one txid: %d and %d", first.Txid, audit.Txid)
			case !bytes.Equal(audit.Digest, first.Digest):
				verdict = fmt.Errorf("at txid %d, %s has digest %x and another %x", audit.Txid, n.Name, audit.Digest, first.Digest)
			}
			if verdict != nil {
				return nil
			}
		}
		if len(first.GetDigest()) == 0 {
			return errors.New("no NameNode gives a digest")
		}
		return nil
	})
	return errors.Join(verdict, inconclusive)
}

func (c *Cluster) audit(n *Node) (*wire.AuditReply, error) {
	conn := c.Config.Endpoint(rpc.TCP{}).Client(n.Address)
	defer conn.Close()
	return wire.Audit.Call(c.t.Soon(), conn, &wire.Empty{})
}

// NothingHeld names a session that still has a lease or a lock, if one does.
func (c *Cluster) NothingHeld() error {
	sessions, err := wire.ListSessions.Call(c.t.Soon(), c.Service, &wire.Empty{})
	for _, s := range sessions.GetSessions() {
		if s.Leases+s.Locked > 0 {
			return fmt.Errorf("session %d (%q) has %d leases, and locks on %d files", s.Session, s.Info.GetMountpoint(), s.Leases, s.Locked)
		}
	}
	return err
}

// Stored is the size of the files on all the DataNodes, as their disks have it.
func (c *Cluster) Stored() (total int64) {
	for _, n := range c.DataNodes() {
		_, size := n.Files()
		total += size
	}
	return total
}
