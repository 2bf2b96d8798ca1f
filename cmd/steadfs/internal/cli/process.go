package cli

import (
	"bytes"
	"context"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/internal/base/doze"
	"github.com/steadfs/steadfs/internal/base/seat"
	"github.com/steadfs/steadfs/internal/base/sysmon"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/ops/local"
)

// shared keeps a process that tries again to enlist from adding to its processors each time.
var shared sync.Once

// Enlist lets up and down find this process, if its cluster is a local one.
func Enlist(cmd *cobra.Command, r local.Record) (leave func(), err error) {
	path, err := ConfigPath(cmd)
	cluster, ok := local.Of(path)
	tunes := os.Getenv("GOMAXPROCS") == ""
	if tunes && (ok || r.Role == config.RoleMount) {
		shared.Do(func() { shareProcessors(r.Role) })
	}
	if !ok {
		return func() {}, err
	}
	unlist, err := cluster.Enlist(r)
	if err != nil || !tunes {
		return unlist, err
	}
	rise := Beside(cmd.Context(), seat.Run)
	if r.Role == config.RoleMount { // its work comes from the kernel, and would not end a doze
		return func() { rise(); unlist() }, nil
	}
	most := doze.Idle
	if r.Role == config.RoleNameNode { // a commit changes hands four times there
		most = doze.Light
	}
	wake := Beside(cmd.Context(), most.Run)
	return func() { wake(); rise(); unlist() }, nil
}

// DumpStacksOnSignal writes every goroutine's stack to log at each SIGUSR2.
func DumpStacksOnSignal(log io.Writer) (stop func()) {
	asked := make(chan os.Signal, 1)
	signal.Notify(asked, syscall.SIGUSR2)
	go func() {
		for range asked {
			var stacks bytes.Buffer // one write, so that log lines do not split it
			_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1)
			_, _ = stacks.WriteTo(log)
		}
	}()
	return func() {
		signal.Stop(asked)
		close(asked)
	}
}

// shareProcessors is for any mount, and for a daemon that has the whole cluster on its machine.
// With a thread for every core, each would keep waking threads that find nothing to do.
// A NameNode may have them all, so that its calls need not wait for its compactions,
// and a mount and a DataNode get some spare, as their readers hold theirs while they wait for the kernel.
// The monitor is relaxed where system calls come one at a time. A stalled
// sync then delays a JournalNode's other answers by up to 30 ms, well within a confirmation's 100.
func shareProcessors(role string) {
	switch role {
	case config.RoleNameNode:
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0)) // or Go would fit it to a seat
	case config.RoleMount:
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 4)
	case config.RoleDataNode:
		runtime.GOMAXPROCS(max(runtime.NumCPU(), 4))
	default:
		runtime.GOMAXPROCS(max(runtime.NumCPU()/2, 1))
	}
	if role != config.RoleNameNode && role != config.RoleDataNode { // those wait for several reads at once
		_ = sysmon.Relax() // only root may
	}
}

// Beside runs work until ctx ends or stop is called, which waits for it.
func Beside(ctx context.Context, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}
