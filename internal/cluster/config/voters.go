package config

import (
	"fmt"
	"slices"
	"strings"
)

// Voters is the JournalNodes among which a majority is counted: their names in
// order, with ", " between. Addresses are no part of it, so a node can move.
type Voters string

// Voters is the set that this file believes in. The journal has the last word.
func (c *Config) Voters() Voters {
	var names []string
	for _, n := range c.JournalNodes {
		names = append(names, string(n.Name))
	}
	slices.Sort(names)
	return Voters(strings.Join(names, ", "))
}

// Mismatch says, with the cure, that a config file lists others than the
// journal's voters, v. file says which file, as in "this config file".
func (v Voters) Mismatch(file string, listed Voters) string {
	return fmt.Sprintf("the journal's voters are %s, but %s lists %s: JournalNodes cannot be added, removed or renamed, "+
		"so list exactly the journal's voters in every config file, and restart what was started with another list", v, file, listed)
}
