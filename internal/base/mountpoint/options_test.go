package mountpoint

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestALabelKeepsItsCommasAndQuotes(t *testing.T) {
	const label = `context="system_u:object_r:tmp_t:s0:c127,c456"`
	options, err := SplitOptions("ro," + label + ",allow_dev")
	if err != nil {
		t.Fatal(err)
	}
	flags, labels, err := parse(safeFlags, options)
	if diff := cmp.Diff([]string{label}, labels); diff != "" || err != nil || flags != unix.MS_RDONLY|unix.MS_NOSUID {
		t.Errorf("flags %#x, error %v, labels %s", flags, err, diff)
	}
	if _, err := SplitOptions(`context="a,ro`); err == nil {
		t.Error("an open quote swallowed ro")
	}
}

func TestAnOrdinaryUserGetsWhatIsAskedOrARefusal(t *testing.T) {
	named, err := userOptions([]string{"suid", "noexec", "nosuid", "ro", "rw"})
	slices.Sort(named)
	if diff := cmp.Diff([]string{"default_permissions", "nodev", "noexec", "nosuid"}, named); diff != "" || err != nil {
		t.Error(diff, err)
	}
	for _, option := range []string{"suid", "allow_dev"} {
		if _, err := userOptions([]string{option}); err == nil {
			t.Errorf("%s would be dropped", option)
		}
	}
}
