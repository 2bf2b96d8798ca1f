package webhdfs

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/steadfs/steadfs/internal/base/errno"
	"github.com/steadfs/steadfs/internal/base/errs"
)

// exception is a Java class that clients know, and the status that Hadoop gives it.
type exception struct {
	status int
	class  string
}

var (
	illegalArgument   = exception{http.StatusBadRequest, "java.lang.IllegalArgumentException"}
	hadoopArgument    = exception{http.StatusBadRequest, "org.apache.hadoop.HadoopIllegalArgumentException"}
	unsupported       = exception{http.StatusBadRequest, "java.lang.UnsupportedOperationException"}
	unauthorized      = exception{http.StatusUnauthorized, "java.lang.SecurityException"}
	untrusted         = exception{http.StatusForbidden, "java.lang.SecurityException"}
	accessControl     = exception{http.StatusForbidden, "org.apache.hadoop.security.AccessControlException"}
	aclException      = exception{http.StatusForbidden, "org.apache.hadoop.hdfs.protocol.AclException"}
	snapshotException = exception{http.StatusForbidden, "org.apache.hadoop.hdfs.protocol.SnapshotException"}
	overQuota         = exception{http.StatusForbidden, "org.apache.hadoop.hdfs.protocol.QuotaExceededException"}
	notDirectory      = exception{http.StatusForbidden, "org.apache.hadoop.fs.PathIsNotDirectoryException"}
	ioException       = exception{http.StatusForbidden, "java.io.IOException"}
	endOfFile         = exception{http.StatusForbidden, "java.io.EOFException"}
	alreadyExists     = exception{http.StatusForbidden, "org.apache.hadoop.fs.FileAlreadyExistsException"}
	parentNotDir      = exception{http.StatusForbidden, "org.apache.hadoop.fs.ParentNotDirectoryException"}
	notEmpty          = exception{http.StatusForbidden, "org.apache.hadoop.fs.PathIsNotEmptyDirectoryException"}
	retriable         = exception{http.StatusForbidden, "org.apache.hadoop.ipc.RetriableException"}
	notFound          = exception{http.StatusNotFound, "java.io.FileNotFoundException"}
)

// remoteError is an error in the form that the caller gets.
type remoteError struct {
	exception
	message string
}

func (e *remoteError) Error() string { return e.message }

func (e exception) errorf(format string, args ...any) *remoteError {
	return &remoteError{e, fmt.Sprintf(format, args...)}
}

// translate keeps Hadoop's words where programs look for them.
func (c *call) translate(err error) *remoteError {
	if remote, ok := errors.AsType[*remoteError](err); ok {
		return remote
	}
	switch kind := errs.KindOf(err); {
	case kind == errs.NotFound, kind == errs.Stale, kind == errs.NotDir && c.r.Method == http.MethodGet:
		return notFound.errorf("File does not exist: %s", c.path)
	case kind == errs.NotDir:
		return parentNotDir.errorf("Parent path is not a directory: %s", c.path)
	case kind == errs.IsDir && c.op == "CREATE":
		return alreadyExists.errorf("%s already exists as a directory", c.path)
	case kind == errs.IsDir:
		return notFound.errorf("Path is not a file: %s", c.path)
	case kind == errs.Exists:
		return alreadyExists.errorf("%s already exists", c.path)
	case kind == errs.NotEmpty:
		return notEmpty.errorf("`%s is non empty': Directory is not empty", c.path)
	case kind == errs.Quota:
		return overQuota.errorf("The quota is exceeded at %s: %v", c.path, err)
	case kind == errs.Denied, kind == errs.NotPermitted, kind == errs.ReadOnly:
		return accessControl.errorf("Permission denied: user=%s, op=%s, path=%q: %v", c.user, c.op, c.path, err)
	case kind == errs.Invalid, kind == errs.NameTooLong, kind == errs.TooBig:
		return illegalArgument.errorf("%s: %v", c.path, err)
	}
	if _, ordinary := errno.Of(err); !ordinary && c.ctx.Err() == nil {
		c.Log.Warn("a request failed", "op", c.op, "path", c.path, "user", c.user, "error", err)
	}
	return ioException.errorf("%s: %v", c.path, err)
}

func (c *call) finish(err error) {
	if err == nil {
		return
	}
	remote := c.translate(err)
	if c.begun {
		panic(http.ErrAbortHandler) // so that part of an answer cannot pass for all of it
	}
	c.w.Header().Del("Content-Length")
	c.w.Header().Set("Content-Type", "application/json")
	c.w.WriteHeader(remote.status)
	// If this fails, the caller has gone.
	_ = c.answer(object{"RemoteException": object{
		"exception": remote.class[strings.LastIndexByte(remote.class, '.')+1:], "javaClassName": remote.class, "message": remote.message,
	}})
}
