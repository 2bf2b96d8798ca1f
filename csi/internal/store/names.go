package store

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strconv"
	"sync"

	"github.com/steadfs/steadfs/internal/base/ids"
)

// Name is a volume's or a snapshot's, in a form that is safe in a path.
type Name string

// Kubernetes' own names are plain. No plain name has an underscore, so none can pass for a hash.
const plainName, hashedName = `[a-z0-9][a-z0-9-]{0,62}`, `x_[0-9a-f]{32}`

var isPlain, isName, isID = whole(plainName), whole(plainName + `|` + hashedName), whole(`(` + plainName + `|` + hashedName + `)\.([1-9][0-9]*)`)

// whole compiles at the first use, so that other commands start no slower.
func whole(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(?:` + pattern + `)$`) })
}

// NameOf takes any text.
func NameOf(given string) Name {
	if isPlain().MatchString(given) {
		return Name(given)
	}
	sum := sha256.Sum256([]byte(given))
	return Name(fmt.Sprintf("x_%x", sum[:16]))
}

// ParseName reports whether NameOf could have given text.
func ParseName(text string) (Name, bool) { return Name(text), isName().MatchString(text) }

// ID has the cluster's number for the volume, so a late call never reaches a later volume of the same name.
type ID struct {
	Name   Name       `json:"name"`
	Volume ids.Volume `json:"volume"`
}

func (id ID) String() string { return fmt.Sprintf("%s.%d", id.Name, id.Volume) }

// ParseID undoes String.
func ParseID(text string) (ID, bool) {
	parts := isID().FindStringSubmatch(text)
	if parts == nil {
		return ID{}, false
	}
	number, err := strconv.ParseUint(parts[2], 10, 64)
	return ID{Name(parts[1]), ids.Volume(number)}, err == nil
}
