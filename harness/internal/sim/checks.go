package sim

import (
	"bytes"
	"errors"
	"strings"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func (c *cluster) checkSound() {
	c.Check("redundancy", c.eventually(func() error {
		r, err := call(c, c.service, wire.Report.Method)
		if err != nil {
			return err
		}
		return errIf(r.DegradedBlocks+r.MissingBlocks > 0 || r.SafeMode != "",
			"of %d blocks, %d are degraded and %d missing; safe mode is %q", r.Blocks, r.DegradedBlocks, r.MissingBlocks, r.SafeMode)
	}))
	c.Check("namenodes-agree", c.eventually(c.compareNameNodes))
}

// compareNameNodes returns an error while it cannot reach a verdict.
func (c *cluster) compareNameNodes() error {
	var first *wire.AuditReply
	for _, n := range c.of(config.RoleNameNode) {
		audit, err := ask(n, wire.Audit)
		if err != nil {
			return err
		}
		c.Expect("namenodes-agree", len(audit.Problems) == 0, "%s at txid %d: %s", n.host, audit.Txid, strings.Join(audit.Problems, "; "))
		if first == nil {
			first = audit
		}
		if audit.Txid != first.Txid {
			return errIf(true, "the NameNodes are never at one txid: %d and %d", first.Txid, audit.Txid)
		}
		c.Expect("namenodes-agree", bytes.Equal(audit.Digest, first.Digest), "at txid %d, %s has digest %x and another %x", audit.Txid, n.host, audit.Digest, first.Digest)
	}
	return nil
}

// checkTidy deletes everything, and checks that all it took is given back. The
// bubble itself fails if a goroutine is left.
func (c *cluster) checkTidy() {
	c.Check("no-leaked-lease-or-lock", c.eventually(func() error {
		list, err := call(c, c.service, wire.ListSessions.Method)
		for _, s := range list.GetSessions() {
			err = errors.Join(err, errIf(s.Leases+s.Locked > 0, "session %d has %d leases, and locks on %d files", s.Session, s.Leases, s.Locked))
		}
		return err
	}))
	c.Check("space", root{c.life, c.judge.process.Load().client.Load()}.empty(vfs.Root))
	c.Check("space", c.eventually(func() error {
		var stored int64
		for _, n := range c.of(config.RoleDataNode) {
			eachFile(n.disk, "/", func(_ disk.File, size int64) { stored += size })
		}
		r, err := call(c, c.service, wire.Report.Method)
		return errors.Join(err, errIf(stored > 0 || r.GetInodes() != 1, "with no file left, there are %d inodes and the DataNodes hold %d bytes", r.GetInodes(), stored))
	}))
}
