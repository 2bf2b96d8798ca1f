// Package doctor checks what a cluster needs from one machine's point of view.
//
// It changes nothing but the remembered roster, and every check has a time limit. Whatever is not well
// comes with what to do about it.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/cluster/daemon"
)

// Level is how bad a finding is.
type Level string

// A failure needs an operator now, and a warning before long.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	Failure Level = "failure"
)

// Finding is one result. Scripts may rely on Check and Level.
type Finding struct {
	Check   string `json:"check"`
	Level   Level  `json:"level"`
	Message string `json:"message"`
}

// findings are those of one check.
type findings struct {
	check string
	all   []Finding
}

func (f *findings) add(level Level, format string, args ...any) {
	f.all = append(f.all, Finding{f.check, level, fmt.Sprintf(format, args...)})
}

// orWell returns the findings, or says that all is well if there are none.
func (f *findings) orWell(format string, args ...any) []Finding {
	if len(f.all) == 0 {
		f.add(OK, format, args...)
	}
	return f.all
}

// Patient is a machine and its cluster.
type Patient struct {
	Env daemon.Env
	// Host is as for host.Share.
	Host string
	// ProbeZooKeeper returns the session timeout that one server grants, and whether
	// anyone may change the cluster's znode.
	ProbeZooKeeper func(context.Context, daemon.Env, string) (granted time.Duration, open bool, err error)
}

// Examine runs every check.
func (p Patient) Examine(ctx context.Context) []Finding {
	checks := []func(context.Context) []Finding{p.roster, p.machine, p.certificate, p.cluster, p.zooKeeper}
	results := make([][]Finding, len(checks))
	var running sync.WaitGroup
	for i, check := range checks {
		running.Go(func() { results[i] = check(ctx) })
	}
	running.Wait()
	return slices.Concat(results...)
}
