package uptime

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
	"testing/synctest"
	"time"
)

func TestItFollowsSimulatedTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := Now()
		time.Sleep(time.Hour)
		if got := Since(began); got != time.Hour {
			t.Errorf("an hour took %v", got)
		}
	})
}

// A time namespace moves the boot clock alone, just as a suspend does.
func TestItCountsASuspend(t *testing.T) {
	const child = "UPTIME_TEST_CHILD"
	if os.Getenv(child) != "" {
		fmt.Println(Now())
		return
	}
	suspended := []string{"--map-root-user", "--time", "--boottime=86400", "--fork"}
	if said, err := exec.Command("unshare", append(suspended, "true")...).CombinedOutput(); err != nil {
		if os.Getenv("CI") != "" {
			t.Fatalf("it needs a time namespace: %v: %s", err, said)
		}
		t.Skipf("it needs a time namespace: %v: %s", err, said)
	}
	t.Setenv(child, "1")
	before := Now()
	said, err := exec.Command("unshare", append(suspended, os.Args[0], "-test.run=^"+t.Name()+"$")...).Output()
	if err != nil {
		t.Fatal(err)
	}
	var after Time
	if _, err := fmt.Sscan(string(said), &after); err != nil || after.Sub(before) < 24*time.Hour {
		t.Errorf("a day's suspend took %v (%v)", after.Sub(before), err)
	}
}
