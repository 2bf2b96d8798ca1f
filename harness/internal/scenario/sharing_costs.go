package scenario

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func init() {
	register(rig.Scenario{
		Name:  "sharing-contention",
		Story: "Measures two to ten mounts changing one directory or one file, beside the first release with its caches off.",
		Lacks: releasesLack, Benchmark: true, Limit: 15 * time.Minute, Run: sharingContention,
	}, rig.Scenario{
		Name:  "sharing-idle",
		Story: "Measures idle mounts, with and without an open file, beside the first release.",
		Lacks: releasesLack, Benchmark: true, Limit: 15 * time.Minute, Run: sharingIdle,
	}, rig.Scenario{
		Name:      "sharing-appenders",
		Story:     "Measures three mounts appending to one file, with and without syncs, beside one mount doing so.",
		Benchmark: true, Run: sharingAppenders,
	}, rig.Scenario{
		Name:      "sharing-locks",
		Story:     "Measures locking 400 and 4,000 ranges, and the longest wait of five mounts that take turns at a lock.",
		Benchmark: true, Run: sharingLocks,
	}, rig.Scenario{
		Name:      "sharing-thousand-holders",
		Story:     "Measures a change to a file on which 1,000 simulated sessions hold callbacks.",
		Benchmark: true, Run: thousandHolders,
	})
}

// besideRelease makes a cluster of the first release and one of the binary under test, with so many mounts.
func besideRelease(t *rig.T, mounts int, oldFlags ...string) (clusters []*rig.Cluster, all [][]*rig.Node) {
	start := func(flags ...string) {
		c := t.Cluster(rig.Options{MountFlags: flags})
		nodes := []*rig.Node{c.Mount}
		for len(nodes) < mounts {
			nodes = append(nodes, c.AddMount(flags...))
		}
		clusters, all = append(clusters, c), append(all, nodes)
	}
	t.With(releases[0].build(t), func() { start(oldFlags...) })
	start()
	return clusters, all
}

var besideNames = []string{"release", "now"}

// contend repeats work on each mount for a time. It returns each one's count, and the longest turn.
func contend(t *rig.T, mounts []*rig.Node, lasts time.Duration, work func(mount int, n *rig.Node) error) (counts []int, longest time.Duration) {
	counts, longests, end := make([]int, len(mounts)), make([]time.Duration, len(mounts)), time.Now().Add(lasts)
	var waits []func()
	for i, n := range mounts {
		waits = append(waits, t.Go(func() {
			for began := time.Now(); began.Before(end); began = time.Now() {
				t.Must(work(i, n))
				counts[i], longests[i] = counts[i]+1, max(longests[i], time.Since(began))
			}
		}))
	}
	for _, wait := range waits {
		wait()
	}
	return counts, slices.Max(longests)
}

func sumOf(counts []int) (sum int) {
	for _, count := range counts {
		sum += count
	}
	return sum
}

func sharingContention(t *rig.T) {
	const lasts, rounds = time.Second, 3
	_, sides := besideRelease(t, 10, "--cache-time", "0")
	for _, mounts := range sides {
		t.Shell(`cd "$1"; mkdir directory; touch log pages`, mounts[0].Dir).OK()
	}
	page, held := make([]byte, 4096), map[*rig.Node]*os.File{}
	for _, load := range []struct {
		name string
		work func(int, *rig.Node) error
	}{
		{"directory", func(i int, n *rig.Node) error {
			name := n.Path("directory", strconv.Itoa(i))
			return errors.Join(os.WriteFile(name+".new", nil, 0o644), os.Rename(name+".new", name), os.Remove(name))
		}},
		{"append", func(_ int, n *rig.Node) error { return appendTo(n.Path("log"), page[:100]) }},
		{"overwrite", func(i int, n *rig.Node) error {
			return errors.Join(second(held[n].WriteAt(page, int64(i*len(page)))), held[n].Sync())
		}},
	} {
		for _, count := range []int{2, 10} {
			var rates [2][]float64
			var longest [2]time.Duration
			for round := range 2 * rounds {
				side := round % 2
				mounts := sides[side][:count]
				for _, n := range mounts {
					var err error
					held[n], err = os.OpenFile(n.Path("pages"), os.O_RDWR, 0)
					t.Must(err)
				}
				began := time.Now()
				counts, slowest := contend(t, mounts, lasts, load.work)
				rates[side], longest[side] = append(rates[side], float64(sumOf(counts))/time.Since(began).Seconds()), max(longest[side], slowest)
				t.Expect("no-starvation", side == 0 || slices.Min(counts)*4 >= slices.Max(counts), "%s: the mounts made %v turns", load.name, counts)
				for _, n := range mounts {
					t.Must(held[n].Close())
				}
			}
			for side, name := range besideNames {
				slices.Sort(rates[side])
				t.Measure(fmt.Sprintf("%s by %d, %s", load.name, count, name), rates[side][rounds/2], "turns/s")
				t.Measure(fmt.Sprintf("%s by %d, %s, longest turn", load.name, count, name), milliseconds(longest[side]), "ms")
			}
		}
	}
}

func sharingAppenders(t *rig.T) {
	const lasts, rounds = time.Second, 3
	c, record := t.Cluster(rig.Options{}), make([]byte, 100)
	mounts := []*rig.Node{c.Mount, c.AddMount(), c.AddMount()}
	for _, synced := range []bool{false, true} {
		var rates []float64
		for _, count := range []int{1, len(mounts)} {
			rates = append(rates, medianOf(rounds, func(round int) float64 {
				name, files := fmt.Sprint("log", synced, count, round), make([]*os.File, count)
				for i := range files {
					var err error
					files[i], err = os.OpenFile(mounts[i].Path(name), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
					t.Must(err)
				}
				began := time.Now()
				counts, _ := contend(t, mounts[:count], lasts, func(i int, _ *rig.Node) error {
					if _, err := files[i].Write(record); err != nil || !synced {
						return err
					}
					return files[i].Sync()
				})
				for _, f := range files {
					t.Must(f.Close())
				}
				rate := float64(sumOf(counts)) / time.Since(began).Seconds()
				info, err := os.Stat(c.Mount.Path(name))
				t.Must(err)
				t.Expect("right-bytes", info.Size() == int64(sumOf(counts)*len(record)), "%v records made %d bytes", counts, info.Size())
				return rate
			}))
			t.Measure(fmt.Sprintf("%d mounts, synced=%t", count, synced), rates[len(rates)-1], "records/s")
		}
		t.Measure(fmt.Sprintf("share of one mount's rate, synced=%t", synced), 100*rates[1]/rates[0], "%")
	}
}

func sharingIdle(t *rig.T) {
	const mounts, window = 5, 10 * time.Second
	clusters, sides := besideRelease(t, mounts)
	for _, state := range []string{"nothing open", "a file open"} {
		for _, n := range slices.Concat(sides...) {
			f, err := os.OpenFile(n.Path("file"), os.O_RDONLY|os.O_CREATE, 0o644)
			if t.Must(err); state == "nothing open" {
				t.Must(f.Close())
			} else {
				defer func() { t.Must(f.Close()) }()
			}
		}
		t.Sleep(4 * wire.CallbackTerm) // until the terms have lapsed
		used := func(side int) (inMounts, inActive time.Duration) {
			for _, n := range sides[side] {
				inMounts += n.ProcessorTime()
			}
			return inMounts, clusters[side].Active().ProcessorTime()
		}
		var before [2][2]time.Duration
		for side := range sides {
			before[side][0], before[side][1] = used(side)
		}
		t.Sleep(window)
		for side, name := range besideNames {
			inMounts, inActive := used(side)
			t.Measure(fmt.Sprintf("a mount with %s, %s", state, name), 100*(inMounts-before[side][0]).Seconds()/window.Seconds()/mounts, "% of a core")
			t.Measure(fmt.Sprintf("the active with %s, %s", state, name), 100*(inActive-before[side][1]).Seconds()/window.Seconds(), "% of a core")
		}
	}
	for side, name := range besideNames {
		t.Measure("a mount's memory, "+name, mebibytes(t, sides[side][0], "smaps_rollup", "Pss"), "MiB")
	}
}

func sharingLocks(t *rig.T) {
	c := t.Cluster(rig.Options{})
	for _, ranges := range []int64{400, 4000} {
		f, began := holdOpen(t, c.Mount.Path(fmt.Sprint(ranges)), nil, true), time.Now()
		for i := range ranges {
			t.Must(unix.FcntlFlock(f.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: 2 * i, Len: 1}))
		}
		t.Measure(fmt.Sprint(ranges, " ranges"), milliseconds(time.Since(began)), "ms")
		t.Must(f.Close())
	}
	mounts := []*rig.Node{c.Mount, c.AddMount(), c.AddMount(), c.AddMount(), c.AddMount()}
	var files []*os.File
	for _, n := range mounts {
		files = append(files, holdOpen(t, n.Path("lock"), nil, true))
	}
	counts, longest := contend(t, mounts, 3*time.Second, func(i int, _ *rig.Node) error {
		err := unix.Flock(int(files[i].Fd()), unix.LOCK_EX)
		for errors.Is(err, unix.EINTR) {
			err = unix.Flock(int(files[i].Fd()), unix.LOCK_EX)
		}
		t.Sleep(5 * time.Millisecond) // the others queue meanwhile
		return errors.Join(err, unix.Flock(int(files[i].Fd()), unix.LOCK_UN))
	})
	t.Expect("in-order", slices.Min(counts)*10 >= slices.Max(counts)*9, "the mounts had %v turns", counts)
	t.Measure("fewest turns", float64(slices.Min(counts)), "")
	t.Measure("most turns", float64(slices.Max(counts)), "")
	t.Measure("longest turn", milliseconds(longest), "ms")
}

func thousandHolders(t *rig.T) {
	const holders, changes = 1000, 9
	c := t.Cluster(rig.Options{})
	t.Must(os.WriteFile(c.Mount.Path("file"), nil, 0o644))
	var holding, recalled, round atomic.Int64
	var stop atomic.Bool
	var waits []func()
	for i := range holders {
		// Each has a connection of its own, as a mount does.
		conn := c.Config.Endpoint(rpc.TCP{}).Client(c.Active().Address)
		defer conn.Close()
		session, err := wire.OpenSession.Call(t.Soon(), conn, &wire.SessionInfo{Mountpoint: fmt.Append(nil, i)})
		t.Must(err)
		waits = append(waits, t.Go(func() {
			poll, looked := &wire.PollRequest{Session: session.Session}, int64(0)
			for !stop.Load() {
				poll.Number++
				reply, err := wire.Poll.Call(t.Context(), conn, poll)
				t.Must(err)
				poll.Holder, poll.Txid, poll.Wait = reply.Holder, reply.Txid, true
				for _, r := range reply.Recalls {
					poll.Heard = r.Number
					recalled.Add(1)
				}
				if looked < round.Load() {
					attr, err := wire.Lookup.Call(t.Context(), conn, &wire.LookupRequest{Parent: uint64(ids.Root), Name: []byte("file"), Holder: poll.Holder})
					if t.Must(err); attr.Callback {
						looked++
						holding.Add(1)
					}
				}
			}
		}))
	}
	var took []float64
	for range int64(changes) {
		want := round.Add(1) * holders
		t.Await("every session to hold the file", func() bool { return holding.Load() == want })
		began := time.Now()
		t.Must(os.Chmod(c.Mount.Path("file"), 0o600+os.FileMode(round.Load())))
		took = append(took, milliseconds(time.Since(began)))
		t.Expect("all-recalled", recalled.Load() == want, "the change returned after %d of %d recalls", recalled.Load(), want)
	}
	stop.Store(true)
	for _, wait := range waits {
		wait()
	}
	slices.Sort(took)
	t.Measure("median change", took[changes/2], "ms")
	t.Measure("worst change", took[changes-1], "ms")
}

// holdCallbacks adds nine mounts to the writer's, and keeps each using a tree that it has cached.
func holdCallbacks(t *rig.T, c *rig.Cluster) {
	t.Shell(`mkdir "$1"; cd "$1"; touch $(seq 100)`, c.Mount.Path("held")).OK()
	for range 9 {
		t.StartShell(`cd "$1"; exec 3<1; while :; do ls -l >/dev/null; sleep 0.5; done`, c.AddMount().Path("held"))
	}
}
