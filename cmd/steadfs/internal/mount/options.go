package mount

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/steadfs/steadfs/fuse/holder"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
)

// idleOptions are meant for mount(8) itself, or ask for what always holds.
var idleOptions = []string{
	"", "defaults", "_netdev", "nofail", "auto", "noauto", "comment", "helper", "uhelper", "silent", "loud",
	"user", "nouser", "users", "nousers", "owner", "noowner", "group", "nogroup",
	"default_permissions", "acl", "user_xattr", "dirsync", "hard", "intr", "nomand", "noiversion",
	"norelatime", "nostrictatime", "diratime", "nodiratime", "lazytime", "nolazytime",
	// The kernel lists these, so a remount repeats them.
	"relatime", "seclabel", "user_id", "group_id", "max_read", "blksize",
}

// refusedOptions are known from other filesystems, and cannot be had here.
var refusedOptions = map[string]string{
	"noacl":        "ACLs are always enforced",
	"nouser_xattr": "extended attributes are always on",
	"strictatime":  "reads leave atime alone",
	"iversion":     "the kernel keeps no change counter for FUSE",
	"mand":         "locks are advisory",
	"nolock":       "locks always hold across mounts",
	"soft":         "calls wait out an outage unless a limit is given, as in timeout=30s",
	"retry":        "the time to keep trying is given as in wait=10m",
}

// flagOptions are the flags of the mount command that may be written as options.
var flagOptions = []string{"config", "subdir", "timeout", "cache-time", "write-behind", "wait", "web-address", "log", "debug"}

// applyOptions reads -o and -N. A sloppy mount passes over what it cannot do.
func (m *mounting) applyOptions(sloppy bool) error {
	options, err := mountpoint.SplitOptions(strings.Join(m.options, ","))
	if err != nil {
		return err
	}
	for _, option := range options {
		if err := m.applyOption(option, sloppy); err != nil {
			return err
		}
	}
	if m.background && m.namespace != "" {
		return errors.New("a mount in another namespace cannot wait in the background: remove bg")
	}
	// A later process learns the namespace from the first, as its name may have gone by then.
	if part := holder.OwnPart(); part == "" || part == holder.First {
		if m.fuse.Namespace, err = mountpoint.FindNamespace(m.namespace); err != nil {
			return err
		}
	}
	return mountpoint.CheckOptions(m.fuse.Kernel)
}

func (m *mounting) applyOption(option string, sloppy bool) error {
	name, value, hasValue := strings.Cut(option, "=")
	switch flag := strings.ReplaceAll(name, "_", "-"); {
	case mountpoint.IsKernelOption(option):
		m.fuse.Kernel = append(m.fuse.Kernel, option)
	case option == "allow_other":
		m.fuse.AllowOther = true
	case option == "bg" || option == "fg":
		m.background = option == "bg"
	case option == "remount":
		m.remount = true
	case slices.Contains(flagOptions, flag):
		if !hasValue {
			value = m.cmd.Flag(flag).NoOptDefVal
		}
		if value = strings.Trim(value, `"`); value == "" {
			return fmt.Errorf("the option %s needs a value: write %[1]s=VALUE", name)
		}
		if err := m.cmd.Flags().Set(flag, value); err != nil {
			return fmt.Errorf("bad option %s: %w", option, err)
		}
	case sloppy || slices.Contains(idleOptions, name) || strings.HasPrefix(strings.ToLower(name), "x-"):
	case refusedOptions[name] != "":
		return fmt.Errorf("the option %s is not supported, as %s: remove it", name, refusedOptions[name])
	default:
		return fmt.Errorf("unknown option %q: remove it, or use one of ro, allow_other, allow_suid, allow_dev, noexec, nosymfollow, sync, bg, _netdev, nofail, context, %s", option, strings.Join(flagOptions, ", "))
	}
	return nil
}
