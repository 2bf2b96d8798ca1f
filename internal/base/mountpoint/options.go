package mountpoint

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// safeFlags are the default, as for any FUSE mount: whoever can write to the
// cluster from another machine must not become root on this one.
const safeFlags = unix.MS_NOSUID | unix.MS_NODEV

// kernelOptions are the options of mount(8) that the kernel enforces.
var kernelOptions = map[string]struct{ set, clear uintptr }{
	"ro": {set: unix.MS_RDONLY}, "rw": {clear: unix.MS_RDONLY},
	"nosuid": {set: unix.MS_NOSUID}, "suid": {clear: unix.MS_NOSUID},
	"nodev": {set: unix.MS_NODEV}, "dev": {clear: unix.MS_NODEV},
	"noexec": {set: unix.MS_NOEXEC}, "exec": {clear: unix.MS_NOEXEC},
	"sync": {set: unix.MS_SYNCHRONOUS}, "async": {clear: unix.MS_SYNCHRONOUS},
	"noatime": {set: unix.MS_NOATIME}, "atime": {clear: unix.MS_NOATIME},
	"nosymfollow": {set: unix.MS_NOSYMFOLLOW}, "symfollow": {clear: unix.MS_NOSYMFOLLOW},
	// mount(8) does not pass on suid and dev, which are its own defaults.
	"allow_suid": {clear: unix.MS_NOSUID}, "allow_dev": {clear: unix.MS_NODEV},
}

// labelOptions go as they are to SELinux or Smack.
var labelOptions = []string{
	"context", "fscontext", "defcontext", "rootcontext",
	"smackfsdef", "smackfsfloor", "smackfshat", "smackfsroot", "smackfstransmute",
}

// SplitOptions divides a list at the commas that are outside double quotes,
// and keeps the quotes.
func SplitOptions(list string) ([]string, error) {
	quoted := false
	var options []string
	start := 0
	for i := range len(list) {
		if list[i] == '"' {
			quoted = !quoted
		} else if list[i] == ',' && !quoted {
			options, start = append(options, list[start:i]), i+1
		}
	}
	if quoted {
		return nil, fmt.Errorf("the option %s has an open quote: close it", list[start:])
	}
	return append(options, list[start:]), nil
}

func isLabel(option string) bool {
	name, _, hasValue := strings.Cut(option, "=")
	return hasValue && slices.Contains(labelOptions, name)
}

// IsKernelOption reports whether option is one to mount with.
func IsKernelOption(option string) bool {
	_, known := kernelOptions[option]
	return known || isLabel(option)
}

// CheckOptions says what is wrong with a list of kernel options, if anything.
func CheckOptions(options []string) error {
	_, _, err := parse(0, options)
	return err
}

// parse lays options over flags of mount(2). The last option wins.
func parse(flags uintptr, options []string) (_ uintptr, labels []string, err error) {
	for _, name := range options {
		option, known := kernelOptions[name]
		// mount(8) reorders these, so there is no telling which was given last.
		if allowed, ok := strings.CutPrefix(name, "allow_"); ok && slices.Contains(options, "no"+allowed) {
			return 0, nil, fmt.Errorf("the options %s and no%s contradict each other: remove one, or put %[2]s before %[1]s", name, allowed)
		}
		switch {
		case known:
			flags = flags&^option.clear | option.set
		case name == ServerChecks:
		case isLabel(name):
			labels = append(labels, name)
		default:
			return 0, nil, fmt.Errorf("unknown mount option %q: use ro, noexec, nosymfollow, sync, allow_suid or allow_dev", name)
		}
	}
	return flags, labels, nil
}

// userOptions are the options for fusermount3, through which an ordinary user mounts.
func userOptions(options []string) ([]string, error) {
	flags, labels, err := parse(safeFlags, options)
	if err != nil {
		return nil, err
	}
	if flags&safeFlags != safeFlags { // it would mount all the same, without them
		return nil, errors.New("only root may allow setuid programs or devices: remove suid, dev, allow_suid and allow_dev, or mount as root")
	}
	named := append(checking(options), labels...)
	for name, option := range kernelOptions {
		if flags&option.set != 0 {
			named = append(named, name)
		}
	}
	return named, nil
}

// Remount gives the SteadFS mount at path other kernel options. Whether setuid
// programs and devices work stays as it is unless options say.
func (ns Namespace) Remount(path string, options []string) error {
	return ns.enter(func() error {
		top := ns.topmost(path)
		if top == nil || !IsSteadFS(top.FSType) {
			return fmt.Errorf("no SteadFS is mounted at %s: leave out remount", path)
		}
		var kept uintptr
		for option := range strings.SplitSeq(top.Options, ",") {
			kept |= kernelOptions[option].set & safeFlags
		}
		flags, labels, err := parse(kept, options)
		if err != nil {
			return err
		}
		if err := unix.Mount("", path, "", flags|unix.MS_REMOUNT, strings.Join(labels, ",")); err != nil {
			return fmt.Errorf("cannot remount %s (%w): do it as root, with the same labels and no file on it open for writing", path, err)
		}
		return nil
	})
}

// ServerChecks among the options of a new mount leaves checking permissions to its server.
// Only the server can give it: IsKernelOption does not know it.
const ServerChecks = "server_checks"

func checking(options []string) []string {
	if slices.Contains(options, ServerChecks) {
		return nil
	}
	return []string{"default_permissions"}
}
