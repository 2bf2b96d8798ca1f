// Command floor measures the least that durable changes can cost on this machine:
//
//	sudo go run ./harness/floor SCRATCH COMMAND...
//
// It runs COMMAND with a mount as its last argument. The mount keeps its files in memory.
// For each change that SteadFS commits it sends a record over TLS to a leader, which has
// two more processes sync it in SCRATCH. Nothing else is done: there is no third copy, no
// standby, no checksum and no state. It takes one commit at a time, so only workloads of one
// process that change files mean anything.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/steadfs/steadfs/internal/base/sysmon"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/ops/local"
)

// nodeName is the first word of a child's command line.
const nodeName = "steadfs-floor-node"

func main() {
	_ = sysmon.Relax() // this and the processors are as in a local cluster
	runtime.GOMAXPROCS(runtime.NumCPU() + 4)
	var err error
	switch args := os.Args[1:]; {
	case os.Args[0] == nodeName:
		runtime.GOMAXPROCS(1)
		err = runNode(args[0], args[1], args[2:])
	case len(args) < 2:
		err = errors.New("give a scratch directory on the disk to measure, and a command")
	default:
		err = run(args[0], args[1:])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "floor:", err)
		os.Exit(1)
	}
}

func run(scratch string, command []string) (err error) {
	dir, err := os.MkdirTemp(scratch, "floor-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if err := credentials.Provide(filepath.Join(dir, "authority"), bundleIn(dir), cluster); err != nil {
		return err
	}
	var ports local.Ports
	defer ports.Close()
	addresses := make([]string, 3) // the leader's comes first
	for i := range addresses {
		if addresses[i], err = ports.Next(); err != nil {
			return err
		}
	}
	for _, words := range [][]string{addresses, addresses[1:2], addresses[2:]} {
		node := &exec.Cmd{
			Path: "/proc/self/exe", Args: append([]string{nodeName, dir}, words...), Stderr: os.Stderr,
			SysProcAttr: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL},
		}
		if err := node.Start(); err != nil {
			return err
		}
		defer func() {
			_ = node.Process.Kill()
			_ = node.Wait() // it reports the kill
		}()
	}
	leader, err := dial(dir, addresses[0])
	if err != nil {
		return err
	}
	mount := filepath.Join(dir, "mount")
	return withMount(mount, leader, func() error {
		c := exec.Command(command[0], append(command[1:], mount)...)
		c.Stdin, c.Stdout, c.Stderr = os.Stdin, os.Stdout, os.Stderr
		return c.Run()
	})
}
