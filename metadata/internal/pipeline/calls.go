package pipeline

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// Call is what the pipeline knows of the client's call that it works for.
type Call struct {
	// Label names the call in its records.
	Label string
	// Admit may refuse the call. It sees each state that the call reads or changes.
	Admit func(state.View) error
	// Limits is the caller's certificate, if that is squashed or limited to volumes.
	Limits *credentials.Identity
	// Generous means that the cluster has room for changes that the caller would decide by itself.
	Generous bool
	// Impatient means that the call has waited long enough for room under a quota.
	Impatient bool

	// Txid is set to the state that the call last read or left. Replayed is set if that
	// gave the result of an earlier run.
	Txid     ids.Txid
	Replayed bool
}

type callKey struct{}

// WithCall returns the context for a call's handler. Read, Once and Command need one,
// so no handler can leave out the call's checks.
func WithCall(ctx context.Context, c *Call) context.Context {
	return context.WithValue(ctx, callKey{}, c)
}

// CallOf returns the call that WithCall has put in a context.
func CallOf(ctx context.Context) *Call { return ctx.Value(callKey{}).(*Call) }

func (c *Call) admit(tx *state.Tx) error {
	if c.Limits != nil {
		tx.Limit(*c.Limits)
	}
	if c.Impatient {
		tx.Impatient()
	}
	return c.Admit(tx.View())
}

// Confirm succeeds only if no later epoch can have served anyone yet.
func (p *Pipeline) Confirm(ctx context.Context) error {
	err := p.parts.Writer.Confirm(ctx)
	if err != nil && ctx.Err() == nil {
		p.end(err)
	}
	if p.life.Err() != nil {
		return p.over()
	}
	return err
}

// Peek runs look on the applied state, which may be stale. It is not for answering clients.
func (p *Pipeline) Peek(look func(state.View) error) error {
	view, err := p.parts.Store.View()
	if err != nil {
		return err
	}
	defer view.Close()
	err = look(state.View{Reader: view})
	if view.Err() != nil {
		p.end(view.Err())
		return p.over()
	}
	return err
}

// Read answers a call from the applied state, which confirmation proves current.
func Read[Reply any](ctx context.Context, p *Pipeline, look func(state.View) (*Reply, error)) (reply *Reply, err error) {
	if err := p.Confirm(ctx); err != nil {
		return nil, err
	}
	err = p.Peek(func(v state.View) (err error) {
		call := CallOf(ctx)
		if call.Txid, err = v.Txid(), call.Admit(v); err == nil {
			reply, err = look(v)
		}
		return err
	})
	return reply, err
}

// once returns the operation that runs a session's change exactly once, and sets its result.
func (p *Pipeline) once(call *Call, id *wire.Call, result **state.Result, run func(*state.Tx) (proto.Message, error)) *operation {
	return &operation{label: call.Label, call: callID{ids.Session(id.GetSession()), id.GetSequence()}, run: func(tx *state.Tx) (err error) {
		tx.SetOwners(p.parts.Callbacks, call.Generous)
		*result, err = tx.Once(id, func() (proto.Message, error) {
			if call.Limits != nil {
				if err := tx.View().ConfineChecks(call.Limits.Volumes, id.GetChecks()); err != nil {
					return nil, err
				}
			}
			if err := cmp.Or(tx.View().Verify(id.GetChecks()), call.admit(tx)); err != nil {
				return nil, err
			}
			return run(tx)
		})
		call.Replayed = tx.Replayed
		return err
	}}
}

// Once runs a session's change exactly once.
func Once[Reply any](ctx context.Context, p *Pipeline, id *wire.Call, run func(*state.Tx) (*Reply, error)) (*Reply, error) {
	call := CallOf(ctx)
	var result *state.Result
	op := p.once(call, id, &result, func(tx *state.Tx) (proto.Message, error) {
		reply, err := run(tx)
		return any(reply).(proto.Message), err
	})
	if err := p.mutate(op); err != nil {
		return nil, err
	}
	call.Txid = op.txid
	reply := new(Reply)
	return reply, result.Into(any(reply).(proto.Message))
}

// Step is one of a batch's changes.
type Step struct {
	Call *Call
	ID   *wire.Call
	// Run gets the answers to the steps before it.
	Run func(tx *state.Tx, before []*wire.Changed) (*wire.Changed, error)
}

// Batch runs steps in order, each exactly once, with no other change between them. It returns
// the answers up to the first that is refused, and that refusal. It sets the call's Txid,
// and Replayed if any of the steps had run before.
func (p *Pipeline) Batch(ctx context.Context, steps []Step) (answers []*wire.Changed, refusal, err error) {
	call := CallOf(ctx)
	answered := p.inTurn(true, func() {
		for _, s := range steps {
			var result *state.Result
			s.Call.Impatient = call.Impatient
			op := p.once(s.Call, s.ID, &result, func(tx *state.Tx) (proto.Message, error) { return s.Run(tx, answers) })
			for err = state.ErrAgain; errors.Is(err, state.ErrAgain); {
				err = p.stepLocked(op)
			}
			if call.Txid, call.Replayed = op.txid, call.Replayed || s.Call.Replayed; err != nil {
				return
			}
			answer := new(wire.Changed)
			if refusal = result.Into(answer); refusal != nil {
				return
			}
			answers = append(answers, answer)
		}
	})
	return answers, refusal, cmp.Or(answered, err)
}

// Command runs a change that may safely run twice, for a caller with no session.
func Command[Reply any](ctx context.Context, p *Pipeline, run func(*state.Tx) (*Reply, error)) (reply *Reply, err error) {
	call := CallOf(ctx)
	err = p.Background(call.Label, func(tx *state.Tx) (err error) {
		if err = call.admit(tx); err == nil {
			reply, err = run(tx)
		}
		return err
	})
	return reply, cmp.Or(p.Confirm(ctx), err)
}

// Background runs a change that the NameNode makes of its own accord.
func (p *Pipeline) Background(label string, run func(*state.Tx) error) error {
	return p.mutate(&operation{label: label, run: run})
}

// Sleep waits for a time or for wake, and reports whether the call and the pipeline go on.
func (p *Pipeline) Sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	ctx, cancel := p.Within(ctx)
	defer cancel()
	return pace.SleepUntil(ctx, d, wake) && p.life.Err() == nil
}

// Within returns a context that also ends with the pipeline.
func (p *Pipeline) Within(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(p.life, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}
