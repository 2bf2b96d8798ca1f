package webhdfs

import (
	"fmt"
	"math"
	"os/user"
	"strconv"
	"strings"

	"github.com/steadfs/steadfs/client/internal/tree"
	"github.com/steadfs/steadfs/internal/base/access"
)

// The filesystem keeps numbers and Hadoop speaks in names. The gateway's host
// translates, with its /etc/passwd and /etc/group.

// anonymous is Hadoop's name for a caller that gives none.
const anonymous = "dr.who"

func parseID(text string) (uint32, bool) {
	n, err := strconv.ParseUint(text, 10, 32)
	return uint32(n), err == nil && n < math.MaxUint32
}

// account finds a caller by name, or reads UID:GID with any further :GID.
func account(name string) (tree.User, error) {
	if name == anonymous {
		return tree.User{}.Squashed(), nil
	}
	fields := strings.Split(name, ":")
	if len(fields) == 1 {
		u, err := user.Lookup(name)
		if err != nil {
			return tree.User{}, fmt.Errorf("the gateway's host has no user %q: add it to /etc/passwd there, or name the user as UID:GID", name)
		}
		groups, err := u.GroupIds()
		if err != nil {
			return tree.User{}, err
		}
		fields = append([]string{u.Uid, u.Gid}, groups...)
	}
	var numbers []uint32
	for _, field := range fields {
		n, ok := parseID(field)
		if !ok {
			return tree.User{}, fmt.Errorf("%q names no user: give a name, or UID:GID in numbers", name)
		}
		numbers = append(numbers, n)
	}
	return tree.User{User: access.User{UID: numbers[0], GID: numbers[1], Groups: numbers[2:]}}, nil
}

// id reads the parameter "owner" or "group", as a name or a number. It returns
// nil if there is none.
func (c *call) id(parameter string) *uint32 {
	text := c.query.Get(parameter)
	if text == "" {
		return nil
	}
	return new(c.lookUp(parameter, text, parameter == "group"))
}

// lookUp reads a user or a group in a parameter.
func (c *call) lookUp(parameter, text string, group bool) uint32 {
	if !group {
		if u, err := user.Lookup(text); err == nil {
			text = u.Uid
		}
	} else if g, err := user.LookupGroup(text); err == nil {
		text = g.Gid
	}
	n, ok := parseID(text)
	if !ok {
		c.reject(parameter, fmt.Sprintf("the gateway's host does not know %q: add it there, or give a number", text))
	}
	return n
}

// names remembers the names of ids for the length of one request.
type names map[owner]string

type owner struct {
	id    uint32
	group bool
}

const maxNames = 1024

// of gives an id that has no name as its number.
func (n *names) of(o owner) string {
	name, known := (*n)[o]
	if known {
		return name
	}
	name = strconv.FormatUint(uint64(o.id), 10)
	if !o.group {
		if u, err := user.LookupId(name); err == nil {
			name = u.Username
		}
	} else if g, err := user.LookupGroupId(name); err == nil {
		name = g.Name
	}
	if *n == nil || len(*n) == maxNames {
		*n = names{}
	}
	(*n)[o] = name
	return name
}
