// Package sysmon makes the Go runtime's monitor thread wake less often.
//
// That thread looks every 20 µs for a goroutine that sleeps in a system call, to give its processor
// to another. A process that makes one such call for each request pays several switches of thread for
// each. With slack on its timer the monitor looks about every 4 ms, and a sleeping goroutine keeps
// its processor for up to two looks. Only speed depends on this.
package sysmon

import (
	"errors"
	"os"
	"runtime"
	"strconv"
	"sync"
	"time"
)

const (
	// slack is a tick of most kernels, so the monitor wakes with an interrupt that comes anyway.
	slack = 4 * time.Millisecond
	// A thread for each processor and spareThreads more are started first, as one that the monitor started would inherit the slack.
	spareThreads = 8
)

// Relax needs CAP_SYS_NICE.
func Relax() error {
	id, err := thread()
	if err != nil {
		return err
	}
	startThreads(runtime.GOMAXPROCS(0) + spareThreads)
	return os.WriteFile("/proc/"+id+"/timerslack_ns", []byte(strconv.FormatInt(slack.Nanoseconds(), 10)), 0)
}

// thread is the monitor's id. The runtime starts it first, and the kernel lists threads by age.
func thread() (string, error) {
	dir, err := os.Open("/proc/self/task")
	if err != nil {
		return "", err
	}
	names, err := dir.Readdirnames(2)
	if err = errors.Join(err, dir.Close()); err != nil {
		return "", err
	}
	return names[1], nil
}

// startThreads leaves the runtime with at least so many.
func startThreads(n int) {
	var started sync.WaitGroup
	started.Add(n)
	for range n {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			started.Done()
			started.Wait()
		}()
	}
	started.Wait()
}
