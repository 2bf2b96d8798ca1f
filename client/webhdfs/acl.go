package webhdfs

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/steadfs/steadfs/client/internal/tree"
	"github.com/steadfs/steadfs/client/vfs"
)

// The kernel's form of an ACL: a version, then entries of a tag, permissions and an id.
const (
	aclVersion, aclHeader, aclEntrySize = 2, 4, 8
	// maxACLEntries is the most that one parameter may list.
	maxACLEntries = 1024
)

// subject is whom an entry is for. The kernel wants them in order of tag and then id.
type subject struct {
	tag uint16
	id  uint32
}

const tagNamedUser, tagNamedGroup = 0x02, 0x08

var (
	owningUser  = subject{0x01, math.MaxUint32}
	owningGroup = subject{0x04, math.MaxUint32}
	mask        = subject{0x10, math.MaxUint32}
	everyone    = subject{0x20, math.MaxUint32}

	classes  = []subject{owningUser, owningGroup, everyone}
	subjects = map[string]subject{"user": owningUser, "group": owningGroup, "mask": mask, "other": everyone}
)

func (s subject) named() bool { return s.tag == tagNamedUser || s.tag == tagNamedGroup }

// acl has each subject's permissions.
type acl map[subject]uint16

func decodeACL(value []byte) acl {
	a := acl{}
	for at := aclHeader; at+aclEntrySize <= len(value); at += aclEntrySize {
		s := subject{binary.LittleEndian.Uint16(value[at:]), math.MaxUint32}
		if s.named() {
			s.id = binary.LittleEndian.Uint32(value[at+4:])
		}
		a[s] = binary.LittleEndian.Uint16(value[at+2:]) & 7
	}
	return a
}

func (a acl) sorted() []subject {
	return slices.SortedFunc(maps.Keys(a), func(x, y subject) int { return cmp.Or(cmp.Compare(x.tag, y.tag), cmp.Compare(x.id, y.id)) })
}

func (a acl) encode() (value []byte) {
	if len(a) > 0 {
		value = binary.LittleEndian.AppendUint32(nil, aclVersion)
	}
	for _, s := range a.sorted() {
		value = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint16(binary.LittleEndian.AppendUint16(value, s.tag), a[s]), s.id)
	}
	return value
}

func (a acl) has(s subject) bool {
	_, ok := a[s]
	return ok
}

func (a acl) needsMask() bool { return slices.ContainsFunc(a.sorted(), subject.named) }

// fitMask makes the mask, if one is needed or there, hide nothing.
func (a acl) fitMask() {
	if !a.needsMask() && !a.has(mask) {
		return
	}
	a[mask] = 0
	for s, bits := range a {
		if s.named() || s == owningGroup {
			a[mask] |= bits
		}
	}
}

// scopes is an access ACL and a default ACL.
type scopes [2]acl

const accessScope, defaultScope = 0, 1

// scopesOf makes up an access ACL from the mode where there is none.
func scopesOf(a vfs.Attr, stored tree.ACLs) scopes {
	s := scopes{decodeACL(stored.Access), decodeACL(stored.Default)}
	if len(s[accessScope]) == 0 {
		s[accessScope] = acl{owningUser: uint16(a.Mode >> 6 & 7), owningGroup: uint16(a.Mode >> 3 & 7), everyone: uint16(a.Mode & 7)}
	}
	return s
}

// aclSpec reads entries such as "default:user:alice:rw-", or for removal "user:alice".
func (c *call) aclSpec(withPermissions bool) scopes {
	spec, entries := scopes{{}, {}}, strings.Split(c.query.Get("aclspec"), ",")
	if len(entries) > maxACLEntries {
		c.reject("aclspec", "give at most 1,024 entries at a time")
		return spec
	}
	for _, entry := range entries {
		rest, isDefault := strings.CutPrefix(entry, "default:")
		kind, rest, _ := strings.Cut(rest, ":")
		name, letters, _ := strings.Cut(rest, ":")
		s, known := subjects[strings.ToLower(kind)]
		switch {
		case !known || withPermissions != actionPattern.MatchString(letters) || !withPermissions && letters != "":
			c.reject("aclspec", fmt.Sprintf("%q is no entry: write them like user:alice:rw- or default:group::r-x, and for removal like user:alice", entry))
		case name == "":
		case s == owningUser:
			s = subject{tagNamedUser, c.lookUp("aclspec", name, false)}
		case s == owningGroup:
			s = subject{tagNamedGroup, c.lookUp("aclspec", name, true)}
		default:
			c.reject("aclspec", fmt.Sprintf("%q is no entry: only a user or a group has a name", entry))
		}
		scope := spec[accessScope]
		if isDefault {
			scope = spec[defaultScope]
		}
		if scope.has(s) {
			c.reject("aclspec", fmt.Sprintf("%q is given twice", entry))
		}
		scope[s] = uint16(parseAction(letters))
	}
	return spec
}

// editACLs applies edit to each scope that spec has entries for, and completes the result as HDFS does.
func (c *call) editACLs(spec scopes, edit func(current, given acl)) error {
	return c.changeACLs(func(s scopes) error {
		for scope, given := range spec {
			a := s[scope]
			if len(given) == 0 {
				continue
			}
			if edit(a, given); len(a) == 0 && scope == defaultScope {
				continue
			}
			for _, class := range classes {
				if !a.has(class) && scope == accessScope {
					return aclException.errorf("Invalid ACL: the user, group and other entries are required.")
				} else if !a.has(class) {
					a[class] = s[accessScope][class]
				}
			}
			if !given.has(mask) {
				a.fitMask()
			} else if !a.has(mask) && a.needsMask() {
				return aclException.errorf("Invalid ACL: mask is required and cannot be deleted.")
			}
		}
		return nil
	})
}

func (c *call) changeACLs(change func(scopes) error) error {
	if c.bad != nil {
		return c.bad
	}
	a, err := c.tree.Stat(c.ctx, c.path)
	if err != nil {
		return err
	}
	done, err := c.awaitTurn(a.Inode)
	if err != nil {
		return err
	}
	defer done()
	return c.tree.EditACLs(c.ctx, c.path, func(a vfs.Attr, stored tree.ACLs) (next tree.ACLs, err error) {
		s := scopesOf(a, stored)
		before := maps.Clone(s[accessScope])
		if err := change(s); err != nil {
			return next, err
		}
		if len(s[defaultScope]) > 0 && !tree.IsDir(a) {
			return next, aclException.errorf("Invalid ACL: only directories may have a default ACL. Path: %s", c.path)
		}
		if next.Default = s[defaultScope].encode(); !maps.Equal(before, s[accessScope]) {
			next.Access = s[accessScope].encode()
		}
		return next, nil
	})
}

func (c *call) setACL() error {
	return c.editACLs(c.aclSpec(true), func(current, given acl) {
		clear(current)
		maps.Copy(current, given)
	})
}

func (c *call) modifyACLEntries() error {
	return c.editACLs(c.aclSpec(true), func(current, given acl) { maps.Copy(current, given) })
}

func (c *call) removeACLEntries() error {
	return c.editACLs(c.aclSpec(false), func(current, given acl) {
		maps.DeleteFunc(current, func(s subject, _ uint16) bool { return given.has(s) })
	})
}

func (c *call) removeDefaultACL() error {
	return c.changeACLs(func(s scopes) error {
		clear(s[defaultScope])
		return nil
	})
}

func (c *call) removeACL() error {
	return c.changeACLs(func(s scopes) error {
		clear(s[defaultScope])
		maps.DeleteFunc(s[accessScope], func(s subject, _ uint16) bool { return !slices.Contains(classes, s) })
		return nil
	})
}

func (c *call) getACLStatus() error {
	a, err := c.tree.Stat(c.ctx, c.path)
	if err != nil {
		return err
	}
	stored, err := c.tree.ACLsOf(c.ctx, a)
	if err != nil {
		return err
	}
	entries := []string{}
	// Hadoop's client takes these three from the permission.
	access := decodeACL(stored.Access)
	maps.DeleteFunc(access, func(s subject, _ uint16) bool { return s == owningUser || s == mask || s == everyone })
	for _, s := range access.sorted() {
		entries = append(entries, c.aclEntry(s, access[s]))
	}
	inherited := decodeACL(stored.Default)
	for _, s := range inherited.sorted() {
		entries = append(entries, "default:"+c.aclEntry(s, inherited[s]))
	}
	return c.answer(object{"AclStatus": object{
		"entries": entries, "owner": c.names.of(owner{id: a.UID}), "group": c.names.of(owner{id: a.GID, group: true}),
		"permission": strconv.FormatUint(uint64(a.Mode&0o1777), 8), "stickyBit": a.Mode&syscall.S_ISVTX != 0,
	}})
}

func (c *call) aclEntry(s subject, bits uint16) string {
	letters := []byte("rwx")
	for i := range letters {
		if bits&(4>>i) == 0 {
			letters[i] = '-'
		}
	}
	for kind, plain := range subjects {
		if s == plain {
			return kind + "::" + string(letters)
		}
	}
	if s.tag == tagNamedGroup {
		return "group:" + c.names.of(owner{id: s.id, group: true}) + ":" + string(letters)
	}
	return "user:" + c.names.of(owner{id: s.id}) + ":" + string(letters)
}
