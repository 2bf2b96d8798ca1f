// Package scenario holds the stories that `steadfs harness run` tells.
//
// Each family has a file, whose init function calls register. A story should be
// short and read like its one sentence; what several need belongs in rig.
package scenario

import (
	"slices"
	"strings"

	"github.com/steadfs/steadfs/harness/internal/chaos"
	"github.com/steadfs/steadfs/harness/internal/rig"
)

var all = chaos.Marathons()

func register(family ...rig.Scenario) { all = append(all, family...) }

// All lists the scenarios by name.
func All() []rig.Scenario {
	return slices.SortedFunc(slices.Values(all), func(a, b rig.Scenario) int { return strings.Compare(a.Name, b.Name) })
}
