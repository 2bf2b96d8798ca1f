package page

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/steadfs/steadfs/internal/ops/overview"
)

func TestTheForecastFollowsTheLastDay(t *testing.T) {
	var g growth
	grow := func(hours int, bytesAnHour int64) {
		for range hours * 6 {
			g.add(g.last.at.Add(markEvery), bytesAnHour/6)
		}
	}
	expect := func(free int64, want outlook) {
		t.Helper()
		if diff := cmp.Diff(want, g.forecast(free)); diff != "" {
			t.Error(diff)
		}
	}
	expect(1, outlook{Figure: "…", Grounds: "growth is being measured"})
	grow(100, 600<<30)
	grow(24, 6<<20)
	expect(72*6<<20, outlook{"In 3 days", "the disks took 144 MiB in the last 1 day", "degraded"})
	expect(1<<62, outlook{Figure: "In over 2 years", Grounds: "the disks took 144 MiB in the last 1 day"})
	grow(13, -6<<20)
	expect(1, outlook{Figure: "Not in sight", Grounds: "no growth in the last 1 day"})
	if len(g.marks) > maxMarks+1 {
		t.Errorf("%d marks are kept", len(g.marks))
	}
}

func TestOddOnesOutAreShown(t *testing.T) {
	soon := time.Now().Add(49 * time.Hour)
	nodes := []overview.Node{
		{Name: "nn1", Version: "1", CertificateExpires: soon.AddDate(1, 0, 0)}, {Name: "down"},
		{Name: "dn1", Version: "2", CertificateExpires: soon}, {Name: "dn2", Version: "2"},
	}
	want := []outlook{{"Mixed", "1 on 1, 2 on 2", "degraded"}, {"In 2 days", "dn1’s is the first, on " + soon.Format(time.DateOnly), "down"}}
	if diff := cmp.Diff(want, []outlook{versions(nodes), certificates(nodes)}); diff != "" {
		t.Error(diff)
	}
}
