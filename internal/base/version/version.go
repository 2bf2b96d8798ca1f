// Package version names this release. The number is in the source, so that every
// way of building gives the same one.
package version

import "runtime/debug"

// Number is the release, as packages and daemons report it.
const Number = "0.1.0"

// Commit is the revision that was built, or "" if the build did not record it.
func Commit() (commit string) {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return ""
	}
	for _, s := range info.Settings {
		switch {
		case s.Key == "vcs.revision":
			commit = s.Value + commit
		case s.Key == "vcs.modified" && s.Value == "true":
			commit += "+changes"
		}
	}
	return commit
}
