package harness_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

// TestCSISanity runs Kubernetes' own suite: against a controller and a node as the chart has
// them, and against one driver that is both.
func TestCSISanity(t *testing.T) {
	sanity := filepath.Join(t.TempDir(), "csi-sanity")
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", sanity, "github.com/kubernetes-csi/csi-test/v5/cmd/csi-sanity")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	type spec struct {
		ContainerHierarchyTexts []string
		LeafNodeText, State     string
		Failure                 struct{ Message string }
	}
	reports := map[string][]struct{ SpecReports []spec }{}
	result := perform(t, rig.Scenario{Name: "csi-sanity", Needs: []rig.Need{rig.Root}, Run: func(r *rig.T) {
		c := r.Cluster(rig.Options{})
		serve := func(credentials string, flags ...string) string {
			socket := filepath.Join(r.NewDir("d"), "s")
			r.Start(append([]string{"env", config.CredentialsVariable + "=" + credentials, r.Binary, "csi", "--config", c.ConfigPath(), "--endpoint", "unix://" + socket}, flags...)...)
			r.Await("the driver", func() bool { _, err := os.Stat(socket); return err == nil })
			return "unix://" + socket
		}
		both := serve("", "--node-id", "both")
		for name, endpoints := range map[string][2]string{"apart": {serve(""), serve(r.NewDir("none"), "--node-id", "node")}, "together": {both, both}} {
			dir := r.NewDir(name)
			r.Check(name, r.Run(sanity, "--csi.controllerendpoint", endpoints[0], "--csi.endpoint", endpoints[1], "--ginkgo.seed=1", "--ginkgo.no-color",
				"--csi.mountdir", dir+"/target", "--csi.stagingdir", dir+"/staging", "--ginkgo.json-report", dir+"/report").Err())
			text, err := os.ReadFile(dir + "/report")
			r.Must(err)
			report := reports[name]
			r.Must(json.Unmarshal(text, &report))
			reports[name] = report
		}
		var volumes []any
		c.Steadfs("volume", "list", "--json").OK().JSON(&volumes)
		r.Expect("nothing-left", len(volumes) == 1, "the volumes are %v", volumes)
	}}, config.ElectionFile)
	for checker, why := range result.Failures {
		t.Errorf("%s: %s", checker, why)
	}
	// Fewer would mean that a capability has gone, as the suite skips what a driver does not offer.
	for name, least := range map[string]int{"apart": 80, "together": 72} {
		passed := 0
		for _, suite := range reports[name] {
			for _, s := range suite.SpecReports {
				if s.State == "passed" {
					passed++
				} else if s.State != "skipped" && s.State != "pending" {
					t.Errorf("%s: %s %s: %s", name, strings.Join(s.ContainerHierarchyTexts, " "), s.LeafNodeText, s.Failure.Message)
				}
			}
		}
		if t.Logf("%s: %d cases pass", name, passed); passed < least {
			t.Errorf("%s: want at least %d", name, least)
		}
	}
}
