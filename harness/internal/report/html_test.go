package report

import (
	"strings"
	"testing"
	"time"
)

func TestThePageLeadsWithFailuresAndEndsItsChartsWithTheWork(t *testing.T) {
	r := Result{
		Seconds: 500, Checkers: map[string]string{"a-sound-one": Pass, "space": Fail}, Failures: map[string]string{"space": "<b> is left"},
		Figures: []Figure{{"rate", 123456.7, "a second"}, {"pause", 0.123456, "s"}},
	}
	r.Timeline.Add(9*time.Second, 3*time.Millisecond, 1)
	var page strings.Builder
	if err := r.WriteHTML(&page); err != nil {
		t.Fatal(err)
	}
	rest := page.String()
	for _, want := range []string{"123,457 a second", "0.1235 s", "&lt;b&gt; is left", "a-sound-one", ">10 s<", "2–4 ms"} {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Fatalf("%q is missing, or out of order:\n%s", want, &page)
		}
	}
}
