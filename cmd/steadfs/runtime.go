package main

import (
	"os"
	"runtime"

	"github.com/steadfs/steadfs/internal/config"
)

// shareProcessors is for a process that has the whole cluster on its machine. With
// a thread for every core, each would keep waking threads that find nothing to do.
// A NameNode keeps them all, so that its calls need not wait for its compactions.
func shareProcessors(role string) {
	if os.Getenv("GOMAXPROCS") == "" && role != config.RoleNameNode {
		runtime.GOMAXPROCS(max(runtime.NumCPU()/2, 1))
	}
}
