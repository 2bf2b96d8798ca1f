package active

import (
	"cmp"
	"context"
	"strings"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/pipeline"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// admit holds a call to its descriptor. What depends on the state is checked later, by
// the pipeline, against the very state that the call reads or changes. A refusal is then
// stored like any other result, and a call that has run is not refused when sent again.
// Safe mode lets through one that its client has already begun to rely on.
func (p *parts) admit(ctx context.Context, d *wire.Descriptor, request any, begun bool) (*pipeline.Call, error) {
	if items := d.Items(request); items > wire.MaxBatch {
		return nil, errs.TooBig.Errorf("a request has %d items: send at most %d at a time", items, wire.MaxBatch)
	}
	peer := rpc.PeerOf(ctx)
	if id, acts := d.Session(request); acts && peer.Role != credentials.Node {
		// Another's session looks as if it had ended, so a mount that is given a bundle
		// under a new name opens a new one.
		if owner, err := p.sessions.Owner(ctx, id); err != nil {
			return nil, err
		} else if owner != peer.Name {
			return nil, errs.Expired.Errorf("session %d was not opened by %q", id, peer.Name)
		}
	}
	if acquire, ok := request.(*wire.AcquireRequest); ok {
		begun = acquire.Begun
	}
	full := p.roomToGrow()
	generous := full == nil && p.recalling.Load() == 0
	if !d.Grows(request) {
		full = nil
	}
	var limits *credentials.Identity
	if peer.Squashed() || peer.Volumes.Limited() {
		limits = &peer.Identity
	}
	return &pipeline.Call{Label: d.Label, Limits: limits, Generous: generous, Admit: func(v state.View) (err error) {
		if peer.Volumes.Limited() {
			if err := v.Confine(peer.Volumes, d.Uses(request)); err != nil {
				return err
			}
		}
		if d.Level > 0 && v.Level() < d.Level {
			return errs.Unsupported.Errorf("%s needs feature level %d, and the cluster is at %d until these NameNodes have been upgraded and started: %s",
				d.Label, d.Level, v.Level(), strings.Join(p.NotUpgraded(), ", "))
		}
		if d.Effect == wire.Changes && !begun {
			err = writable(v)
		}
		if err == nil && peer.Squashed() {
			err = v.Squash(peer.Identity, d.Uses(request))
		}
		if err == nil && !peer.Role.Covers(credentials.Admin) {
			err = refuseUndo(v, d.Uses(request))
		}
		return cmp.Or(err, full)
	}}, nil
}

func writable(v state.View) error {
	if v.Totals().SafeMode {
		return errs.ReadOnly.Errorf("the NameNode is in safe mode: 'steadfs status' says why")
	}
	return nil
}
