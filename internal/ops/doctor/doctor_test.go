package doctor

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/version"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/host"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func expect(t *testing.T, got []Finding, level Level, text string) {
	t.Helper()
	if len(got) != 1 || got[0].Level != level || !strings.Contains(got[0].Message, text) {
		t.Errorf("got %v, want one %s that says %q", got, level, text)
	}
}

func TestMixedVersions(t *testing.T) {
	answers := []*wire.NodeStatus{{Name: "dn1", Version: version.Number}, {Name: "dn2", State: wire.StateDown}, {Name: "dn3", Version: "0.0.1"}}
	expect(t, versions(answers[:2]), OK, "1 daemons")
	expect(t, versions(answers), Warning, "dn3 runs 0.0.1")
}

type diskWith struct {
	disk.OS
	free int64
}

func (d diskWith) Space(string) (total, free int64, err error) { return 100 << 30, d.free, nil }

func TestSpaceIsCountedAboveTheReserve(t *testing.T) {
	for free, level := range map[int64]Level{1 << 30: Failure, 10 << 30: Warning, 12 << 30: OK} {
		p := Patient{Env: daemon.Env{Config: config.Default(), Disk: diskWith{free: free}}}
		expect(t, p.disks([]host.Dir{{Path: t.TempDir()}}), level, size(free))
	}
}

func TestCertificates(t *testing.T) {
	dir, p := t.TempDir(), Patient{Env: daemon.Env{Config: &config.Config{Cluster: "ours"}}}
	expect(t, p.certificate(t.Context()), Warning, "security is off")
	p.Env.Config.Security.Credentials = filepath.Join(dir, "bundle")
	authority, err := credentials.NewAuthority(filepath.Join(dir, "authority"), "ours")
	if err == nil {
		_, err = authority.Issue(p.Env.Config.Security.Credentials, credentials.Identity{Name: "web", Role: credentials.Client}, time.Hour)
	}
	if err != nil {
		t.Fatal(err)
	}
	expect(t, p.certificate(t.Context()), Warning, "steadfs cert renew web")
	p.Env.Config.Cluster = "theirs"
	expect(t, p.certificate(t.Context()), Failure, `for cluster "ours"`)
}

func TestZooKeeperServers(t *testing.T) {
	p := Patient{Env: daemon.Env{Config: config.Default()}}
	p.Env.Config.Security.Credentials = t.TempDir()
	// Each server is named for the timeout that it grants.
	p.ProbeZooKeeper = func(_ context.Context, _ daemon.Env, server string) (time.Duration, bool, error) {
		switch server = config.Machine(server); server {
		case "away":
			return 0, false, errors.New("it is away")
		case "open":
			return 2 * time.Second, true, nil
		}
		granted, err := time.ParseDuration(server)
		return granted, false, err
	}
	probe := func(servers ...string) []Finding {
		p.Env.Config.HA.Election, p.Env.Config.HA.ZooKeeper = config.ElectionZooKeeper, servers
		return p.zooKeeper(t.Context())
	}
	expect(t, probe("2s", "2s"), OK, "2s")
	expect(t, probe("2s", "4s"), Warning, "tickTime=500")
	expect(t, probe("1s"), Warning, "maxSessionTimeout=2000")
	expect(t, probe("2s", "away"), Warning, "away")
	expect(t, probe("open", "open"), Warning, "-formatZK -force")
	expect(t, probe("away"), Failure, "away")
}
