package tree

import (
	"testing"

	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func TestADifferenceIsSeenFromTheDirectoryAskedAbout(t *testing.T) {
	for _, c := range []struct {
		kind                wire.Difference_Kind
		path, newPath, want string
	}{
		{wire.Difference_MODIFIED, "a/b/f", "", "modified f "},
		{wire.Difference_MODIFIED, "a/bb", "", ""},
		{wire.Difference_MODIFIED, "a", "", ""},
		{wire.Difference_REMOVED, "a", "", "removed . "},
		{wire.Difference_RENAMED, "a/b/f", "a/b/g", "renamed f g"},
		{wire.Difference_RENAMED, "a/b/f", "g", "removed f "},
		{wire.Difference_RENAMED, "f", "a/b/g", "created g "},
		{wire.Difference_RENAMED, "f", "g", ""},
	} {
		var got string
		if d, ok := within("a/b", &wire.Difference{Kind: c.kind, Path: []byte(c.path), NewPath: []byte(c.newPath)}); ok {
			got = d.Kind + " " + d.Path + " " + d.NewPath
		}
		if got != c.want {
			t.Errorf("%v gives %q", c, got)
		}
	}
}
