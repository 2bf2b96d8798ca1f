package scenario

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
)

func init() {
	register(rig.Scenario{
		Name:      "fair-beside-a-flood",
		Story:     "Beside a client that floods the NameNode with reads, listings or changes, the p99 latency of another's calls at most triples.",
		Benchmark: true, Run: caller{pause: time.Millisecond, spell: 1500 * time.Millisecond}.besideFloods,
	}, rig.Scenario{
		Name:      "fair-to-a-rare-caller",
		Story:     "The same holds for a client that pauses between its calls for long enough that a flood could get going.",
		Benchmark: true, Limit: 15 * time.Minute, Run: caller{pause: 120 * time.Millisecond, spell: 6 * time.Second}.besideFloods,
	})
}

const (
	// floodDepth is as many changes as a client has in flight.
	floodDepth = 1024
	// The modest client is timed in so many spells alone and beside each flood, by turns. With
	// fewer, one hiccup of the machine would be a percent of the calls.
	spells = 7
)

// floods are what each of a flood's threads repeats, in a directory with a page of names.
var floods = map[string]func(ctx context.Context, c *vfs.Client, dir vfs.Inode, name string) error{
	"reads": func(ctx context.Context, c *vfs.Client, dir vfs.Inode, _ string) error {
		_, err := c.GetAttr(ctx, dir)
		return err
	},
	"listings": func(ctx context.Context, c *vfs.Client, dir vfs.Inode, _ string) error {
		_, _, err := c.List(ctx, dir, "")
		return err
	},
	"changes": func(ctx context.Context, c *vfs.Client, dir vfs.Inode, name string) error {
		_, err := c.Make(ctx, dir, name, vfs.Node{Mode: syscall.S_IFDIR | 0o755})
		return err
	},
	"write-behind": func(ctx context.Context, c *vfs.Client, dir vfs.Inode, name string) error {
		_, err := c.Make(ctx, dir, name, vfs.Node{Mode: syscall.S_IFLNK | 0o777, Target: name})
		return err
	},
}

// Flood is a process of its own, so that its threads do not delay those that are timed. It says when it has
// begun, and once ctx ends how many calls it made each second.
func Flood(ctx context.Context, configFile, kind string, out io.Writer) error {
	cfg, err := config.Load(configFile)
	if err != nil || floods[kind] == nil {
		return errors.Join(err, fmt.Errorf("cannot flood with %q", kind))
	}
	behind, depth := kind == "write-behind", floodDepth
	if behind {
		depth = 1 // its calls return at once
	}
	c, err := vfs.Connect(ctx, daemon.Env{Config: cfg, Network: rpc.TCP{}, Log: slog.New(slog.DiscardHandler)}, vfs.Options{Uncached: !behind, WriteBehind: behind})
	if err != nil {
		return err
	}
	dir, err := c.Make(ctx, vfs.Root, fmt.Sprint("flood-", c.Session()), vfs.Node{Mode: syscall.S_IFDIR | 0o755})
	for i := 0; err == nil && kind == "listings" && i < 100; i++ {
		err = floods["changes"](ctx, c, dir.Inode, fmt.Sprint(i))
	}
	if err != nil {
		return errors.Join(err, c.Close())
	}
	var calls atomic.Int64
	var threads errgroup.Group
	began, begun := time.Now(), sync.OnceFunc(func() { fmt.Fprintln(out, "flooding") })
	for range depth {
		threads.Go(func() (err error) {
			for err == nil && ctx.Err() == nil {
				n := calls.Add(1)
				if err = floods[kind](context.WithoutCancel(ctx), c, dir.Inode, fmt.Sprint(n)); n > floodDepth {
					begun()
				}
			}
			return err
		})
	}
	err = errors.Join(threads.Wait(), c.Close())
	fmt.Fprintln(out, float64(calls.Load())/time.Since(began).Seconds())
	return err
}

// startFlood returns what stops it and gives its rate. It runs at the lowest priority, as a
// client on another host takes none of the cluster's processor time.
func startFlood(t *rig.T, c *rig.Cluster, kind string) (stop func() float64) {
	flood := t.Start("chrt", "--idle", "0", t.Binary, "harness", "flood", c.ConfigPath(), kind)
	t.Await("the flood to begin", func() bool { return strings.Contains(flood.Stdout(), "flooding") })
	return func() (rate float64) {
		flood.Signal(syscall.SIGTERM)
		_, err := fmt.Sscanf(flood.Wait().OK().Stdout, "flooding\n%f", &rate)
		t.Must(err)
		return rate
	}
}

// caller is a modest client's way of calling, and for how long at a time it is timed.
type caller struct{ pause, spell time.Duration }

// timings has how long a modest client's reads and changes took, in microseconds.
type timings struct{ reads, changes []float64 }

// take has either kind of call be the first after a pause, by turns.
func (ts *timings) take(t *rig.T, modest *vfs.Client, own vfs.Inode, pause, duration time.Duration) {
	calls := []func(){func() {
		ts.reads = append(ts.reads, 1e6*seconds(func() {
			_, err := modest.GetAttr(t.Context(), own)
			t.Must(err)
		}))
	}, func() {
		ts.changes = append(ts.changes, 1e6*seconds(func() {
			_, err := modest.SetAttr(t.Context(), own, vfs.Change{Mtime: new(time.Now())})
			t.Must(err)
		}))
	}}
	for until := time.Now().Add(duration); time.Now().Before(until); t.Sleep(pause) {
		calls[0]()
		calls[1]()
		slices.Reverse(calls)
	}
}

func percentile(all []float64, p int) float64 {
	return slices.Sorted(slices.Values(all))[len(all)*p/100]
}

func (way caller) besideFloods(t *rig.T) {
	c, pause, spell := t.Cluster(rig.Options{}), way.pause, way.spell
	for _, kind := range []string{"reads", "listings", "changes", "write-behind"} {
		t.Step("a flood of %s", kind)
		stop := startFlood(t, c, kind)
		t.Sleep(1500 * time.Millisecond)
		t.Measure(kind+": the flood alone", stop(), "calls/s")

		modest, hangUp := uncachedClient(t, c)
		own, err := modest.Make(t.Soon(), vfs.Root, kind, vfs.Node{Mode: syscall.S_IFDIR | 0o755})
		t.Must(err)
		var alone, beside timings
		var rate float64
		for range spells {
			alone.take(t, modest, own.Inode, pause, spell)
			// It goes on working while the flood starts and stops, untimed.
			var started, stopped atomic.Bool
			t.Go(func() { stop = startFlood(t, c, kind); started.Store(true) })
			for !started.Load() {
				new(timings).take(t, modest, own.Inode, pause, 15*time.Millisecond)
			}
			beside.take(t, modest, own.Inode, pause, spell)
			t.Go(func() { rate += stop() / spells; stopped.Store(true) })
			for !stopped.Load() {
				new(timings).take(t, modest, own.Inode, pause, 15*time.Millisecond)
			}
		}
		hangUp()
		t.Measure(kind+": the flood beside another", rate, "calls/s")
		judge := func(what string, alone, beside []float64) {
			before, after := percentile(alone, 99), percentile(beside, 99)
			t.Measure(fmt.Sprintf("%s: p99 of another's %s, alone", kind, what), before, "µs")
			t.Measure(fmt.Sprintf("%s: p99 of another's %s, beside it", kind, what), after, "µs")
			t.Expect("fair", after <= 3*before, "beside a flood of %s the p99 of %s went from %.0f to %.0f µs", kind, what, before, after)
		}
		judge("reads", alone.reads, beside.reads)
		judge("changes", alone.changes, beside.changes)
	}
}
