package ids

import (
	"slices"
	"strings"
	"testing"
)

func TestEveryPrintedLayoutIsReadOrExplained(t *testing.T) {
	for _, policy := range Policies {
		for _, name := range []string{policy.String(), policy.PolicyName(), strings.ToLower(policy.String())} {
			if got, err := ParsePolicy(name); got != policy {
				t.Errorf("%s: got %v, %v", name, got, err)
			}
		}
		for nodes := 1; nodes < policy.Shards(); nodes++ {
			narrow := policy.Narrowed(nodes)
			if _, err := ParsePolicy(narrow.String()); !slices.Contains(Policies, narrow) && (err == nil || !strings.Contains(err.Error(), "is written as on")) {
				t.Errorf("%s: got %v", narrow, err)
			}
		}
	}
}
