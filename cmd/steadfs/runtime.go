package main

import (
	"os"
	"runtime"

	"github.com/steadfs/steadfs/internal/cluster/config"
)

// shareProcessors is for a process that has the whole cluster on its machine. With
// a thread for every core, each would keep waking threads that find nothing to do.
// A NameNode keeps them all, so that its calls need not wait for its compactions,
// and a mount gets some spare, as its readers hold theirs while they wait for the kernel.
func shareProcessors(role string) {
	switch {
	case os.Getenv("GOMAXPROCS") != "" || role == config.RoleNameNode:
	case role == config.RoleMount:
		runtime.GOMAXPROCS(max(runtime.NumCPU(), 4))
	default:
		runtime.GOMAXPROCS(max(runtime.NumCPU()/2, 1))
	}
}
