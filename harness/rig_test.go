package harness_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/moby/sys/mountinfo"

	"github.com/steadfs/steadfs/harness"
	"github.com/steadfs/steadfs/harness/internal/diskfault"
	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

func TestChaos(t *testing.T) {
	s, err := harness.Chaos(20 * time.Second)
	if err != nil {
		t.Fatal(err)
	}
	result := perform(t, s, config.ElectionZooKeeper)
	for checker, why := range result.Failures {
		t.Errorf("%s: %s", checker, why)
	}
	if os.Getenv("CI") != "" && len(result.LeftOut) > 0 {
		t.Errorf("left out: %q", result.LeftOut)
	}
}

func TestAFailedRunKeepsItsEvidenceAndLeavesNothingRunning(t *testing.T) {
	var pids []int
	result := perform(t, harness.Scenario{Name: "failing", Story: "<script>", Run: func(t *rig.T) {
		c := t.Cluster(rig.Options{})
		t.StartWriter(c.Mount.Dir, "file")
		for _, n := range c.Nodes() {
			pids = append(pids, n.Pid())
		}
		c.Mount.Freeze()
		t.Must(syscall.Kill(c.Node("dn1").Pid(), syscall.SIGKILL))
		t.Await("the crash to be noticed", t.Failed)
		t.Fatalf("on purpose")
	}}, config.ElectionFile)

	want := map[string]string{"no-crash": "fail", "one-active-per-epoch": "pass", "story": "fail"}
	if diff := cmp.Diff(want, result.Checkers); result.Passed || diff != "" {
		t.Errorf("passed: %v; checkers:\n%s", result.Passed, diff)
	}
	for _, pid := range pids {
		if rig.ParentOf(pid) != 0 {
			t.Errorf("process %d is still there", pid)
		}
	}
	home := filepath.Dir(result.Report)
	if mounts, _ := mountinfo.GetMounts(mountinfo.PrefixFilter(home)); len(mounts) > 0 {
		t.Errorf("%s is still mounted", mounts[0].Mountpoint)
	}
	if logs, _ := filepath.Glob(filepath.Join(home, "data/*/logs/nn1.log")); len(logs) != 1 {
		t.Error("the logs are gone")
	}
	if page, _ := os.ReadFile(result.Report); !strings.Contains(string(page), "on purpose") || strings.Contains(string(page), "<script>") {
		t.Errorf("the report lacks the failure, or does not escape text:\n%s", page)
	}
}

func TestAVolumeLosesOnlyWhatWasNotSynced(t *testing.T) {
	result := perform(t, harness.Scenario{Name: "volume", Needs: []rig.Need{rig.Root}, Run: func(t *rig.T) {
		v := &diskfault.Volume{Path: t.NewDir("volume"), Run: func(args ...string) error { return t.Run(args...).Err() }}
		t.Must(v.Create(128 << 20))
		synced, unsynced := filepath.Join(v.Path, "synced"), filepath.Join(v.Path, "unsynced")
		const size = 100_000
		t.Must(rig.Pattern(1).WriteFile(synced, size))
		t.Run("sync", synced, v.Path).OK()
		t.Must(rig.Pattern(2).WriteFile(unsynced, size))
		t.Must(errors.Join(v.CutPower(), v.RestorePower()))
		t.Check("kept", rig.Pattern(1).VerifyFile(synced, size))
		t.Expect("lost", rig.Pattern(2).VerifyFile(unsynced, size) != nil, "unsynced bytes survived")

		t.Must(v.Fill())
		t.Expect("full", errors.Is(rig.Pattern(2).WriteFile(unsynced, size), syscall.ENOSPC), "a full disk took a write")
		t.Must(v.Free())
		t.Check("freed", rig.Pattern(2).WriteFile(unsynced, size))

		flipped, err := diskfault.Flip(synced, t.Dice(0))
		t.Expect("flipped", flipped && err == nil && rig.Pattern(1).VerifyFile(synced, size) != nil, "flipped: %v, %v", flipped, err)

		// The run must end although this never can.
		t.Must(v.Stall())
		touch := t.Start("touch", synced)
		t.Sleep(200 * time.Millisecond)
		t.Expect("stalled", !touch.Exited(), "a stalled disk took a write")
	}}, config.ElectionFile)
	for checker, why := range result.Failures {
		t.Errorf("%s: %s", checker, why)
	}
}
