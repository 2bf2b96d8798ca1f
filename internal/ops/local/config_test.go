package local

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steadfs/steadfs/internal/cluster/config"
)

// occupy listens at a node's address, as a stranger would.
func (f *fixture) occupy(address string) {
	listener, err := net.Listen("tcp", address)
	f.must(err)
	f.Cleanup(func() { _ = listener.Close() })
}

func TestGrowingKeepsEveryNodeAndGivesNoPortTwice(t *testing.T) {
	f := newFixture(t)
	before := f.cfg.Nodes()
	f.ports.Close()
	f.reconfigure(UpOptions{DataNodes: 3, Backups: new(2)})
	if diff := cmp.Diff(before, f.cfg.Nodes()[:len(before)]); diff != "" {
		t.Errorf("the old nodes changed:\n%s", diff)
	}
	var ports []int
	for _, address := range addresses(f.cfg) {
		ports = append(ports, portOf(*address))
	}
	for i, first := range offerPorts(f.cfg) {
		for step := range f.cfg.DataNodes[i].Ports() {
			ports = append(ports, first+step)
		}
	}
	slices.Sort(ports)
	if len(f.cfg.Hosts()) != 3 || ports[0] < lowestPort || len(slices.Compact(slices.Clone(ports))) != len(ports) {
		t.Errorf("%d offers, on the ports %v", len(f.cfg.Hosts()), ports)
	}
	if r := f.reconfigure(UpOptions{DataNodes: 1}); len(f.cfg.DataNodes) != 3 || len(r.Notes) != 1 {
		t.Errorf("asking for fewer left %d DataNodes, with the notes %q", len(f.cfg.DataNodes), r.Notes)
	}
}

func TestANewNodeTakesNoNameOrDirectoryThatIsInUse(t *testing.T) {
	cfg := &config.Config{DataNodes: []config.DataNode{{Name: "dn3", Dirs: []string{"/disks/dn4"}}, {Name: "other", Dirs: []string{"other"}}}}
	if GrowDataNodes(cfg, 3); cfg.DataNodes[2].Name != "dn5" {
		t.Errorf("the new one is %s", cfg.DataNodes[2].Name)
	}
}

func TestOnlyADataNodeMovesOffATakenPortWhileOthersRun(t *testing.T) {
	f := newFixture(t)
	f.reconfigure(UpOptions{Backups: new(1)})
	f.launch(f.job("nn1"))
	old := f.cfg
	f.occupy(old.DataNodes[0].Address)
	r := f.reconfigure(UpOptions{})
	if f.cfg.DataNodes[0].Address == old.DataNodes[0].Address || !r.WasRunning || !strings.Contains(strings.Join(r.Notes, ""), "dn1 has a new port") {
		t.Errorf("dn1 did not move: %+v", r)
	}
	if diff := cmp.Diff(offerPorts(old), offerPorts(f.cfg)); diff != "" {
		t.Errorf("its offer moved from where nn1 looks for it:\n%s", diff)
	}

	f.occupy(old.JournalNodes[0].Address)
	f.refuses(f.configure(t.Context(), UpOptions{}, &f.ports, new(UpResult)), "where the running nodes expect jn1")
	_, err := f.Down()
	f.must(err)
	if f.reconfigure(UpOptions{}); f.cfg.JournalNodes[0].Address == old.JournalNodes[0].Address {
		t.Error("jn1 did not move once the cluster was down")
	}
}

func TestWhatRunningNodesWouldNotLearnOfIsRefused(t *testing.T) {
	f := newFixture(t)
	f.launch(f.job("nn1"))
	for want, o := range map[string]UpOptions{
		"the election cannot change":          {ZooKeeper: []string{"127.0.0.1:2181"}},
		"the offers of backups cannot change": {Backups: new(1)},
	} {
		f.refuses(f.configure(t.Context(), o, &f.ports, new(UpResult)), want)
	}
	f.reconfigure(UpOptions{ZooKeeper: []string{}, Backups: new(0)}) // as it is already
}

func TestOptionsThatContradictThePolicyAreRefused(t *testing.T) {
	zooKeeper := []string{"127.0.0.1:2181"}
	for _, c := range []struct {
		policy string
		o      UpOptions
		want   string
	}{
		{config.PolicyReplicated, UpOptions{ZooKeeper: zooKeeper, Backups: new(1)}, ""},
		{config.PolicyReplicated, UpOptions{Policy: config.PolicyStandalone}, "steadfs convert standalone"},
		{config.PolicyReplicated, UpOptions{DataNodes: config.MaxPlaces, Backups: new(2)}, "lower --colocated-backups"},
		{config.PolicySharedStore, UpOptions{ZooKeeper: zooKeeper}, "elects by the lock"},
		{config.PolicyStandalone, UpOptions{ZooKeeper: zooKeeper}, "has no election"},
		{config.PolicyStandalone, UpOptions{Backups: new(1)}, "has no standby"},
		{config.PolicyStandalone, UpOptions{Backups: new(0)}, ""},
	} {
		cfg := config.Default()
		SetPolicy(cfg, c.policy)
		if err := checkPolicy(cfg, c.o); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s with %+v gave %v, not %q", c.policy, c.o, err, c.want)
		}
	}
}

func TestUpWritesNothingWhereItWouldHarmOrHideFiles(t *testing.T) {
	f := &fixture{T: t, Cluster: Cluster{Dir: t.TempDir()}}
	_, err := f.Up(t.Context(), UpOptions{Mountpoint: resolveExisting(filepath.Dir(f.Dir))})
	f.refuses(err, "would hide the cluster's own directory")
	f.must(os.WriteFile(filepath.Join(f.Dir, "thesis.txt"), nil, 0o600))
	_, err = f.Up(t.Context(), UpOptions{Mountpoint: t.TempDir()})
	f.refuses(err, `is not empty (it holds "thesis.txt")`)
	if entries, _ := os.ReadDir(f.Dir); len(entries) != 1 {
		t.Errorf("the directory now holds %v", entries)
	}
}
