package fs

import (
	"testing"
	"time"
)

func TestATimeIsLocalAndNeverAhead(t *testing.T) {
	now := time.Date(2026, 3, 2, 10, 0, 0, 0, time.FixedZone("east", 2*60*60))
	for text, ago := range map[string]time.Duration{
		"90m": 90 * time.Minute, "09:30": 30 * time.Minute, "10:30": 23*time.Hour + 30*time.Minute, "09:59:58": 2 * time.Second,
		"2026-03-02T09:00:00": time.Hour, "2026-03-01 10:00": 24 * time.Hour, "2026-03-02T07:00:00Z": time.Hour,
	} {
		if got, err := parseTime(text, now); err != nil || now.Sub(got) != ago {
			t.Errorf("%q gives %v: %v", text, got, err)
		}
	}
	for _, text := range []string{"", "noon", "-5m", "25:00", "14", "0001-01-01T00:00:00Z"} {
		if got, err := parseTime(text, now); err == nil {
			t.Errorf("%q gives %v", text, got)
		}
	}
}
