package admin

import (
	"testing"
	"time"
)

func TestSinceTakesAgesAndTimes(t *testing.T) {
	now := time.Date(2026, 5, 3, 12, 0, 0, 0, time.FixedZone("", 2*3600))
	for text, want := range map[string]string{
		"90m": "2026-05-03 08:30:00", "2d": "2026-05-01 10:00:00", "2026-05-01": "2026-04-30 22:00:00",
		"2026-05-01 14:30": "2026-05-01 12:30:00", "2026-05-01 14:30:05": "2026-05-01 12:30:05", "2026-05-01T14:30:05Z": "2026-05-01 14:30:05",
		"01/05/2026": "", "-1h": "", "yesterday": "",
	} {
		if got, err := parseSince(text, now); (err != nil) != (want == "") || err == nil && got.UTC().Format(time.DateTime) != want {
			t.Errorf("%q gives %v, %v; want %q", text, got, err, want)
		}
	}
}
