package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/pprof"
)

// profileIfAsked profiles the process, into the directory that $STEADFS_PROFILES
// names. Every process that `up` starts inherits the variable.
func profileIfAsked(log io.Writer) (stop func()) {
	dir := os.Getenv("STEADFS_PROFILES")
	if dir == "" || len(os.Args) < 2 {
		return func() {}
	}
	f, err := os.Create(filepath.Join(dir, fmt.Sprintf("%s-%d.pprof", filepath.Base(os.Args[1]), os.Getpid())))
	if err == nil {
		err = pprof.StartCPUProfile(f)
	}
	return func() {
		pprof.StopCPUProfile()
		if err := errors.Join(err, f.Close()); err != nil {
			fmt.Fprintf(log, "steadfs: no profile: %v; set $STEADFS_PROFILES to a directory that you can write\n", err)
		}
	}
}
