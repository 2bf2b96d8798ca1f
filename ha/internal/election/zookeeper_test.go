package election_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/steadfs/steadfs/ha/internal/election"
	"github.com/steadfs/steadfs/ha/internal/hatest"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/testkit/simnet"
	"github.com/steadfs/steadfs/internal/testkit/zkserver/zktest"
)

func openZooKeeper(t *testing.T, cfg *config.Config, network rpc.Network, name ids.Node) election.Election {
	e := election.OpenZooKeeper(daemon.Env{Config: cfg, Name: name, Network: network, Log: hatest.Log(t)})
	t.Cleanup(e.Close)
	return e
}

// severable is a network that can be cut for good.
type severable struct {
	rpc.TCP
	life context.Context
}

func (s severable) Dial(ctx context.Context, address string) (net.Conn, error) {
	if err := s.life.Err(); err != nil {
		return nil, err
	}
	conn, err := s.TCP.Dial(ctx, address)
	if err == nil {
		context.AfterFunc(s.life, func() { _ = conn.Close() })
	}
	return conn, err
}

// dozing is a network that loses all that the first session sends. The dial before it asks whether the server serves.
type dozing struct {
	rpc.TCP
	dials atomic.Int32
}

func (d *dozing) Dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := d.TCP.Dial(ctx, address)
	if err == nil && d.dials.Add(1) == 2 {
		conn = mute{conn}
	}
	return conn, err
}

// firstFreezes is a network on which the first server freezes just after it has said that it
// serves. Until then no other answers.
type firstFreezes struct {
	rpc.TCP
	first string
	dials atomic.Int32
}

func (f *firstFreezes) Dial(ctx context.Context, address string) (net.Conn, error) {
	if address != f.first && f.dials.Load() < 2 {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	conn, err := f.TCP.Dial(ctx, f.first)
	if err == nil && address == f.first && f.dials.Add(1) > 1 {
		conn = mute{conn}
	}
	return conn, err
}

type mute struct{ net.Conn }

func (mute) Write(p []byte) (int, error) { return len(p), nil }

// stranger is a plain ZooKeeper client with no credentials.
func stranger(t *testing.T, cfg *config.Config) *zk.Conn {
	t.Helper()
	conn, events, err := zk.Connect(cfg.HA.ZooKeeper, time.Minute, zk.WithLogger(log.New(io.Discard, "", 0)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		conn.Close()
		for open := true; open; {
			_, open = <-events
		}
	})
	return conn
}

func TestZooKeeper(t *testing.T) {
	server := zktest.Start(t)
	ours, theirs := bundles(t), bundles(t)
	clusters := 0
	fresh := func() *config.Config {
		clusters++
		cfg := hatest.Config(2)
		cfg.Nameservice, cfg.HA.ZooKeeper, cfg.HA.SessionTimeout.Duration = fmt.Sprint("ns", clusters), server.Addresses(), time.Minute
		return cfg
	}
	must := func(t *testing.T, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	testContract(t, func(t *testing.T) func(ids.Node) election.Election {
		cfg := fresh()
		return func(name ids.Node) election.Election { return openZooKeeper(t, cfg, rpc.TCP{}, name) }
	})

	t.Run("expiry frees the lock and keeps the breadcrumb", func(t *testing.T) {
		cfg := fresh()
		brief := *cfg
		brief.HA.SessionTimeout.Duration = 2 * time.Second
		life, sever := context.WithCancel(t.Context())
		one, two := openZooKeeper(t, &brief, severable{life: life}, "nn1"), openZooKeeper(t, cfg, rpc.TCP{}, "nn2")
		swap(t, one, held)
		sever()
		awaitState(t, two, election.State{Number: 1, Breadcrumb: "nn1"})
		_, err := one.Look(t.Context())
		wantError(t, err, errs.Unavailable, "cannot reach ZooKeeper")
	})

	t.Run("a command outlasts a server that sleeps on its session", func(t *testing.T) {
		must(t, election.FormatZooKeeper(t.Context(), fresh(), new(dozing), false))
	})

	t.Run("a command outlasts a server that freezes as it connects", func(t *testing.T) {
		cfg := fresh()
		cfg.HA.ZooKeeper = append(cfg.HA.ZooKeeper, "second:2181")
		must(t, election.ProbeZooKeeper(t.Context(), cfg, &firstFreezes{first: cfg.HA.ZooKeeper[0]}))
	})

	t.Run("format", func(t *testing.T) {
		cfg := fresh()
		must(t, election.ProbeZooKeeper(t.Context(), cfg, rpc.TCP{}))
		must(t, election.FormatZooKeeper(t.Context(), cfg, rpc.TCP{}, false))
		one := openZooKeeper(t, cfg, rpc.TCP{}, "nn1")
		swap(t, one, held)
		wantError(t, election.FormatZooKeeper(t.Context(), cfg, rpc.TCP{}, false), errs.Exists, "/steadfs-ha/"+cfg.Nameservice)
		awaitState(t, one, held)
		must(t, election.FormatZooKeeper(t.Context(), cfg, rpc.TCP{}, true))
		awaitState(t, one, election.State{Number: 1})
	})

	t.Run("digest ACLs", func(t *testing.T) {
		cfg := fresh()
		must(t, election.FormatZooKeeper(t.Context(), cfg, rpc.TCP{}, false))
		cfg.HA.ZooKeeperAuth = "steadfs:pass:word"
		must(t, election.FormatZooKeeper(t.Context(), cfg, rpc.TCP{}, true))
		one := openZooKeeper(t, cfg, rpc.TCP{}, "nn1")
		swap(t, one, held)
		conn := stranger(t, cfg)
		for _, child := range []string{"", "/ActiveStandbyElectorLock", "/ActiveBreadCrumb"} {
			if _, _, err := conn.Get("/steadfs-ha/" + cfg.Nameservice + child); !errors.Is(err, zk.ErrNoAuth) {
				t.Errorf("reading %q with no credentials: %v", child, err)
			}
		}
		for _, auth := range []string{"", "steadfs:mistyped"} {
			other := *cfg
			other.HA.ZooKeeperAuth = auth
			wantError(t, election.ProbeZooKeeper(t.Context(), &other, rpc.TCP{}), errs.Denied, "zookeeper-auth")
			wantError(t, election.FormatZooKeeper(t.Context(), &other, rpc.TCP{}, true), errs.Denied, "zookeeper-auth")
		}
		awaitState(t, one, held)
	})

	t.Run("a cluster with open znodes gets a secret while it runs", func(t *testing.T) {
		old := fresh() // like a release that has no secret
		old.HA.ZooKeeper = config.Ensemble{server.Addresses()[0] + "/old"}
		conn := stranger(t, fresh())
		for _, znode := range []string{"/old", "/old/steadfs-ha"} {
			_, err := conn.Create(znode, nil, zk.FlagPersistent, zk.WorldACL(zk.PermAll))
			must(t, err)
		}
		_, err := conn.Create(election.Znode(old), nil, zk.FlagPersistent, zk.WorldACL(zk.PermAll))
		must(t, err)
		upgraded, client, other := *old, *old, *old
		upgraded.Security.Credentials, client.Security.Credentials, other.Security.Credentials = ours(credentials.Node), ours(credentials.Client), theirs(credentials.Node)
		wantOpen := func(want bool) {
			t.Helper()
			if found, err := election.InspectZooKeeper(t.Context(), &client, rpc.TCP{}); err != nil || found.Open != want {
				t.Fatalf("got %+v, %v; want open = %t", found, err, want)
			}
		}
		one, two := openZooKeeper(t, &upgraded, rpc.TCP{}, "nn1"), openZooKeeper(t, old, rpc.TCP{}, "nn2")
		swap(t, one, held)
		awaitState(t, two, held)
		swap(t, two, election.State{Holder: "nn2", Number: 2, Breadcrumb: "nn2"})
		wantOpen(true)

		wantError(t, election.FormatZooKeeper(t.Context(), &client, rpc.TCP{}, true), errs.Denied, "run this on a server")
		must(t, election.FormatZooKeeper(t.Context(), &upgraded, rpc.TCP{}, true))
		wantOpen(false)
		if err := conn.Delete(election.Znode(old), -1); !errors.Is(err, zk.ErrNoAuth) {
			t.Fatalf("deleting the empty znode with no credentials: %v", err)
		}
		wantError(t, election.FormatZooKeeper(t.Context(), &other, rpc.TCP{}, true), errs.Denied, "another nameservice")
		other.Nameservice = "neighbour"
		must(t, election.FormatZooKeeper(t.Context(), &other, rpc.TCP{}, false))
		awaitState(t, one, election.State{Number: 2})
		swap(t, one, election.State{Holder: "nn1", Number: 3, Breadcrumb: "nn1"})
	})

	t.Run("foreign znodes", func(t *testing.T) {
		for data, kind := range map[string]errs.Kind{
			`{"format":1,"cluster":"other"}`: errs.WrongCluster,
			`{"format":2,"cluster":[]}`:      errs.TooNew,
			`not ours`:                       errs.Corrupt,
		} {
			cfg := fresh()
			must(t, election.FormatZooKeeper(t.Context(), cfg, rpc.TCP{}, false))
			_, err := stranger(t, cfg).Set(election.Znode(cfg), []byte(data), -1)
			must(t, err)
			wantError(t, election.ProbeZooKeeper(t.Context(), cfg, rpc.TCP{}), kind, election.Znode(cfg))
			must(t, election.FormatZooKeeper(t.Context(), cfg, rpc.TCP{}, true))
			must(t, election.ProbeZooKeeper(t.Context(), cfg, rpc.TCP{}))
		}
	})

	t.Run("a silent first server is not waited for", func(t *testing.T) {
		silent, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		defer func() { _ = silent.Close() }()
		cfg := fresh()
		cfg.HA.ZooKeeper = append([]string{silent.Addr().String()}, cfg.HA.ZooKeeper...)
		// Waiting for it would use up all the time that the search has.
		must(t, election.ProbeZooKeeper(t.Context(), cfg, rpc.TCP{}))
	})
}

func TestProbeNamesWhatIsWrongWithEachServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network, cfg := simnet.New(), hatest.Config(2)
		cfg.HA.ZooKeeper = []string{"closed:1", "silent:1", "web:1", "alone:1", "reader:1"}
		for address, reply := range map[string]string{
			"silent:1": "",
			"web:1":    "HTTP/1.1 400 Bad Request",
			"alone:1":  "This ZooKeeper instance is not currently serving requests",
			"reader:1": "READ-ONLY mode; serving only read-only clients\nMode: read-only\n",
		} {
			listener, _ := network.Host("any").Listen(address)
			go func() {
				if conn, _ := listener.Accept(); reply != "" {
					_, _ = io.WriteString(conn, reply)
					_ = conn.Close()
				}
			}()
		}
		start := time.Now()
		err := election.ProbeZooKeeper(t.Context(), cfg, network.Host("me"))
		for _, want := range []string{"closed:1: connection refused", "silent:1 does not answer", "web:1 is not a ZooKeeper", "alone:1 is starting or has no quorum", "reader:1 is read-only", "start it"} {
			wantError(t, err, errs.Unavailable, want)
		}
		if took := time.Since(start); took > 2*time.Second {
			t.Fatalf("it took %s", took)
		}
	})
}

// bundles makes an authority, and returns what issues its bundles.
func bundles(t *testing.T) (issue func(credentials.Role) (dir string)) {
	root := t.TempDir()
	authority, err := credentials.NewAuthority(filepath.Join(root, "authority"), "test")
	if err != nil {
		t.Fatal(err)
	}
	return func(role credentials.Role) string {
		dir := filepath.Join(root, string(role))
		if _, err := authority.Issue(dir, credentials.Identity{Name: string(role), Role: role, Hosts: []string{"127.0.0.1"}}, time.Hour); err != nil {
			t.Fatal(err)
		}
		return dir
	}
}

func TestTLS(t *testing.T) {
	ours, theirs := bundles(t), bundles(t)
	node, accepted := ours(credentials.Node), theirs(credentials.Client)
	ensemble := zktest.Start(t)
	server := ensemble.Servers[0]
	ensemble.Kill()
	if err := errors.Join(server.ServeTLS(theirs(credentials.User)), ensemble.Restart(t.Context())); err != nil {
		t.Fatal(err)
	}
	cfg := hatest.Config(2)
	cfg.Security.Credentials = node
	ha := &cfg.HA
	ha.ZooKeeper, ha.ZooKeeperTLS, ha.SessionTimeout.Duration = config.Ensemble{server.SecureAddress}, true, time.Minute
	ha.ZooKeeperCA, ha.ZooKeeperCert = filepath.Join(accepted, credentials.CAFile), filepath.Join(accepted, credentials.IdentityFile)
	swap(t, openZooKeeper(t, cfg, rpc.TCP{}, "nn1"), held)

	for cure, spoil := range map[string]func(*config.HA){
		"needs zookeeper-tls = true":        func(ha *config.HA) { ha.ZooKeeperTLS = false },
		"this is its secureClientPort, and": func(ha *config.HA) { ha.ZooKeeper = config.Ensemble{server.Address} },
		"trusts this host's certificate":    func(ha *config.HA) { ha.ZooKeeperCert = "" },
		"unknown authority":                 func(ha *config.HA) { ha.ZooKeeperCA = "" },
		"set zookeeper-ca":                  func(ha *config.HA) { ha.ZooKeeperCA = filepath.Join(node, credentials.WebTokenFile) },
		"set zookeeper-cert":                func(ha *config.HA) { ha.ZooKeeperKey = filepath.Join(node, credentials.IdentityFile) },
		"wanted to match localhost": func(ha *config.HA) {
			ha.ZooKeeper = config.Ensemble{strings.Replace(server.SecureAddress, "127.0.0.1", "localhost", 1)}
		},
	} {
		spoilt := *cfg
		spoil(&spoilt.HA)
		// Java's first handshakes of each kind are slow, and until then the server counts as silent.
		hatest.Eventually(t, "the probe says "+cure, func() bool {
			err := election.ProbeZooKeeper(t.Context(), &spoilt, rpc.TCP{})
			if err == nil {
				t.Fatalf("the probe passed, where %q was due", cure)
			}
			return strings.Contains(err.Error(), cure)
		})
	}
}
