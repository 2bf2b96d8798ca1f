package ha_test

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steadfs/steadfs/ha"
	"github.com/steadfs/steadfs/ha/internal/hatest"
	"github.com/steadfs/steadfs/internal/daemon"
	"github.com/steadfs/steadfs/internal/disk/memdisk"
	"github.com/steadfs/steadfs/internal/simnet"
)

func TestFailoverByFileLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg, network, fs := hatest.Config(2), simnet.New(), memdisk.New()
		var nodes []*hatest.NameNode
		for _, n := range cfg.NameNodes {
			env := daemon.Env{Config: cfg, Name: n.Name, Network: network.Host(string(n.Name)), Disk: fs, Log: slog.New(slog.NewTextHandler(t.Output(), nil))}
			nodes = append(nodes, hatest.StartNameNode(t, env))
			hatest.Go(t, func(ctx context.Context) {
				if err := ha.Run(ctx, env); err != nil {
					t.Error(err)
				}
			})
		}
		time.Sleep(time.Minute)
		active, standby := nodes[0], nodes[1]
		if standby.State().Active {
			active, standby = standby, active
		}
		if s := active.State(); !s.Active || s.Election != 1 || standby.State().Active {
			t.Fatalf("want one active under election 1: %v and %v", s, standby.State())
		}
		active.Kill()
		time.Sleep(20 * time.Millisecond)
		if !standby.State().Active {
			t.Fatal("the standby has not taken over")
		}
	})
}
