package scenario

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
)

func init() {
	register(rig.Scenario{
		Name:  "pods-share-a-volume",
		Story: "Pods on two nodes share a volume, within its quota, flags and group, under a credential that reaches no other.",
		Needs: kubeNeeds, Run: podsShareAVolume,
	}, rig.Scenario{
		Name:  "pods-outlive-the-driver",
		Story: "A pod writes under a lock while the driver's container is killed and upgraded, and sees no error.",
		Needs: kubeNeeds, CI: true, Run: podsOutliveTheDriver,
	}, rig.Scenario{
		Name:  "pod-on-a-lost-node",
		Story: "A node falls silent, and its pod's replacement takes the lock. When the node wakes, the old pod can write nothing.",
		Needs: kubeNeeds, Run: podOnALostNode,
	}, rig.Scenario{
		Name:  "pods-through-outages",
		Story: "Pods move while the authority is down, leave while the whole cluster is, and get a new credential for a revoked one.",
		Needs: kubeNeeds, Run: podsThroughOutages,
	}, rig.Scenario{
		Name:  "csi-calls-cut-short",
		Story: "The driver is killed during every kind of call, amid failovers. Each call is made again, copies are whole, and nothing is left.",
		Needs: kubeNeeds, Limit: 10 * time.Minute, Run: csiCallsCutShort,
	})
}

func expectCode(t *rig.T, checker string, err error, want codes.Code) {
	t.Expect(checker, status.Code(err) == want, "got %v, want %v", err, want)
}

// leave takes pods off their workers, and then their volumes.
func leave(t *rig.T, pods ...*pod) {
	for _, p := range pods {
		t.Must(p.unpublish())
	}
	for _, p := range pods {
		t.Must(p.unstage(p.claim))
	}
}

func podsShareAVolume(t *rig.T) {
	k := newKube(t)
	one, two, shared := k.addWorker(), k.addWorker(), k.create("shared", 1<<20, nil)
	a, b := one.addPod(shared), two.addPod(shared)
	a.expect("shared", 1000, `mkdir -m 700 dir; echo hello >dir/file; chmod 600 dir/file; ln -s "$gates" link; cp /bin/true program`, "")
	b.expect("shared", 1000, `./program; cat dir/file`, "hello")

	t.Step("capacity is the quota")
	a.expectRefusal("quota", 1000, `head -c 2M /dev/zero >big`, "quota")
	t.Must(failureOf(k.ControllerExpandVolume(t.Soon(), &spec.ControllerExpandVolumeRequest{VolumeId: shared.id, CapacityRange: &spec.CapacityRange{RequiredBytes: 8 << 20}})))
	a.expect("quota", 1000, `head -c 2M /dev/zero >big`, "")
	stats, err := b.NodeGetVolumeStats(t.Soon(), &spec.NodeGetVolumeStatsRequest{VolumeId: shared.id, VolumePath: b.target})
	t.Must(err)
	bytes, inodes := stats.Usage[0], stats.Usage[1]
	t.Expect("statistics", bytes.Total == 8<<20 && bytes.Used > 2<<20 && bytes.Used < 3<<20 && inodes.Used == 6, "they are %v", stats)
	b.expectHealth()

	t.Step("read-only, mount flags and fsGroup")
	reader := one.planPod(claim{id: shared.id, flags: []string{"noexec"}, group: "2000"})
	reader.readOnly = true
	t.Must(errors.Join(one.stage(claim{id: shared.id, group: "2000"}), reader.publish()))
	b.expect("read-only", 1000, `stat -c %g:%a dir/file`, "1000:600")
	reader.expectRefusal("read-only", 0, `cat dir/file; touch new`, "Read-only")
	reader.expectRefusal("flags", 0, `./program`, "Permission denied")
	reader.readOnly = false
	expectCode(t, "read-only", reader.publish(), codes.AlreadyExists)
	expectCode(t, "in-use", one.unstage(shared), codes.FailedPrecondition)
	b.expectRefusal("group", 1001, `cat dir/file`, "Permission denied")
	member := two.addPod(claim{id: shared.id, group: "2000"})
	member.expect("group", 1001, `echo more >>dir/file; touch dir/new; stat -c %g:%a . dir dir/file; stat -c %g dir/new "$gates"`, "2000:2777\n2000:2770\n2000:660\n2000\n0")

	t.Step("a copy, with a credential of its own")
	snapshot, err := k.CreateSnapshot(t.Soon(), &spec.CreateSnapshotRequest{Name: "before", SourceVolumeId: shared.id})
	t.Must(err)
	a.expect("shared", 1000, `rm -r dir`, "")
	restored := k.create("restored", 8<<20, fromSnapshot(snapshot.Snapshot.SnapshotId))
	restored.mode = spec.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	third := k.addWorker()
	c := third.addPod(restored)
	c.expect("copied", 1000, `cat dir/file; head -c 2M /dev/zero | cmp - big`, "hello\nmore")
	checkOwnCredential(c, shared)

	t.Step("an administrator's volume")
	k.c.Steadfs("volume", "create", "/old data").OK()
	t.Must(os.WriteFile(k.c.Mount.Path("old data", "file"), []byte("kept"), 0o644))
	old := one.addPod(claim{id: "/old data"})
	old.expect("static", 1000, `cat file`, "kept")
	expectCode(t, "static", one.attach(claim{id: "/kubernetes"}), codes.NotFound)
	expectCode(t, "static", one.attach(claim{id: "/kubernetes/volumes/shared/data"}), codes.InvalidArgument)

	leave(t, a, b, reader, member, c, old)
	t.Must(errors.Join(k.remove(shared), k.remove(restored), k.remove(old.claim)))
	t.Must(failureOf(k.DeleteSnapshot(t.Soon(), &spec.DeleteSnapshotRequest{SnapshotId: snapshot.Snapshot.SnapshotId})))
	expectContent(t, k.c.Mount.Path("old data", "file"), []byte("kept"))
	k.c.Steadfs("volume", "remove", "/old data").OK()
	t.Shell(`rm "$1"/*`, k.c.Mount.Path("kubernetes", "passes")).OK() // only that volume's is left
	for _, w := range []*worker{one, two, third} {
		w.checkClear()
	}
	k.checkEmpty()
}

// checkOwnCredential is for a worker with one volume, which is read-only.
func checkOwnCredential(p *pod, other claim) {
	t := p.t
	configs, _ := filepath.Glob(p.dir + "/state/volumes/*/steadfs.toml") // the pattern is sound
	if len(configs) != 1 {
		t.Fatalf("the worker has the config files %q", configs)
	}
	t.Check("own-credential", t.Steadfs("fs", "cat", "/kubernetes/volumes/restored/data/dir/file", "--config", configs[0]).Err())
	for _, args := range [][]string{{"cat", "/kubernetes/volumes/shared/data/big"}, {"cat", "/kubernetes/volumes/restored/record"}, {"mkdir", "/kubernetes/volumes/restored/data/new"}} {
		out := t.Steadfs(slices.Concat([]string{"fs"}, args, []string{"--config", configs[0]})...)
		t.Expect("own-credential", out.Code == 1, "with the volume's credential, %q exits %d", args, out.Code)
	}
	// Neither another volume's attachment nor another node's is of use.
	p.attached[other.id] = p.attached[p.claim.id]
	expectCode(t, "own-credential", p.stage(other), codes.FailedPrecondition)
	elsewhere := *p.worker
	elsewhere.id = "elsewhere/" + strings.Repeat("Q", 42) + "A"
	t.Must(elsewhere.attach(other))
	expectCode(t, "own-credential", p.stage(other), codes.FailedPrecondition)
}

func podsOutliveTheDriver(t *rig.T) {
	k := newKube(t)
	w, volume := k.addWorker(), k.create("logs", 1<<30, nil)
	p, watcher := w.addPod(volume), k.addWorker().addPod(volume)
	writer := p.run(1000, `exec 8>log 9>lock; flock 9; n=0
		until [ -e "$gates/stop" ]; do n=$((n+1)); echo $n >&8; mkdir d$n; rmdir d$n; say wrote; done; sync log; echo $n`)
	goesOn := func() {
		for range 2 { // the first may be from before
			_ = os.Remove(filepath.Join(k.gates, "wrote"))
			t.Await("the pod to write", func() bool {
				if writer.Exited() {
					t.Fatalf("the pod has failed: %v", writer.Wait().Err())
				}
				_, err := os.Stat(filepath.Join(k.gates, "wrote"))
				return err == nil
			})
		}
		watcher.expect("keeps-its-lock", 1000, `flock -n lock echo free || echo held`, "held")
	}
	goesOn()
	first := p.server()
	w.killDriver()
	goesOn()
	w.startDriver("1")
	t.Must(errors.Join(w.stage(volume), p.publish()))
	t.Expect("left-alone", p.server() == first, "a restart of the same driver replaced the mount's server")

	t.Step("an upgrade")
	w.killDriver()
	w.startDriver("22")
	binary, err := os.Stat(t.Binary)
	t.Must(err)
	t.Check("taken-over", t.Eventually(rig.Patience, func() error {
		program, err := os.Stat(fmt.Sprintf("/proc/%d/exe", p.server()))
		if err == nil && program.Size() != binary.Size()+2 {
			err = errors.New("the last release still serves the mount")
		}
		return err
	}))
	goesOn()
	second := w.addPod(volume)
	if mountpoint.CheckResend(mountpoint.Release()) == nil {
		t.Step("a crash of the mount's server, with no driver")
		w.killDriver()
		t.Must(syscall.Kill(p.server(), syscall.SIGKILL))
		goesOn()
		w.startDriver("22")
	}
	k.open("stop")
	written := strings.TrimSpace(writer.Wait().OK().Stdout)
	watcher.expect("durability", 1000, `seq `+written+` | cmp - log; ls`, "lock\nlog")

	t.Step("the whole mount dies, and the next pod gets another")
	p.signalMount(syscall.SIGSTOP)(syscall.SIGKILL)
	t.Await("the mount to end", func() bool { return len(rig.ServersAt(w.staging(volume))) == 0 })
	p.expectHealth("MountEnded")
	next := w.planPod(volume)
	t.Must(next.publish())
	next.expect("mounted-again", 1000, `tail -n 1 log`, written)
	next.expectHealth()
	second.expectHealth("MountEnded")

	t.Step("a container that sees the node's files keeps no mount from ending")
	w.start("unshare", "--mount", "sh", "-c", `touch "$1/copied"; exec sleep 3600`, "sh", k.gates)
	k.await("copied")
	leave(t, p, second, next)
	w.checkClear()
}

func podOnALostNode(t *rig.T) {
	k := newKube(t)
	volume := k.create("ledger", 1<<30, nil)
	lost := k.addWorker()
	old, bystander, replacement := lost.addPod(volume), lost.addPod(volume), k.addWorker().addPod(volume)
	stale := old.run(1000, `exec 8>>ledger 9>lock; flock 9; echo old >&8; sync ledger; say locked; await woken
		for change in 'echo late >&8 && sync ledger' 'echo late >>ledger' 'echo late >new' 'rm ledger' 'mv ledger moved' 'truncate -s 0 ledger'; do
			if sh -c "$change" 2>/dev/null; then echo "$change went through"; fi
		done`)
	other := bystander.run(1001, `await woken; echo fine >other`)
	k.await("locked")
	lost.killDriver()
	wake := old.signalMount(syscall.SIGSTOP)
	successor := replacement.run(1000, `exec 9>lock; flock 9; echo new >>ledger; say replaced; await finished; echo still >>ledger`)
	k.await("replaced")
	k.open("woken")
	wake(syscall.SIGCONT)
	out := stale.Wait()
	t.Expect("fenced", out.Code == 0 && out.Stdout == "", "the old pod exits %d with %q and %q", out.Code, out.Stdout, out.Stderr)
	k.open("finished")
	t.Check("recovers", errors.Join(successor.Wait().Err(), other.Wait().Err()))
	replacement.expect("fenced", 1000, `cat ledger; ls`, "old\nnew\nstill\nledger\nlock\nother")
	lost.startDriver("1")
	leave(t, old, bystander)
	lost.checkClear()
}

func podsThroughOutages(t *rig.T) {
	k := newKube(t)
	one, two, volume := k.addWorker(), k.addWorker(), k.create("data", 1<<30, nil)
	a := one.addPod(volume)
	a.expect("shared", 1000, `echo hello >file`, "")

	t.Step("with no authority, a volume that has been used can be attached, and a new one says what it needs")
	authority := k.c.Config.AuthorityDir()
	t.Must(os.Rename(authority, authority+".away"))
	k.controller.Signal(syscall.SIGKILL)
	k.controller.Wait()
	k.startController()
	k.c.Active().Kill()
	b := two.addPod(volume)
	b.expect("moves", 1000, `cat file`, "hello")
	fresh := k.create("fresh", 1<<20, nil)
	err := two.attach(fresh)
	t.Expect("says-why", status.Code(err) == codes.Unavailable && strings.Contains(err.Error(), "authority"), "attaching gives %v", err)
	t.Must(os.Rename(authority+".away", authority))
	k.c.Heal()
	t.Check("recovers", two.attach(fresh))

	t.Step("with no NameNode, the driver starts, says so, and lets pods go")
	k.c.KillAll(k.c.NameNodes()...)
	two.killDriver()
	two.startDriver("1")
	health, err := k.ControllerGetVolumeHealth(t.Soon(), &spec.ControllerGetVolumeHealthRequest{VolumeId: volume.id})
	t.Expect("health", strings.Contains(health.String(), "ClusterUnreachable"), "the controller says %v, %v", health, err)
	grouped := one.planPod(claim{id: volume.id, group: "2000"})
	arrived := t.Go(func() { _ = grouped.publish() }) // it waits for the cluster, perhaps for too long
	a.expectHealth("MountNotAnswering")
	leave(t, b)
	two.checkClear()
	t.Must(a.unpublish())
	k.c.Heal()
	arrived()
	t.Must(t.Eventually(rig.Patience, grouped.publish))

	t.Step("a reboot leaves no credential behind")
	one.killDriver()
	a.signalMount(syscall.SIGSTOP)(syscall.SIGKILL)
	one.start("umount", "-cil", grouped.target, one.staging(volume)).Wait().OK()
	t.Shell(`sed -i 's/"boot":"/&last-/' "$1"/state/volumes/*/record`, one.dir).OK()
	t.Await("the mount to end", func() bool {
		return t.Shell(`flock -n "$1"/state/volumes/*/alive true`, one.dir).Code == 0
	})
	one.startDriver("1")
	t.Await("the credential to go", func() bool { left, _ := os.ReadDir(one.dir + "/state/volumes"); return len(left) == 0 })

	t.Step("a revoked credential is replaced at the next attachment")
	var certificates []struct{ Name string }
	k.c.Steadfs("cert", "list", "--json").OK().JSON(&certificates)
	certificates = slices.DeleteFunc(certificates, func(c struct{ Name string }) bool { return !strings.HasPrefix(c.Name, "csi.data.") })
	if len(certificates) != 1 {
		t.Fatalf("the volume has the certificates %v", certificates)
	}
	k.c.Steadfs("cert", "revoke", certificates[0].Name).OK()
	t.Expect("revoked", one.stage(volume) != nil, "the revoked credential still mounts")
	one.checkClear()
	t.Check("recovers", t.Eventually(rig.Patience, func() error { return errors.Join(one.attach(volume), one.stage(volume)) }))
	one.addPod(volume).expect("recovers", 1000, `cat file`, "hello")
}

func csiCallsCutShort(t *rig.T) {
	k, dice := newKube(t), t.Dice(1)
	w := k.addWorker()
	killController := func() {
		k.controller.Signal(syscall.SIGKILL)
		k.controller.Wait()
		k.startController()
	}
	killNode := func() {
		w.killDriver()
		w.startDriver("1")
	}
	calls, cut := 0, 0
	// insist kills the driver some way into a call, and then makes the call again, as Kubernetes would.
	insist := func(kill func(), within time.Duration, call func() error) {
		t.Must(failureOf(w.NodeGetInfo(t.Soon(), new(spec.NodeGetInfoRequest))))
		t.Must(failureOf(k.ListVolumes(t.Soon(), new(spec.ListVolumesRequest))))
		var first error
		wait := t.Go(func() { first = call() })
		t.Sleep(time.Duration(dice.Int64N(int64(within))))
		kill()
		if wait(); first != nil {
			expectCode(t, "only-unavailable", first, codes.Unavailable)
			cut++
		}
		calls++
		t.Must(t.Eventually(rig.Patience, call))
	}
	create := func(name string, from *spec.VolumeContentSource) (c claim) {
		insist(killController, 200*time.Millisecond, func() (err error) {
			c, err = k.tryCreate(name, 1<<30, from)
			return err
		})
		return c
	}
	const digest = `find . -printf '%p %M %U %n %T@\n' -type f -exec cksum {} + | sort | cksum`
	visit := func(c claim, script string) string {
		p := w.planPod(c)
		insist(killController, 30*time.Millisecond, func() error { return w.attach(c) })
		insist(killNode, 100*time.Millisecond, func() error { return w.stage(c) })
		insist(killNode, 3*time.Millisecond, p.publish)
		out := p.run(1000, script).Wait().OK().Stdout
		insist(killNode, 3*time.Millisecond, p.unpublish)
		insist(killNode, 30*time.Millisecond, func() error { return w.unstage(c) })
		w.checkClear()
		return out
	}
	for round := range 3 {
		source := create(fmt.Sprint("source", round), nil)
		want := visit(source, `for d in 1 2 3 4; do mkdir $d; for f in $(seq 40); do seq $f 3000 >$d/$f; done; ln $d/1 link$d; done; `+digest)
		insist(killController, 10*time.Millisecond, func() error {
			return failureOf(k.CreateSnapshot(t.Soon(), &spec.CreateSnapshotRequest{Name: "snapshot", SourceVolumeId: source.id}))
		})
		k.c.AwaitReady()
		active := k.c.Active()
		failover := t.Go(func() {
			t.Sleep(100 * time.Millisecond)
			active.Kill()
		})
		clone := create("clone", cloneOf(source))
		failover()
		k.c.Heal()
		insist(killController, 50*time.Millisecond, func() error { return k.remove(source) })
		restored := create("restored", fromSnapshot("snapshot"))
		insist(killController, 15*time.Millisecond, func() error {
			return failureOf(k.DeleteSnapshot(t.Soon(), &spec.DeleteSnapshotRequest{SnapshotId: "snapshot"}))
		})
		for _, c := range []claim{clone, restored} {
			t.Expect("whole", visit(c, digest) == want, "%s differs from its source", c.id)
			insist(killController, 50*time.Millisecond, func() error { return k.remove(c) })
		}
		t.Await("the last sweep", func() bool {
			left, _ := filepath.Glob(k.c.Mount.Path("kubernetes", "deleted", "*")) // the pattern is sound
			return len(left) == 0
		})
		k.checkEmpty()
	}
	t.Measure("calls", float64(calls), "")
	t.Measure("calls cut short", float64(cut), "")
	t.Expect("cut-short", cut > 0, "every call finished before its kill")
	k.c.CheckSound()
}
