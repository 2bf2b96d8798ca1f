package host

import (
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/internal/cluster/config"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// The addresses are literals, which are neither looked up nor dialled.
func TestAHostsShare(t *testing.T) {
	for _, c := range []struct{ first, second, named, want string }{
		{"127.0.0.1", "127.0.0.2", "", "dn1 dn2 "},
		{"127.0.0.1", "127.0.0.2", "127.0.0.2", "dn2 "},
		{"203.0.113.1", "203.0.113.2", "", "no daemon: run this on one of 203.0.113.1, 203.0.113.2"},
		{"127.0.1.1", "203.0.113.2", "", "other machines cannot reach: give it its real address"},
	} {
		cfg := &config.Config{DataNodes: []config.DataNode{{Name: "dn1", Address: c.first + ":1"}, {Name: "dn2", Address: c.second + ":1"}}}
		nodes, err := Share(t.Context(), cfg, c.named)
		got := ""
		for _, n := range nodes {
			got += string(n.Name) + " "
		}
		if got != c.want && (err == nil || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%+v: got %q and %v", c, got, err)
		}
	}
}
