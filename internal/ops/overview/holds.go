package overview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// maxHoldsNamed is how many holds one warning names.
const maxHoldsNamed = 3

// Hold keeps deleted data on the DataNodes, so that a backup can be restored.
type Hold struct {
	ID    uint64    `json:"id"`
	Label string    `json:"label"`
	Taken time.Time `json:"taken"`
	Until time.Time `json:"until"`
	// KeptBytes are those of shards that no file needs any more.
	KeptBytes int64 `json:"kept_bytes"`
}

func holds(r *wire.ClusterReport) []Hold {
	all := []Hold{}
	for _, h := range r.Holds {
		all = append(all, Hold{h.Id, string(h.Label), h.Taken.Value().UTC(), h.Until.Value().UTC(), h.Kept})
	}
	return all
}

// HeldBytes is what dropping every hold would free.
func (s *Storage) HeldBytes() (total int64) {
	for _, h := range s.Holds {
		total += h.KeptBytes
	}
	return total
}

// HoldsAdvice names the holds to an operator who needs space, and is "" without
// any. Even one that keeps nothing yet matters, as it will keep what is deleted next.
func (s *Storage) HoldsAdvice() string {
	if len(s.Holds) == 0 {
		return ""
	}
	largest := slices.SortedStableFunc(slices.Values(s.Holds), func(a, b Hold) int { return cmp.Compare(b.KeptBytes, a.KeptBytes) })
	var named []string
	for _, h := range largest[:min(len(largest), maxHoldsNamed)] {
		named = append(named, fmt.Sprintf("hold %d (%s) keeps %s until %s", h.ID, Printable(h.Label), size(h.KeptBytes), h.Until.Format(time.DateOnly)))
	}
	if more := len(largest) - len(named); more > 0 {
		named = append(named, fmt.Sprintf("%d more keep the rest of %s", more, size(s.HeldBytes())))
	}
	return "deleting a file frees no space while a hold covers it: " + strings.Join(named, ", ") +
		"; 'steadfs admin holds drop ID' frees that, and its backup then no longer restores whole"
}
