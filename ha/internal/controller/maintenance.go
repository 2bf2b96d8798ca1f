package controller

import (
	"context"
	"slices"

	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// inMaintenance reports whether the active says that this NameNode may be stopped at any time.
func (c *Controller) inMaintenance(ctx context.Context, active *nameNode) bool {
	ctx, cancel := context.WithTimeout(ctx, catchUpLimit)
	defer cancel()
	listed, _ := wire.GetMaintenance.Call(ctx, active.conn, new(wire.Empty)) // an active that cannot say is no better
	return slices.ContainsFunc(listed.GetAbsences(), func(a *wire.Absence) bool { return a.Node == string(c.env.Name) })
}
