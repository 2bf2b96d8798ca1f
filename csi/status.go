package csi

import (
	"context"
	"errors"
	"log/slog"
	"path"
	"strings"
	"syscall"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/steadfs/steadfs/internal/base/errs"
)

// codesOf has the driver's own refusals by their kinds, and the cluster's by their errnos. ENOENT and
// EEXIST are left out: they could be about any path, and Kubernetes would take them to be about the volume.
var codesOf = []struct {
	cause error
	code  codes.Code
}{
	{context.DeadlineExceeded, codes.DeadlineExceeded},
	{context.Canceled, codes.Canceled},
	{errs.Invalid, codes.InvalidArgument},
	{errs.NotFound, codes.NotFound},
	{errs.Exists, codes.AlreadyExists},
	{errs.InUse, codes.FailedPrecondition},
	{errs.TooNew, codes.FailedPrecondition},
	{errs.Quota, codes.OutOfRange},
	{errs.Unavailable, codes.Unavailable},
	{errs.Untrusted, codes.Unauthenticated},
	{errs.Denied, codes.PermissionDenied},
	{syscall.EACCES, codes.PermissionDenied},
	{syscall.EPERM, codes.PermissionDenied},
	{syscall.ENOSPC, codes.ResourceExhausted},
	{syscall.EDQUOT, codes.ResourceExhausted},
	{syscall.E2BIG, codes.ResourceExhausted},
	{syscall.EROFS, codes.Unavailable}, // safe mode
}

func statusOf(err error) *status.Status {
	if s, ok := status.FromError(err); ok {
		return s
	}
	code := codes.Internal
	for _, c := range codesOf {
		if errors.Is(err, c.cause) {
			code = c.code
			break
		}
	}
	return status.New(code, strings.ToValidUTF8(err.Error(), "?"))
}

// translate gives errors their codes, and logs them. It logs no request, as one may hold secrets.
func translate(log *slog.Logger) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		reply, err := handle(ctx, request)
		if err == nil {
			log.Debug("answered", "call", path.Base(info.FullMethod))
			return reply, nil
		}
		s := statusOf(err)
		log.Warn("refused", "call", path.Base(info.FullMethod), "code", s.Code().String(), "error", s.Message())
		return nil, s.Err()
	}
}

// need refuses a request that lacks a field.
func need(field string, present bool) error {
	if !present {
		return errs.Invalid.Errorf("the request needs %s", field)
	}
	return nil
}
