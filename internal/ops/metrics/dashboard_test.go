package metrics

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"
)

// A test of the mount command holds the manual's list to exactly what is served.
func TestTheDashboardUsesOnlyMetricsThatExist(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/monitoring.md")
	if err != nil {
		t.Fatal(err)
	}
	text, err := os.ReadFile("../../../docs/grafana.json")
	if err != nil {
		t.Fatal(err)
	}
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	if err := json.Unmarshal(text, &dashboard); err != nil || len(dashboard.Panels) == 0 {
		t.Fatalf("there are no panels: %v", err)
	}
	metric := regexp.MustCompile(`(steadfs_\w+)(\{nameservice="\$nameservice")?`)
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			used := metric.FindAllStringSubmatch(target.Expr, -1)
			if len(used) == 0 {
				t.Errorf("%q has a query with no metric", panel.Title)
			}
			for _, m := range used {
				if !strings.Contains(string(manual), "`"+m[1]+"`") || m[2] == "" {
					t.Errorf("%q uses %s, which is not served, or not for one cluster", panel.Title, m[1])
				}
			}
		}
	}
}
