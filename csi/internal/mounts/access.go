package mounts

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
)

// Access is how a volume is to be used.
type Access struct {
	// Options come from ParseOptions.
	Options []string `json:"options"`
	// Alone admits no other pod.
	Alone bool `json:"alone,omitempty"`
	// Group, unless nil, is to be able to read and write every file.
	Group *uint32 `json:"-"`
}

// ReadOnly is a with no writing, whatever its options say.
func (a Access) ReadOnly() Access {
	a.Options = append(slices.Clone(a.Options), "ro")
	return a
}

// IsReadOnly reports whether it allows no writing.
func (a Access) IsReadOnly() bool { return readOnly(a.Options) }

// isSet reports whether the last of an option and its opposites is the option.
func isSet(options []string, option string, opposites ...string) bool {
	for _, o := range slices.Backward(options) {
		if o == option || slices.Contains(opposites, o) {
			return o == option
		}
	}
	return false
}

func readOnly(options []string) bool { return isSet(options, "ro", "rw") }

// ParseOptions admits only the mount options that concern the mount itself. The others name
// files, addresses and directories, which are the driver's to choose.
func ParseOptions(flags []string) (options []string, err error) {
	all, err := mountpoint.SplitOptions(strings.Join(flags, ","))
	for _, option := range all {
		switch name, value, hasValue := strings.Cut(option, "="); {
		case slices.Contains([]string{"", "defaults", "_netdev", "relatime", "nodiratime", "hard", "allow_other"}, option): // as it is anyway
			continue
		case mountpoint.IsKernelOption(option):
		case name == "write-behind":
			if _, err := strconv.ParseBool(value); hasValue && err != nil {
				return nil, errs.Invalid.Errorf("the mount option %q takes no value", option)
			}
		case name == "timeout" || name == "cache-time":
			if d, err := time.ParseDuration(value); err != nil || d < 0 {
				return nil, errs.Invalid.Errorf("the mount option %q needs a time: write it like %s=30s", option, name)
			}
		default:
			return nil, errs.Invalid.Errorf("a volume cannot have the mount option %q: use ro, noexec, noatime, nosymfollow, sync, allow_suid, allow_dev, context, timeout, cache-time or write-behind", name)
		}
		options = append(options, option)
	}
	if err == nil {
		err = mountpoint.CheckOptions(slices.DeleteFunc(slices.Clone(options), func(o string) bool { return !mountpoint.IsKernelOption(o) }))
	}
	if err != nil {
		return nil, errs.Invalid.Errorf("%s", err.Error())
	}
	return options, nil
}
