package active

import (
	"context"
	"time"

	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/pipeline"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// trimEventsEvery is how long the audit log may grow past its bound.
const trimEventsEvery = 2 * time.Second

// registerWatch serves the calls of wire/watch.go.
func registerWatch(s service) {
	query(s, wire.ReadEvents, state.View.ReadEvents)
	query(s, wire.CheckToken, state.View.CheckToken)
	command(s, wire.CancelToken, (*state.Tx).CancelToken)
	command(s, wire.SetMaintenance, (*state.Tx).SetMaintenance)
	query(s, wire.GetMaintenance, func(v state.View, _ *wire.Empty) (*wire.Absences, error) {
		return &wire.Absences{Absences: v.Absences(time.Now())}, nil
	})

	ofAdmin := func(t *Term) *admin { return t.admin }
	handle(s, wire.Top, ofAdmin, (*admin).top)
	handle(s, wire.Spare, ofAdmin, (*admin).spare)
}

func (a *admin) spare(ctx context.Context, r *wire.SpareRequest) (*wire.SpareReply, error) {
	return pipeline.Read(ctx, a.pipeline, func(v state.View) (*wire.SpareReply, error) { return a.warden.Spare(v, r), nil })
}

// learnMaintenance tells the block map which nodes are expected back.
func (u *upkeep) learnMaintenance() error {
	return u.pipeline.Peek(func(v state.View) error {
		if absences := v.Absences(time.Now()); v.Err() == nil {
			u.Blocks.Expect(absences)
		}
		return nil
	})
}

func (u *upkeep) trimEvents() error {
	return u.pipeline.Background("TrimEvents", func(tx *state.Tx) error { return tx.TrimEvents(state.MaxEventBytes) })
}
