package scenario

import (
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/steadfs/steadfs/harness/internal/rig"
)

func init() {
	register(rig.Scenario{
		Name:  "moving-in",
		Story: "The commands of docs/nfs.md copy an awkward tree that changes meanwhile; another mount has exactly the same.",
		Needs: []rig.Need{rig.Root, rig.ACLs, rig.Program("rsync")}, Lacks: movingInPage.lacks,
		Run: movingIn,
	}, rig.Scenario{
		Name:  "restic-recipe",
		Story: "The commands of docs/restic.md back up a volume while it changes, read only what has changed the next time, and restore it exactly into a new cluster.",
		Needs: []rig.Need{rig.Root, rig.ACLs, rig.Program("restic")}, Lacks: resticPage.lacks,
		Run: resticRecipe,
	})
}

// manualPage is a file of the manual whose commands a scenario runs as they stand.
type manualPage string

const (
	movingInPage manualPage = "docs/nfs.md"
	resticPage   manualPage = "docs/restic.md"
)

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

func resticRecipe(t *rig.T) {
	c, fresh := t.Cluster(rig.Options{}), t.Local()
	r := &toolRun{T: t, cluster: c, dirs: []string{c.Mount.Dir, fresh.Mount, t.NewDir("local")}}
	steps := resticPage.blocks(t, 3)
	on := func(mount, config string) string {
		return fmt.Sprintf(`export RESTIC_REPOSITORY=$L/repository RESTIC_PASSWORD=test STEADFS_CONFIG=%q; VOLUME=%s/tree
			steadfs() { %q "$@"; }
			`, config, mount, t.Binary) + fingerprint
	}
	old := on("$A", c.ConfigPath())
	r.sh(old + `steadfs volume create "$VOLUME"; cd "$A"; ` + awkwardTree)
	r.sh(old + steps[0])
	r.sh(old + steps[1])

	t.Step("the second run follows one that was cut short, and the volume changes under it")
	r.sh(old + `cd "$VOLUME"; steadfs snapshot create "$VOLUME" restic; echo more >>shared/f2; rm shared/f3; echo new >new`)
	want := r.sh(old + `fingerprint "$VOLUME"`)
	printed := r.sh(old + `restic() { rm "$VOLUME"/shared/f4*; echo late >"$VOLUME/big"; command restic "$@"; }
		` + steps[1])
	t.Step("%s", printed)
	t.Expect("incremental", regexp.MustCompile(`Files: +1 new, +1 changed, +8\d unmodified`).MatchString(printed), "restic says %s", printed)
	c.Mount.Stop()
	c.KillAll(c.Nodes()...)

	fresh.Up().OK()
	r.sh(on("$B", fresh.ConfigPath()) + steps[2])
	t.Expect("same-tree", r.sh(fingerprint+`fingerprint "$B/tree"`) == want, "the restored tree differs")
	fresh.Down().OK()
}
