// Package errs is the one vocabulary of errors.
//
// A Kind survives wrapping and the wire, so test for it with errors.Is. Its
// text is its wire form and never changes. Kinds become errnos only in fuse.
package errs

import (
	"errors"
	"fmt"
	"io/fs"
)

// Kind classifies an error.
type Kind string

// What a filesystem call can answer.
const (
	NotFound     Kind = "no such file or directory"
	Exists       Kind = "file exists"
	NotDir       Kind = "not a directory"
	IsDir        Kind = "is a directory"
	NotEmpty     Kind = "directory not empty"
	Invalid      Kind = "invalid argument"
	NameTooLong  Kind = "name too long"
	TooManyLinks Kind = "too many links"
	Loop         Kind = "too many symbolic links"
	FileTooBig   Kind = "file too large"
	TooBig       Kind = "value too large"
	NoSpace      Kind = "no space left"
	NoAttribute  Kind = "no such attribute"
	NoLocks      Kind = "too many locks"
	NotPermitted Kind = "operation not permitted"
	Denied       Kind = "permission denied"
	Unsupported  Kind = "not supported"
	ReadOnly     Kind = "read-only filesystem"
	Deadlock     Kind = "deadlock"
	Quota        Kind = "quota exceeded"
	CrossVolume  Kind = "not in the same volume"
	InUse        Kind = "in use"
	// Stale means that an inode or a block named by number no longer exists.
	Stale Kind = "stale reference"
	// Busy means that someone else holds the lease or lock.
	Busy Kind = "held by another"
)

// What the protocols answer.
const (
	// Unavailable means that the peer did not answer: the call may have run.
	Unavailable Kind = "unavailable"
	// NotActive means that another NameNode should get the call, which may have run.
	NotActive Kind = "not the active NameNode"
	// Overloaded means that a bound was reached and the call did not run.
	Overloaded Kind = "overloaded"
	// Fenced means that the caller's epoch, election, grant or generation is over.
	Fenced Kind = "fenced"
	// LockLost means that the call did not run, as its session has lost a lock that the caller had not heard of.
	LockLost Kind = "a lock was lost"
	// Outdated means that the call did not run, as what its permission was checked against has changed.
	Outdated Kind = "checked against an old copy"
	// Sealed means that the block takes no more bytes.
	Sealed Kind = "block is sealed"
	// Expired means that the session has ended.
	Expired Kind = "session expired"
	// Trimmed means that the journal no longer holds the records asked for.
	Trimmed Kind = "journal trimmed"
	// Corrupt means that stored bytes are damaged. It never stands for absence.
	Corrupt Kind = "data is damaged"
	// WrongCluster means that a peer or a directory belongs to another cluster.
	WrongCluster Kind = "wrong cluster"
	// Untrusted means that a certificate is missing, foreign, expired or revoked.
	Untrusted Kind = "not trusted"
	// Lapsed means that a block token has expired.
	Lapsed Kind = "token expired"
	// TooNew means that a format is newer than this binary.
	TooNew Kind = "format too new"
	// Internal is the kind of any error that has no other.
	Internal Kind = "internal error"
)

func (k Kind) Error() string { return string(k) }

// Is lets kinds match the standard library's errors.
func (k Kind) Is(target error) bool {
	switch target {
	case fs.ErrNotExist:
		return k == NotFound
	case fs.ErrExist:
		return k == Exists || k == NotEmpty
	case fs.ErrPermission:
		return k == Denied || k == NotPermitted
	case fs.ErrInvalid:
		return k == Invalid
	case errors.ErrUnsupported:
		return k == Unsupported
	}
	return false
}

type described struct {
	kind  Kind
	cause error
}

func (e *described) Error() string   { return e.cause.Error() }
func (e *described) Unwrap() []error { return []error{e.kind, e.cause} }

// Errorf is fmt.Errorf for an error of this kind.
func (k Kind) Errorf(format string, args ...any) error {
	return &described{k, fmt.Errorf(format, args...)}
}

// KindOf returns the outermost kind in err, Internal if it has none, and ""
// for nil.
func KindOf(err error) Kind {
	if err == nil {
		return ""
	}
	if k, ok := errors.AsType[Kind](err); ok {
		return k
	}
	return Internal
}
