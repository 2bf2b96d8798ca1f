package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/steadfs/steadfs/internal/mountpoint"
)

// idleOptions are meant for mount(8) itself, or ask for what always holds.
var idleOptions = []string{
	"", "defaults", "_netdev", "nofail", "auto", "noauto", "user", "nouser", "users", "owner", "group", "comment",
	"default_permissions", "dirsync", "hard", "intr",
	"relatime", "norelatime", "strictatime", "nostrictatime", "diratime", "nodiratime", "lazytime", "nolazytime",
	// The kernel lists these, so a remount repeats them.
	"user_id", "group_id", "max_read",
}

// flagOptions are the flags of the mount command that may be written as options.
var flagOptions = []string{"config", "timeout", "cache-time", "wait", "web-address", "log", "debug"}

// applyOptions reads -o. A sloppy mount passes over what it does not know.
func (m *mounting) applyOptions(sloppy bool) error {
	for _, option := range m.options {
		name, value, hasValue := strings.Cut(option, "=")
		flag := strings.ReplaceAll(name, "_", "-")
		switch {
		case mountpoint.IsKernelOption(option):
			m.fuse.Kernel = append(m.fuse.Kernel, option)
		case option == "allow_other":
			m.fuse.AllowOther = true
		case slices.Contains(flagOptions, flag):
			if !hasValue {
				value = m.cmd.Flag(flag).NoOptDefVal
			}
			if value == "" {
				return fmt.Errorf("the option %s needs a value: write %[1]s=VALUE", name)
			}
			if err := m.cmd.Flags().Set(flag, value); err != nil {
				return fmt.Errorf("bad option %s: %w", option, err)
			}
		case !sloppy && !slices.Contains(idleOptions, name) && !strings.HasPrefix(strings.ToLower(name), "x-"):
			return fmt.Errorf("unknown option %q: remove it, or use one of ro, allow_other, noexec, sync, suid, dev, _netdev, nofail, %s", option, strings.Join(flagOptions, ", "))
		}
	}
	return nil
}
