package mounts

import (
	"testing"

	"github.com/moby/sys/mountinfo"
)

func TestGroupsAreFoundInBothKindsOfHierarchy(t *testing.T) {
	hierarchies := []*mountinfo.Info{
		{FSType: "cgroup", Root: "/", Mountpoint: "/g/cpuset", VFSOptions: "rw,cpuset"},
		{FSType: "cgroup", Root: "/", Mountpoint: "/g/cpu,cpuacct", VFSOptions: "rw,cpu,cpuacct"},
		{FSType: "cgroup", Root: "/machine", Mountpoint: "/g/systemd", VFSOptions: "rw,xattr,name=systemd"},
		{FSType: "cgroup2", Root: "/", Mountpoint: "/g/unified", VFSOptions: "rw"},
	}
	for line, want := range map[string]string{
		"0::/init.scope\n":                     "/g/unified/init.scope",
		"3:cpu,cpuacct:/\n":                    "/g/cpu,cpuacct",
		"1:name=systemd:/machine/init.scope\n": "/g/systemd/init.scope",
		"1:name=systemd:/elsewhere\n":          "",
		"4:memory:/\n":                         "",
	} {
		if got := groupDir(hierarchies, line); got != want {
			t.Errorf("%q is at %q, want %q", line, got, want)
		}
	}
}
