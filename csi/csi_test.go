package csi

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"google.golang.org/grpc/codes"

	"github.com/steadfs/steadfs/csi/internal/mounts"
	"github.com/steadfs/steadfs/csi/internal/seal"
	"github.com/steadfs/steadfs/csi/internal/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestAChangeOutlastsItsCallAndKeepsItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		work := &tasks{life: t.Context(), log: slog.New(slog.DiscardHandler)}
		done := make(chan string, 4)
		call := func(name, change string, takes time.Duration) codes.Code {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			return statusOf(work.do(ctx, name, func(ctx context.Context) error {
				if time.Sleep(takes); ctx.Err() == nil {
					done <- change
				}
				return nil
			})).Code()
		}
		got := []codes.Code{call("a", "long", 150*time.Second), call("a", "refused", 0), call("b", "other", 0), call("a", "next", 0)}
		if diff := cmp.Diff([]codes.Code{codes.DeadlineExceeded, codes.Aborted, codes.OK, codes.OK}, got) + cmp.Diff([]string{"other", "long", "next"}, []string{<-done, <-done, <-done}); diff != "" {
			t.Error(diff)
		}
	})
}

func capability(mode spec.VolumeCapability_AccessMode_Mode, mount *spec.VolumeCapability_MountVolume) *spec.VolumeCapability {
	return &spec.VolumeCapability{AccessMode: &spec.VolumeCapability_AccessMode{Mode: mode}, AccessType: &spec.VolumeCapability_Mount{Mount: mount}}
}

func TestCapabilities(t *testing.T) {
	got, err := accessOf(capability(spec.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY,
		&spec.VolumeCapability_MountVolume{MountFlags: []string{"rw,noexec", "_netdev", `context="a:b:c:s0:c1,c2"`, "timeout=30s"}, VolumeMountGroup: "2000"}))
	want := mounts.Access{Options: []string{"rw", "noexec", `context="a:b:c:s0:c1,c2"`, "timeout=30s", "ro"}, Group: new(uint32(2000))}
	if diff := cmp.Diff(want, got); err != nil || diff != "" || !got.IsReadOnly() {
		t.Error(err, diff)
	}
	const shared = spec.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	bad := []*spec.VolumeCapability{
		nil,
		{AccessMode: &spec.VolumeCapability_AccessMode{Mode: shared}, AccessType: &spec.VolumeCapability_Block{Block: new(spec.VolumeCapability_BlockVolume)}},
		capability(0, new(spec.VolumeCapability_MountVolume)),
		capability(99, new(spec.VolumeCapability_MountVolume)),
		capability(shared, &spec.VolumeCapability_MountVolume{FsType: "ext4"}),
		capability(shared, &spec.VolumeCapability_MountVolume{VolumeMountGroup: "staff"}),
		capability(shared, &spec.VolumeCapability_MountVolume{VolumeMountGroup: "4294967295"}),
	}
	for _, flag := range []string{"subdir=/", "config=/other", "ro,log=/file", "web-address=:80", "bg", "remount", "timeout=-1s", "timeout", `context="open`, "nosuid,allow_suid"} {
		bad = append(bad, capability(shared, &spec.VolumeCapability_MountVolume{MountFlags: []string{flag}}))
	}
	for _, c := range bad {
		if _, err := accessOf(c); statusOf(err).Code() != codes.InvalidArgument {
			t.Errorf("%v gives %v", c, err)
		}
	}
}

func TestParameters(t *testing.T) {
	got, err := specOf(map[string]string{"mode": "0750", "inodes": "1000", "undo": "0", "csi.storage.k8s.io/pvc/name": "data"})
	if diff := cmp.Diff(store.Spec{Mode: 0o750, Inodes: 1000}, got); err != nil || diff != "" {
		t.Error(err, diff)
	}
	for _, bad := range [][2]string{{"mode", "4777"}, {"mode", "rwx"}, {"inodes", "-1"}, {"undo", "169h"}, {"undo", "-1s"}, {"quota", "1"}} {
		if _, err := specOf(map[string]string{bad[0]: bad[1]}); statusOf(err).Code() != codes.InvalidArgument {
			t.Errorf("%q gives %v", bad, err)
		}
	}
}

func TestAPassOpensOnlyForItsNodeAndVolume(t *testing.T) {
	key, err := seal.KeyFrom([]byte("the secret of the node that it is for"))
	other, otherErr := seal.KeyFrom([]byte("the secret of some other node altogether"))
	to, parseErr := seal.ParseAddress(key.Address().String())
	pass := seal.Pass{Volume: 7, Path: "/a", Bundle: map[string]string{"identity.pem": "key"}}
	sealed, sealErr := to.Seal("a.7", pass)
	got, openErr := key.Open("a.7", sealed)
	if err, diff := errors.Join(err, otherErr, parseErr, sealErr, openErr), cmp.Diff(pass, got); err != nil || diff != "" {
		t.Fatal(err, diff)
	}
	_, wrongKey := other.Open("a.7", sealed)
	_, wrongVolume := key.Open("b.8", sealed)
	_, cut := key.Open("a.7", sealed[:10])
	for _, err := range []error{wrongKey, wrongVolume, cut} {
		if !errors.Is(err, seal.ErrForeign) {
			t.Errorf("got %v, want a refusal", err)
		}
	}
}

func TestOnlyADeadSocketIsReplaced(t *testing.T) {
	socket, file := filepath.Join(t.TempDir(), "s"), filepath.Join(t.TempDir(), "f")
	first, err := listen(socket)
	if err = errors.Join(err, os.WriteFile(file, nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	for _, taken := range []string{socket, file} {
		if _, err := listen(taken); err == nil {
			t.Errorf("%s was replaced", taken)
		}
	}
	first.(*net.UnixListener).SetUnlinkOnClose(false)
	_ = first.Close()
	second, err := listen(socket)
	if err != nil {
		t.Fatal(err)
	}
	if info, err := os.Stat(socket); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket is %v, %v", info, err)
	}
	_ = second.Close()
}
