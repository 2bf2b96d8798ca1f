package mountpoint

import (
	"errors"
	"fmt"
	"slices"
)

// MinimumKernel is the first Linux whose FUSE says when a write must clear a
// file's setuid bits. The mount and the local cluster need nothing newer:
// pidfds came in 5.3, and nosymfollow in 5.10.
const MinimumKernel = "5.11"

// laterFeatures work from a newer kernel on.
var laterFeatures = []struct{ since, what string }{
	{"6.1", "O_TMPFILE"},
	{"6.6", "birth times"},
	{"6.6", "shared mappings of files opened with O_APPEND"},
}

// CheckKernel judges a release as uname gives it. It lists what a mount does
// without on that kernel, or says that it is too old.
func CheckKernel(release string) (lacks []string, err error) {
	if older(release, MinimumKernel) {
		return nil, fmt.Errorf("a mount needs Linux %s or later, and this is %s: upgrade the kernel, or use 'steadfs fs' or WebHDFS", MinimumKernel, release)
	}
	for _, f := range laterFeatures {
		if older(release, f.since) {
			lacks = append(lacks, f.what+" ("+f.since+")")
		}
	}
	return lacks, nil
}

func older(a, b string) bool {
	numbers := func(release string) []int {
		var major, minor int
		_, _ = fmt.Sscanf(release, "%d.%d", &major, &minor) // nonsense counts as 0.0
		return []int{major, minor}
	}
	return slices.Compare(numbers(a), numbers(b)) < 0
}

// CheckResend says what the death of a mount's serving process does on a kernel, unless that is nothing.
func CheckResend(release string) error {
	if older(release, "6.9") {
		return errors.New("before Linux 6.9, a crash of a mount's process commits what was written and then fails every open file with ENOTCONN; 'mount --takeover' works all the same")
	}
	return nil
}
