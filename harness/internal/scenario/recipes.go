package scenario

import (
	"fmt"
	"os"
	"strings"

	"github.com/steadfs/steadfs/harness/internal/rig"
)

func init() {
	register(rig.Scenario{
		Name:  "moving-in",
		Story: "The commands of docs/nfs.md copy an awkward tree that changes meanwhile; another mount has exactly the same.",
		Needs: []rig.Need{rig.Root, rig.ACLs, rig.Program("rsync")}, Lacks: movingInPage.lacks,
		Run: movingIn,
	})
}

// manualPage is a file of the manual whose commands a scenario runs as they stand.
type manualPage string

const movingInPage manualPage = "docs/nfs.md"

func (p manualPage) lacks() error {
	if _, err := os.Stat(string(p)); err != nil {
		return fmt.Errorf("it follows %s: run it at the top of a clone", p)
	}
	return nil
}

// blocks returns the page's sh blocks, of which there must be so many.
func (p manualPage) blocks(t *rig.T, count int) (scripts []string) {
	text, err := os.ReadFile(string(p))
	t.Must(err)
	for _, block := range shellBlock.FindAllStringSubmatch(string(text), -1) {
		scripts = append(scripts, block[1])
	}
	if len(scripts) != count {
		t.Fatalf("%s has %d sh blocks, and the scenario knows %d", p, len(scripts), count)
	}
	return scripts
}

// fingerprint is a shell function that hashes all that a copy of a tree should keep.
const fingerprint = `fingerprint() {
	(cd "$1"; tar --create --sort=name --format=pax --pax-option=delete=atime,delete=ctime --numeric-owner --acls --xattrs --xattrs-include='user.*' -- *) | sha256sum
}
`

func movingIn(t *rig.T) {
	c := t.Cluster(rig.Options{MountFlags: []string{"--write-behind"}})
	r := &toolRun{T: t, cluster: c, dirs: []string{c.Mount.Dir, c.AddMount().Dir, t.NewDir("local")}}
	const where = "OLD=$L/tree NEW=$A\n"
	steps := movingInPage.blocks(t, 2)
	r.sh(awkwardTree)
	r.sh(`mkdir -p tree/.snapshot/hourly`)
	r.sh(where + steps[0])
	r.sh(`rm tree/shared/f1; echo more >>tree/big; mv tree/shared/f2 tree/moved; chmod 600 tree/shared/f3`)
	printed := r.sh(where + steps[1])
	t.Expect("same-tree", printed == "", "the comparison prints %s", printed)
	sums := strings.Split(r.sh(fingerprint+`fingerprint tree; fingerprint "$B"`), "\n")
	t.Expect("same-tree", sums[0] == sums[1], "the trees differ: %q", sums)
}
