// Package fence makes sure that a deposed NameNode has stopped serving.
//
// It is first asked to step down. If it does not, the configured methods run in
// order, each under the fence timeout, until one succeeds.
package fence

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	methodEpoch = "epoch"
	// briefPatience is all that a step-down gets when giving up on it harms nothing.
	briefPatience = 100 * time.Millisecond
	// lostPatience is all that it gets when calls are already waiting, too.
	lostPatience = 10 * time.Millisecond
)

// Target is a NameNode to fence.
type Target struct {
	config.NameNode
	Conn rpc.Caller
	// Silent says that it is already known not to answer, so it is not waited for.
	Silent bool
	// Lost says that the JournalNodes no longer hear it.
	Lost bool
	// Force runs the methods even if it steps down.
	Force bool
}

// Harmless reports whether fencing leaves a NameNode running, so that a false alarm
// costs only a pause.
func Harmless(cfg *config.Config) bool { return cfg.HA.Fencing[0] == methodEpoch }

// Ask tells a NameNode to become standby under number, and waits for so long.
func Ask(ctx context.Context, conn rpc.Caller, number ids.Election, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := wire.Transition.Call(ctx, conn, &wire.TransitionRequest{Election: uint64(number)})
	if errors.Is(err, context.DeadlineExceeded) {
		return errs.Unavailable.Errorf("no answer within %s", patience)
	}
	return err
}

// Depose asks target to step down, and forces it if it does not. If target has
// obeyed a higher number the error is errs.Fenced, and nothing is forced.
func Depose(ctx context.Context, env daemon.Env, target Target, number ids.Election) error {
	patience := env.Config.HA.HealthTimeout.Duration
	switch harmless := Harmless(env.Config); {
	case harmless && target.Lost:
		patience = lostPatience
	case harmless || target.Silent:
		patience = min(patience, briefPatience)
	}
	err := Ask(ctx, target.Conn, number, patience)
	if err == nil && !target.Force || errors.Is(err, errs.Fenced) || ctx.Err() != nil {
		return err
	}
	env.Log.Info("fencing", "namenode", target.Name, "step-down-error", err)
	return force(ctx, env, target.NameNode)
}

// force runs the configured methods against target.
func force(ctx context.Context, env daemon.Env, target config.NameNode) error {
	var failures []string
	for _, method := range env.Config.HA.Fencing {
		name, argument, _ := strings.Cut(method, "(")
		err := try(ctx, env, target, name, strings.TrimSuffix(argument, ")"))
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err == nil {
			env.Log.Info("fenced", "namenode", target.Name, "method", name)
			return nil
		}
		env.Log.Warn("a fencing method failed", "namenode", target.Name, "method", name, "error", err)
		failures = append(failures, fmt.Sprintf("%s: %v", name, err))
	}
	return fmt.Errorf(`cannot fence %s (%s): repair a method, start %[1]s again, or add "epoch" to fencing in [ha]`, target.Name, strings.Join(failures, "; "))
}

func try(ctx context.Context, env daemon.Env, target config.NameNode, name, argument string) (err error) {
	timeout := env.Config.HA.FenceTimeout.Duration
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch name {
	case methodEpoch: // the promotion itself takes a new epoch
	case "shell":
		err = shell(ctx, env.Config, target, argument)
	case "sshfence":
		err = sshKill(ctx, env, target, argument)
	default:
		err = errors.New("there is no such method")
	}
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("not finished within the fence-timeout of %s", timeout)
	}
	return err
}

// Retired fences a NameNode that is no longer in the config file. With no
// address to go by, only the epoch can.
func Retired(cfg *config.Config, name ids.Node) error {
	if slices.Contains(cfg.HA.Fencing, methodEpoch) {
		return nil
	}
	return fmt.Errorf(`cannot fence %q, which was last active and is not in the config file: put it back, or add "epoch" to fencing in [ha]`, name)
}
