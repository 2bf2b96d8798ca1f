package webhdfs

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/client/internal/tree"
	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/access"
	"github.com/steadfs/steadfs/internal/base/errs"
)

func (c *call) setOwner() error {
	uid, gid := c.id("owner"), c.id("group")
	if uid == nil && gid == nil {
		c.reject("owner", "give an owner, a group or both")
	}
	if c.bad != nil {
		return c.bad
	}
	return c.tree.Chown(c.ctx, c.path, uid, gid)
}

func (c *call) setPermission() error {
	c.require("permission")
	perm := c.permission("permission", 0o755)
	if c.bad != nil {
		return c.bad
	}
	a, err := c.tree.Stat(c.ctx, c.path)
	if err != nil {
		return err
	}
	if tree.IsDir(a) {
		perm |= a.Mode & syscall.S_ISGID // which Hadoop can neither see nor set
	}
	return c.tree.Chmod(c.ctx, c.path, perm)
}

func (c *call) setTimes() error {
	given := func(name string) *time.Time {
		if millis := c.number(name, -1, -1); millis >= 0 {
			return new(time.UnixMilli(millis))
		}
		return nil
	}
	atime, mtime := given("accesstime"), given("modificationtime")
	if c.bad != nil {
		return c.bad
	}
	return c.tree.Chtimes(c.ctx, c.path, atime, mtime)
}

var actionPattern = regexp.MustCompile(`^[r-][w-][x-]$`)

func parseAction(letters string) (p access.Permission) {
	for _, letter := range letters {
		p |= map[rune]access.Permission{'r': access.Read, 'w': access.Write, 'x': access.Search}[letter]
	}
	return p
}

func (c *call) checkAccess() error {
	action := c.query.Get("fsaction")
	if !actionPattern.MatchString(action) {
		return badParameter("fsaction", "write it like rw-")
	}
	wanted := parseAction(action)
	if c.readOnly && wanted&access.Write != 0 {
		return errs.ReadOnly
	}
	a, err := c.tree.Stat(c.ctx, c.path)
	if err != nil {
		return err
	}
	return c.tree.Allow(c.ctx, a, wanted)
}

// xattrValue reads hex after 0x, base64 after 0s, or text with or without quotes.
func (c *call) xattrValue() []byte {
	text := c.query.Get("xattr.value")
	value := []byte(text)
	var err error
	switch start := strings.ToLower(text[:min(len(text), 2)]); {
	case start == "0x":
		value, err = hex.DecodeString(text[2:])
	case start == "0s":
		value, err = base64.RawStdEncoding.DecodeString(strings.TrimRight(text[2:], "="))
	case len(text) > 1 && text[0] == '"' && text[len(text)-1] == '"':
		value = value[1 : len(value)-1]
	}
	if err != nil {
		c.reject("xattr.value", err.Error())
	}
	return value
}

func (c *call) setXattr() error {
	name, value, flags := c.query.Get("xattr.name"), c.xattrValue(), c.flags("flag", "CREATE", "REPLACE")
	if c.bad != nil {
		return c.bad
	}
	create, replace := slices.Contains(flags, "CREATE"), slices.Contains(flags, "REPLACE")
	err := c.tree.SetXattr(c.ctx, c.path, name, value, vfs.XattrOptions{MustCreate: create && !replace, MustReplace: replace && !create})
	if errors.Is(err, errs.Exists) {
		return ioException.errorf("XAttr: %s already exists. The REPLACE flag must be specified.", name)
	}
	return err
}

func (c *call) removeXattr() error {
	return c.tree.RemoveXattr(c.ctx, c.path, c.query.Get("xattr.name"))
}

func (c *call) getXattrs() error {
	encoding := c.flags("encoding", "TEXT", "HEX", "BASE64")
	if c.bad != nil {
		return c.bad
	}
	all, err := c.tree.Xattrs(c.ctx, c.path)
	if err != nil {
		return err
	}
	wanted := slices.DeleteFunc(c.query["xattr.name"], func(name string) bool { return name == "" })
	for _, name := range wanted {
		if !slices.ContainsFunc(all, func(x vfs.Xattr) bool { return x.Name == name }) {
			return ioException.errorf("At least one of the attributes provided was not found: %s", name)
		}
	}
	found := []object{}
	for _, x := range all {
		if len(wanted) > 0 && !slices.Contains(wanted, x.Name) {
			continue
		}
		value := `"` + string(x.Value) + `"`
		if slices.Contains(encoding, "HEX") {
			value = "0x" + hex.EncodeToString(x.Value)
		} else if slices.Contains(encoding, "BASE64") {
			value = "0s" + base64.StdEncoding.EncodeToString(x.Value)
		}
		found = append(found, object{"name": x.Name, "value": value})
	}
	return c.answer(object{"XAttrs": found})
}

func (c *call) listXattrs() error {
	all, err := c.tree.Xattrs(c.ctx, c.path)
	if err != nil {
		return err
	}
	names := make([]string, len(all))
	for i, x := range all {
		names[i] = x.Name
	}
	list, err := json.Marshal(names) // the protocol has it as JSON inside a string
	if err != nil {
		return err
	}
	return c.answer(object{"XAttrNames": string(list)})
}
