package mount

import (
	"context"
	"maps"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/fuse"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/metrics"
	"github.com/steadfs/steadfs/internal/ops/site"
)

// everyRole answers as an active NameNode that is also a DataNode.
type everyRole struct{}

func (everyRole) Call(_ context.Context, _ string, _, reply proto.Message) error {
	if status, ok := reply.(*wire.NodeStatus); ok {
		status.Role, status.State, status.Store = config.RoleNameNode, wire.StateActive, new(wire.StoreStatus)
	}
	if listed, ok := reply.(*wire.VolumesReply); ok {
		listed.Volumes = []*wire.VolumeInfo{{Path: []byte("/\xff"), Usage: &wire.Usage{Quota: 1, InodeLimit: 1}}}
	}
	if report, ok := reply.(*wire.ClusterReport); ok {
		report.CallsByMethod = map[string]uint64{"Lookup": 1}
	}
	return nil
}

func metricNames(text []byte) []string {
	names := map[string]bool{}
	for _, name := range regexp.MustCompile(`steadfs_[a-z_]+`).FindAll(text, -1) {
		names[string(name)] = true
	}
	return slices.Sorted(maps.Keys(names))
}

func TestTheManualAndTheAlertsNameRealMetrics(t *testing.T) {
	env := daemon.Env{Config: config.Default()}
	env.Config.Security.Credentials = t.TempDir()
	scraped := httptest.NewRecorder()
	for _, source := range []metrics.Source{metrics.Daemon(everyRole{}), mountMetrics(func() fuse.Stats { return fuse.Stats{} })} {
		s := site.New(env, "node", "role", func(context.Context) bool { return true }, source)
		s.Metrics.ServeHTTP(scraped, httptest.NewRequest("GET", "/metrics", nil))
	}
	served := metricNames(scraped.Body.Bytes())
	namedIn := func(path string) []string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return metricNames(text)
	}
	if diff := cmp.Diff(served, namedIn("../../../../docs/monitoring.md")); diff != "" {
		t.Errorf("-served +documented:\n%s", diff)
	}
	for _, name := range namedIn("../../../../docs/alerts.yml") {
		if !slices.Contains(served, name) {
			t.Errorf("an alert uses %s, which is not served", name)
		}
	}
}
