package deploy

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func planOf(servers int) Plan {
	p := Plan{Nameservice: "prod", ZooKeeper: []string{"zk", "::1", "zk2:2182/apps/fs"}, ZooKeeperTLS: true, DataDir: "/var/lib/steadfs", Port: 7400}
	for i := range servers {
		p.Servers = append(p.Servers, fmt.Sprint("host", i+1))
	}
	return p
}

func TestTheLayoutFitsTheHosts(t *testing.T) {
	for servers, want := range map[int]string{3: "2 3 replication", 4: "2 3 replication", 5: "3 5 RS-3-2", 9: "3 5 RS-3-2", 10: "3 5 RS-6-3"} {
		cfg, err := planOf(servers).Config("id")
		if err != nil {
			t.Fatal(err)
		}
		got := fmt.Sprint(len(cfg.NameNodes), len(cfg.JournalNodes), " ", cfg.Storage.Layout.PolicyName())
		if got != want || len(cfg.DataNodes) != servers {
			t.Errorf("%d servers get %s and %d DataNodes, want %s", servers, got, len(cfg.DataNodes), want)
		}
	}
}

func TestMistakesAreRefusedWithACure(t *testing.T) {
	for want, spoil := range map[string]func(*Plan){
		"this has 2: name more":            func(p *Plan) { p.Servers = p.Servers[:2] },
		"named twice: name each host once": func(p *Plan) { p.Clients = []string{"HOST1"} },
		`"a:22" is not a host: give`:       func(p *Plan) { p.Servers[0] = "a:22" },
		`"../a" is not a host`:             func(p *Plan) { p.Servers[0] = "../a" },
		`"0.0.0.0" is not a host`:          func(p *Plan) { p.Servers[0] = "0.0.0.0" },
		"add --zookeeper":                  func(p *Plan) { p.ZooKeeper = nil },
		"not a ZooKeeper server: write":    func(p *Plan) { p.ZooKeeper[0] = "zk:port" },
		"cannot name a cluster: use":       func(p *Plan) { p.Nameservice = "a\nb" },
		"out of range: use":                func(p *Plan) { p.Port = 65530 },
		"needs 5 hosts and there are 3":    func(p *Plan) { p.Layout = "RS-3-2" },
		"write its whole path":             func(p *Plan) { p.DataDir = "~/data" },
		"give the DataNode one of its own": func(p *Plan) { p.Disks = []string{"/var/lib"} },
		"over 1000 hosts: name fewer":      func(p *Plan) { *p = planOf(1001) },
	} {
		p := planOf(3)
		spoil(&p)
		if _, err := p.Config("id"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func write(t *testing.T, p Plan) (out string, cfg *config.Config, err error) {
	t.Helper()
	if cfg, err = p.Config("id"); err != nil {
		t.Fatal(err)
	}
	out = t.TempDir()
	return out, cfg, p.Write(out, cfg)
}

func TestEachHostGetsThePlanAndItsOwnRole(t *testing.T) {
	p := planOf(3)
	p.Servers[2], p.Clients, p.Disks = "fd00::3", []string{"web"}, []string{`/data/"1" \ é`, "/data/2"}
	out, want, err := write(t, p)
	if err != nil {
		t.Fatal(err)
	}
	roles := map[string]credentials.Role{out: credentials.Admin, HostDir(out, "host1"): credentials.Node, HostDir(out, "fd00::3"): credentials.Node, HostDir(out, "web"): credentials.Client}
	for dir, role := range roles {
		got, err := config.Load(filepath.Join(dir, "steadfs.toml"))
		if err != nil {
			t.Fatal(err)
		}
		want.Security.Credentials = filepath.Join(dir, credentials.BundleDir)
		if diff := cmp.Diff(want, got, cmpopts.IgnoreUnexported(config.Config{})); diff != "" {
			t.Errorf("%s: %s", dir, diff)
		}
		bundle := credentials.At(got.Security.Credentials)
		if err := bundle.Check("id"); err != nil || bundle.Certificate().Role != role {
			t.Errorf("%s has the role %q (%v), want %s", dir, bundle.Certificate().Role, err, role)
		}
	}
}

func TestAFailureLeavesNothing(t *testing.T) {
	p := planOf(3)
	p.Disks = []string{"/data", "/data"}
	out, _, err := write(t, p)
	if left, _ := os.ReadDir(out); err == nil || len(left) > 0 {
		t.Errorf("got %v, and %v is left", err, left)
	}
}
