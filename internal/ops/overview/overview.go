// Package overview answers "is my data safe, and what is wrong?", for the status
// command and the status page alike.
//
// It changes nothing, and takes at most two seconds however many nodes are
// frozen. It calls data safe only on the word of an active NameNode. The JSON
// names of its types are a promise to scripts.
package overview

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/survey"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/local"
)

// Cluster is how a cluster was at one moment.
type Cluster struct {
	Nameservice string  `json:"nameservice"`
	Policy      string  `json:"policy"`
	Election    string  `json:"election"`
	Active      string  `json:"active"`
	Verdict     Verdict `json:"verdict"`
	// Summary gives the verdict's grounds, in a sentence or two.
	Summary string `json:"summary"`
	// Survives and Storage are absent unless an active NameNode has reported, and
	// Survives also where the verdict is Unknown or Mismatched.
	Survives *Losses  `json:"survives,omitempty"`
	Storage  *Storage `json:"storage,omitempty"`
	Nodes    []Node   `json:"nodes"`
	Offers   []Offer  `json:"offers"`
	// Terms is the history of failovers, newest first.
	Terms []Term `json:"terms"`
	// Warnings need attention; Notes are limits of a cluster that is well.
	Warnings []string `json:"warnings"`
	Notes    []string `json:"notes"`
}

// Term says that a NameNode began to serve.
type Term struct {
	Epoch    uint64    `json:"epoch"`
	NameNode string    `json:"namenode"`
	Began    time.Time `json:"began"`
	// From is the NameNode that it took over from; empty if that is itself or unknown.
	From string `json:"from,omitempty"`
}

// findings is what the cluster said.
type findings struct {
	config *config.Config
	// nodes and answers correspond.
	nodes   []config.Node
	answers []*wire.NodeStatus
	offers  []survey.Offer
	// The rest is from the active, if there is one.
	report   *wire.ClusterReport
	sessions []*wire.SessionReport
	space    *wire.Space
	absences *wire.Absences
	err      error
}

// Take asks every node. here is the cluster if it is a local one, or nil.
func Take(ctx context.Context, env daemon.Env, here *local.Cluster) *Cluster {
	f := findings{config: env.Config}
	f.nodes, f.answers, f.offers = survey.Cluster(ctx, env.Endpoint(), env.Config)
	if active := survey.Active(f.answers); active != nil {
		conn := env.Endpoint().Client(f.nodes[slices.Index(f.answers, active)].Address)
		defer conn.Close()
		ctx, cancel := context.WithTimeout(ctx, survey.Patience)
		defer cancel()
		var sessions *wire.Sessions
		var sessionsErr error
		var asking sync.WaitGroup
		asking.Go(func() { sessions, sessionsErr = wire.ListSessions.Call(ctx, conn, &wire.Empty{}) })
		asking.Go(func() { f.space, _ = wire.GetSpace.Call(ctx, conn, &wire.Empty{}) }) // it fails as the report does
		asking.Go(func() { f.absences, _ = wire.GetMaintenance.Call(ctx, conn, &wire.Empty{}) })
		f.report, f.err = wire.Report.Call(ctx, conn, &wire.Empty{})
		asking.Wait()
		f.sessions, f.err = sessions.GetSessions(), cmp.Or(f.err, sessionsErr)
	}
	return f.describe(here)
}

func (f findings) describe(here *local.Cluster) *Cluster {
	c := &Cluster{
		Nameservice: f.config.Nameservice, Policy: f.config.HA.Policy, Election: f.config.HA.Election, Active: survey.Active(f.answers).GetName(),
		Nodes: append(f.daemons(), mounts(f.sessions)...), Offers: offers(f.offers), Terms: Terms(f.report), Warnings: []string{}, Notes: []string{},
	}
	if here != nil {
		c.addLocal(here)
	}
	if f.report != nil {
		c.Storage = NewStorage(f.report)
	}
	c.noteMaintenance(f.absences.GetAbsences())
	c.judge(f)
	return c
}

// Terms returns a report's history of failovers, newest first.
func Terms(report *wire.ClusterReport) []Term {
	terms, before := []Term{}, ""
	for _, t := range report.GetTerms() {
		term := Term{Epoch: t.Epoch, NameNode: t.Namenode, Began: time.Unix(t.Began.GetSeconds(), 0).UTC()}
		if before != t.Namenode {
			term.From = before
		}
		terms, before = append(terms, term), t.Namenode
	}
	slices.Reverse(terms)
	return terms
}

// Printable quotes text that would upset a terminal or a table, or hide in a page.
func Printable(text string) string {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

// Ago says how long ago t was, as in "3 minutes ago".
func Ago(t time.Time) string {
	if time.Since(t) < time.Second { // or ahead, by another host's clock
		return "just now"
	}
	return humanize.Time(t)
}
