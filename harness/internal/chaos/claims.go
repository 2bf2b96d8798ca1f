package chaos

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path"
	"strings"
	"syscall"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/steadfs/steadfs/client"
	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/pace"
)

const (
	claimsDir = "kubernetes"
	claimSize = 100 << 10
)

// claims has the CSI controller make a volume and copy it through a snapshot, among the faults.
// The controller is killed during calls, which are then made again, as Kubernetes would.
type claims struct {
	t       *rig.T
	command []string
	driver  *rig.Command
	conn    *grpc.ClientConn
	files   *client.Client
	dice    *rand.Rand
	rounds  int
	// faulty ends with the faults.
	faulty context.Context
}

func startClaims(t *rig.T, c *rig.Cluster) *claims {
	endpoint := "unix://" + t.NewDir("csi") + "/s"
	k := &claims{t: t, command: []string{t.Binary, "csi", "--endpoint", endpoint, "--config", c.ConfigPath()}, dice: t.Dice(95)}
	k.driver = t.Start(k.command...)
	var err error
	k.conn, err = grpc.NewClient(endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()))
	t.Must(err)
	k.files, err = client.Connect(t.Soon(), c.ConfigPath())
	t.Must(err)
	return k
}

func (k *claims) run(ctx context.Context) {
	for k.faulty = ctx; pace.Sleep(ctx, between(k.dice, 2*time.Second, 6*time.Second)); {
		k.t.Check("claims", k.round())
	}
}

// insist makes a call until it succeeds.
func insist[Request, Reply any](k *claims, call func(context.Context, *Request, ...grpc.CallOption) (*Reply, error), r *Request) (reply *Reply, err error) {
	if k.dice.IntN(4) == 0 {
		cut := k.t.Go(func() { _, _ = call(k.t.Context(), r) }) // it may or may not have run
		k.t.Sleep(between(k.dice, time.Millisecond, 20*time.Millisecond))
		k.driver.Signal(syscall.SIGKILL)
		k.driver.Wait()
		cut()
		k.driver = k.t.Start(k.command...)
	}
	// A killed controller's leases start afresh at each failover, so the limit counts from the last fault.
	for {
		last := k.faulty.Err() != nil
		err = k.t.Eventually(2*settleLimit, func() (err error) {
			k.conn.ResetConnectBackoff()
			reply, err = call(k.t.Soon(), r)
			return err
		})
		if code := status.Code(err); last || code != codes.DeadlineExceeded && code != codes.Aborted {
			return reply, err
		}
	}
}

func (k *claims) create(name string, from *spec.VolumeContentSource) (id string, err error) {
	reply, err := insist(k, spec.NewControllerClient(k.conn).CreateVolume, &spec.CreateVolumeRequest{
		Name: fmt.Sprint(name, k.rounds), CapacityRange: &spec.CapacityRange{RequiredBytes: 1 << 20}, VolumeContentSource: from,
		VolumeCapabilities: []*spec.VolumeCapability{{
			AccessMode: &spec.VolumeCapability_AccessMode{Mode: spec.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER},
			AccessType: &spec.VolumeCapability_Mount{Mount: new(spec.VolumeCapability_MountVolume)},
		}},
	})
	return reply.GetVolume().GetVolumeId(), err
}

func (k *claims) round() error {
	k.rounds++
	ctx, controller, want := k.t.Context(), spec.NewControllerClient(k.conn), rig.Pattern(k.rounds).Bytes(0, claimSize)
	source, err := k.create("source", nil)
	if err == nil {
		err = k.files.Put(ctx, "/"+fileIn(source), bytes.NewReader(want), 0, 0o644)
	}
	if err != nil {
		return err
	}
	taken, err := insist(k, controller.CreateSnapshot, &spec.CreateSnapshotRequest{Name: fmt.Sprint("snapshot", k.rounds), SourceVolumeId: source})
	if err != nil {
		return err
	}
	snapshot := taken.Snapshot.SnapshotId
	copied, err := k.create("copy", &spec.VolumeContentSource{Type: &spec.VolumeContentSource_Snapshot{Snapshot: &spec.VolumeContentSource_SnapshotSource{SnapshotId: snapshot}}})
	if err != nil {
		return err
	}
	for _, id := range []string{source, copied} {
		if got, err := fs.ReadFile(k.files.FS(ctx), fileIn(id)); !bytes.Equal(got, want) {
			return errors.Join(err, fmt.Errorf("volume %s lacks the bytes of round %d", id, k.rounds))
		}
		if _, err := insist(k, controller.DeleteVolume, &spec.DeleteVolumeRequest{VolumeId: id}); err != nil {
			return err
		}
	}
	_, err = insist(k, controller.DeleteSnapshot, &spec.DeleteSnapshotRequest{SnapshotId: snapshot})
	return err
}

// fileIn names a file in the volume with an id.
func fileIn(volume string) string {
	name, _, _ := strings.Cut(volume, ".")
	return path.Join(claimsDir, "volumes", name, "data", "file")
}

func (k *claims) finish() {
	k.t.Check("claims", k.round())
	k.t.Check("claims", k.t.Eventually(settleLimit, func() error {
		left, err := fs.Glob(k.files.FS(k.t.Soon()), claimsDir+"/*/*")
		if len(left) > 0 {
			return fmt.Errorf("with every claim deleted, %q are left", left)
		}
		return err
	}))
	k.driver.Signal(syscall.SIGTERM)
	k.t.Must(errors.Join(k.driver.Wait().Err(), k.conn.Close(), k.files.Close()))
}
