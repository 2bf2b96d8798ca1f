package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/steadfs/steadfs/internal/base/ids"
)

// The bounds on the number of JournalNodes.
const (
	MinVoters       = 3
	MaxJournalNodes = 9
)

// Standing is a JournalNode's part in the journal.
type Standing int

// The standings.
const (
	Voter Standing = iota
	// Learner is sent the records, and becomes a Voter once it is in step.
	Learner
	// Departing has no part any more, and is about to be removed.
	Departing
)

// Voters is the JournalNodes among which a majority is counted: their names in
// order, with ", " between. Addresses are no part of it, so a node can move.
type Voters string

const votersSeparator = ", "

// Voters is the set that this config believes in. The journal has the last word.
func (c *Config) Voters() Voters {
	var names []string
	for _, n := range c.JournalNodes {
		if n.Standing == Voter {
			names = append(names, string(n.Name))
		}
	}
	slices.Sort(names)
	return Voters(strings.Join(names, votersSeparator))
}

// Names lists the voters.
func (v Voters) Names() (names []ids.Node) {
	for name := range strings.SplitSeq(string(v), votersSeparator) {
		if name != "" {
			names = append(names, ids.Node(name))
		}
	}
	return names
}

// Has reports whether a JournalNode is a voter.
func (v Voters) Has(name ids.Node) bool { return slices.Contains(v.Names(), name) }

// Mismatch says, with the cure, that a config file lists others than the
// journal's voters, v. file says which file, as in "this config file".
func (v Voters) Mismatch(file string, listed Voters) string {
	return fmt.Sprintf("the journal's voters are %s, but %s lists %s: only 'steadfs member' changes them, "+
		"so list exactly the journal's voters, and restart what was started with another list", v, file, listed)
}
