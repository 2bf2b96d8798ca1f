package scenario

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/moby/sys/mountinfo"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
)

// Stand-ins for Kubernetes. A worker is a mount and a pid namespace. The driver's container has the
// worker's pids, and a mount namespace, a control group and an empty network of its own. A pod has
// its own pids and mounts, and sees only its volume. The scenario makes the calls of the sidecars and the kubelet.

var kubeNeeds = []rig.Need{rig.Root}

type kube struct {
	spec.ControllerClient
	t *rig.T
	c *rig.Cluster
	// config is a copy, with no credentials beside it. gates is for files that pods wait for.
	config, secret, socket, gates string
	controller                    *rig.Command
}

func newKube(t *rig.T) *kube {
	dir := t.NewDir("k")
	k := &kube{t: t, c: t.Cluster(rig.Options{Configure: shortSoftLimit}), config: dir + "/steadfs.toml", secret: dir + "/secret", socket: dir + "/s", gates: dir + "/gates"}
	k.c.Steadfs("cert", "issue", "kubernetes", "--role", "admin", "--out", k.secret+"/..1").OK()
	t.Shell(`cp "$1" "$2"; mkdir -m 777 "$4"; cd "$3"; ln -s ..1 ..data; for f in ca.pem identity.pem web-token; do chmod 400 ..1/$f; ln -s ..data/$f; done`,
		k.c.ConfigPath(), k.config, k.secret, k.gates).OK()
	k.startController()
	k.ControllerClient = spec.NewControllerClient(dialDriver(t, k.socket))
	return k
}

// forgetMounts begins a script in a new mount namespace, whose copies would keep the mounts of this
// run and of others from ending.
const forgetMounts = `awk -v own="$PWD/" '/ - fuse(blk)?\.steadfs |\/steadfs-/ && index(own, $5 "/") != 1 { print $5 }' /proc/self/mountinfo |
	sort -r | xargs -r umount -cil 2>/dev/null || true
`

// startController gives it no capabilities and a read-only secret, as the chart does.
func (k *kube) startController() {
	k.controller = k.t.Start("unshare", "--mount", "--wd", k.secret, "sh", "-ec", forgetMounts+`mount --bind -o ro "$1" "$1"; export STEADFS_CREDENTIALS="$1" TMPDIR="$2"; shift 2
		exec setpriv --bounding-set=-all --inh-caps=-all "$@"`,
		"sh", k.secret, k.t.NewDir("tmp"), k.t.Binary, "csi", "--endpoint", "unix://"+k.socket, "--config", k.config)
}

// dialDriver gives a connection whose calls wait for the driver to be there.
func dialDriver(t *rig.T, socket string) *grpc.ClientConn {
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1, MaxDelay: time.Second}, MinConnectTimeout: rig.Patience}))
	t.Must(err)
	t.Go(func() {
		<-t.Context().Done()
		_ = conn.Close()
	})
	return conn
}

// claim is a volume, with how it is to be mounted.
type claim struct {
	id    string
	mode  spec.VolumeCapability_AccessMode_Mode
	flags []string
	group string
}

func (c claim) capability() *spec.VolumeCapability {
	return &spec.VolumeCapability{
		AccessMode: &spec.VolumeCapability_AccessMode{Mode: cmp.Or(c.mode, spec.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER)},
		AccessType: &spec.VolumeCapability_Mount{Mount: &spec.VolumeCapability_MountVolume{MountFlags: c.flags, VolumeMountGroup: c.group}},
	}
}

func (k *kube) tryCreate(name string, size int64, from *spec.VolumeContentSource) (claim, error) {
	reply, err := k.CreateVolume(k.t.Soon(), &spec.CreateVolumeRequest{
		Name: name, CapacityRange: &spec.CapacityRange{RequiredBytes: size}, VolumeCapabilities: []*spec.VolumeCapability{claim{}.capability()}, VolumeContentSource: from,
	})
	return claim{id: reply.GetVolume().GetVolumeId()}, err
}

func (k *kube) create(name string, size int64, from *spec.VolumeContentSource) claim {
	c, err := k.tryCreate(name, size, from)
	k.t.Must(err)
	return c
}

func cloneOf(c claim) *spec.VolumeContentSource {
	return &spec.VolumeContentSource{Type: &spec.VolumeContentSource_Volume{Volume: &spec.VolumeContentSource_VolumeSource{VolumeId: c.id}}}
}

func fromSnapshot(id string) *spec.VolumeContentSource {
	return &spec.VolumeContentSource{Type: &spec.VolumeContentSource_Snapshot{Snapshot: &spec.VolumeContentSource_SnapshotSource{SnapshotId: id}}}
}

func failureOf[T any](_ T, err error) error { return err }

func (k *kube) remove(c claim) error {
	return failureOf(k.DeleteVolume(k.t.Soon(), &spec.DeleteVolumeRequest{VolumeId: c.id}))
}

func (k *kube) open(gate string) { k.t.Must(os.WriteFile(filepath.Join(k.gates, gate), nil, 0o600)) }

func (k *kube) await(gate string) {
	k.t.Await("a pod to say "+gate, func() bool { _, err := os.Stat(filepath.Join(k.gates, gate)); return err == nil })
}

// checkEmpty is for when every volume has been deleted.
func (k *kube) checkEmpty() {
	var volumes []any
	k.c.Steadfs("volume", "list", "--json").OK().JSON(&volumes)
	left, _ := filepath.Glob(k.c.Mount.Path("kubernetes", "*", "*")) // the pattern is sound
	k.t.Expect("nothing-left", len(volumes) == 1 && len(left) == 0, "the cluster has %q, and the volumes %v", left, volumes)
}

type worker struct {
	spec.NodeClient
	*kube
	dir, id, group string
	host, driver   *rig.Command
	pods           int
	// attached has the publish context of each volume.
	attached map[string]map[string]string
}

func (k *kube) addWorker() *worker {
	t := k.t
	w := &worker{kube: k, dir: t.NewDir("w"), attached: map[string]map[string]string{}}
	w.host = t.Start("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "--wd", w.dir, "sh", "-ec", forgetMounts+
		`mkdir kubelet image data; mount --bind kubelet kubelet; mount --make-shared kubelet; echo up; while :; do sleep 3600 & wait; done`)
	t.Await("the worker", func() bool { return w.host.Stdout() != "" })
	if err := w.makeGroup(); err != nil {
		w.group = ""
		t.LeaveOut("the container's control group", err)
	}
	w.startDriver("1")
	w.NodeClient = spec.NewNodeClient(dialDriver(t, w.dir+"/s"))
	info, err := w.NodeGetInfo(t.Soon(), new(spec.NodeGetInfoRequest))
	t.Must(err)
	w.id = info.NodeId
	return w
}

// makeGroup makes one below the harness's own, so that no limit on that is escaped.
func (w *worker) makeGroup() error {
	unified, _ := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup2")) // then there is none
	text, err := os.ReadFile("/proc/self/cgroup")
	_, own, found := strings.Cut("\n"+string(text), "\n0::")
	if len(unified) == 0 || !found {
		return cmp.Or(err, errors.New("this machine has no cgroup2"))
	}
	own, _, _ = strings.Cut(own, "\n")
	group, err := os.MkdirTemp(filepath.Join(unified[0].Mountpoint, own), "steadfs-harness-")
	if w.group = group; err == nil {
		w.t.Go(func() {
			<-w.t.Context().Done()
			for began := time.Now(); errors.Is(syscall.Rmdir(group), syscall.EBUSY) && time.Since(began) < rig.Patience; {
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	return err
}

func (w *worker) start(args ...string) *rig.Command {
	ns := fmt.Sprintf("/proc/%d/ns/", w.host.Pid)
	return w.t.Start(append([]string{"nsenter", "--mount=" + ns + "mnt", "--pid=" + ns + "pid_for_children"}, args...)...)
}

// startDriver runs a program that only its container has, and that differs with the release.
func (w *worker) startDriver(release string) {
	w.driver = w.start("unshare", "--mount", "--net", "--propagation", "unchanged", "sh", "-ec",
		`[ -z "$2" ] || echo 0 >"$2/cgroup.procs"; cd "$1"; mount -t tmpfs image image; cp "$3" image/steadfs; printf %s "$4" >>image/steadfs
		exec image/steadfs csi --endpoint "unix://$1/s" --node-id "${1##*/}" --state-dir "$1/state" --host-pid 1 --config "$5"`,
		"sh", w.dir, w.group, w.t.Binary, release, w.config)
}

// killDriver ends its container as a runtime does: with all that is in its control group.
func (w *worker) killDriver() {
	defer w.t.Fault("kill the container of", filepath.Base(w.dir))()
	if w.group != "" {
		w.t.Await("the container to be empty", func() bool {
			w.t.Must(os.WriteFile(w.group+"/cgroup.kill", []byte("1"), 0))
			pids, err := os.ReadFile(w.group + "/cgroup.procs")
			return err == nil && len(pids) == 0
		})
	}
	w.driver.Signal(syscall.SIGKILL)
	w.driver.Wait()
}

func (w *worker) staging(c claim) string {
	return filepath.Join(w.dir, "kubelet", "staging", strings.ReplaceAll(c.id, "/", "_"))
}

func (w *worker) attach(c claim) error {
	reply, err := w.ControllerPublishVolume(w.t.Soon(), &spec.ControllerPublishVolumeRequest{VolumeId: c.id, NodeId: w.id, VolumeCapability: c.capability()})
	w.attached[c.id] = reply.GetPublishContext()
	return err
}

func (w *worker) stage(c claim) error {
	if w.attached[c.id] == nil {
		if err := w.attach(c); err != nil {
			return err
		}
	}
	return failureOf(w.NodeStageVolume(w.t.Soon(), &spec.NodeStageVolumeRequest{VolumeId: c.id, StagingTargetPath: w.staging(c), VolumeCapability: c.capability(), PublishContext: w.attached[c.id]}))
}

func (w *worker) unstage(c claim) error {
	return failureOf(w.NodeUnstageVolume(w.t.Soon(), &spec.NodeUnstageVolumeRequest{VolumeId: c.id, StagingTargetPath: w.staging(c)}))
}

// pod is a volume's target on a worker.
type pod struct {
	*worker
	claim    claim
	target   string
	readOnly bool
}

func (w *worker) planPod(c claim) *pod {
	w.pods++
	return &pod{worker: w, claim: c, target: fmt.Sprintf("%s/kubelet/pods/%d/mount", w.dir, w.pods)}
}

func (w *worker) addPod(c claim) *pod {
	p := w.planPod(c)
	w.t.Must(w.stage(c))
	w.t.Must(p.publish())
	return p
}

func (p *pod) publish() error {
	return failureOf(p.NodePublishVolume(p.t.Soon(), &spec.NodePublishVolumeRequest{
		VolumeId: p.claim.id, StagingTargetPath: p.staging(p.claim), TargetPath: p.target, VolumeCapability: p.claim.capability(), Readonly: p.readOnly,
	}))
}

func (p *pod) unpublish() error {
	return failureOf(p.NodeUnpublishVolume(p.t.Soon(), &spec.NodeUnpublishVolumeRequest{VolumeId: p.claim.id, TargetPath: p.target}))
}

// run starts a script in the volume, as a user who is also in the claim's group. It has `say GATE` and `await GATE`.
func (p *pod) run(uid int, script string) *rig.Command {
	const words = `gates=$1; say() { touch "$gates/$1"; }; await() { until [ -e "$gates/$1" ]; do sleep 0.02; done; }; `
	return p.start("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec",
		`mount --bind "$2" "$1/data"; umount -l "$1/kubelet"; cd "$1/data"; exec setpriv --reuid "$3" --regid "$3" --groups "$4" sh -ec "$5" sh "$6"`,
		"sh", p.dir, p.target, fmt.Sprint(uid), cmp.Or(p.claim.group, fmt.Sprint(uid)), words+script, p.gates)
}

func (p *pod) expect(checker string, uid int, script, want string) {
	out := p.run(uid, script).Wait()
	p.t.Expect(checker, out.Code == 0 && strings.TrimSpace(out.Stdout) == want, "%q exits %d with %q and %q, not %q", script, out.Code, out.Stdout, out.Stderr, want)
}

func (p *pod) expectRefusal(checker string, uid int, script, words string) {
	out := p.run(uid, script).Wait()
	p.t.Expect(checker, out.Code != 0 && strings.Contains(out.Stderr, words), "%q exits %d with %q, not %q", script, out.Code, out.Stderr, words)
}

func (p *pod) expectHealth(reasons ...string) {
	reply, err := p.NodeGetVolumeHealth(p.t.Soon(), &spec.NodeGetVolumeHealthRequest{VolumeId: p.claim.id, VolumePublishPath: p.target})
	var got []string
	for _, s := range reply.GetVolumeHealth().GetHealthStatuses() {
		got = append(got, s.Reason)
	}
	p.t.Expect("health", err == nil && slices.Equal(got, reasons), "the volume's troubles are %q (%v), not %q", got, err, reasons)
}

// server waits until the volume's mount has just one serving process.
func (p *pod) server() (pid int) {
	p.t.Await("a process to serve "+p.claim.id, func() bool {
		pids := rig.ServersAt(p.staging(p.claim))
		if len(pids) == 1 {
			pid = pids[0]
		}
		return pid != 0
	})
	return pid
}

// signalMount returns a function that sends the holder and the server another signal.
func (p *pod) signalMount(sig syscall.Signal) (then func(syscall.Signal)) {
	server := p.server()
	pids := []int{rig.ParentOf(server), server}
	if pids[0] <= 1 {
		p.t.Fatalf("the mount of %s has no holder", p.claim.id)
	}
	ended := sync.OnceFunc(p.t.Fault(sig.String(), p.claim.id))
	send := func(sig syscall.Signal) {
		for _, pid := range pids {
			p.t.Must(syscall.Kill(pid, sig))
		}
	}
	send(sig)
	return func(sig syscall.Signal) {
		send(sig)
		ended()
	}
}

// checkClear is for when every volume has been unstaged.
func (w *worker) checkClear() {
	table, err := os.Open(fmt.Sprintf("/proc/%d/mountinfo", w.host.Pid))
	w.t.Must(err)
	defer func() { _ = table.Close() }()
	mounts, err := mountinfo.GetMountsFromReader(table, func(m *mountinfo.Info) (skip, stop bool) { return !mountpoint.IsSteadFS(m.FSType), false })
	w.t.Must(err)
	state, _ := filepath.Glob(w.dir + "/state/volumes/*") // the patterns are sound
	stagings, _ := filepath.Glob(w.dir + "/kubelet/staging/*")
	running := slices.DeleteFunc(stagings, func(path string) bool { return len(rig.ServersAt(path)) == 0 })
	w.t.Expect("nothing-left", len(mounts)+len(state)+len(running) == 0, "the worker has %d mounts, keeps %q and serves %q", len(mounts), state, running)
}
