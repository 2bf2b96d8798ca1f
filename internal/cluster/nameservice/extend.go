package nameservice

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// The certificate is looked at every longestLook, and more often as its end nears.
	shortestLook, longestLook = 250 * time.Millisecond, time.Hour
	extendLimit               = 3 * time.Second
)

// extend renews the host's certificate before it expires, if a NameNode has the authority.
func (s *Service) extend(log *slog.Logger) {
	warned := false
	for pause := time.Duration(0); pace.Sleep(s.life, pause); {
		from, until, err := s.endpoint.Credentials.Extension()
		switch pause = longestLook; {
		case err != nil || time.Now().After(until): // handshakes say so
		case time.Now().Before(from):
			pause, warned = min(pause, time.Until(from)), false
		default:
			if err := s.askForExtension(); err != nil && !warned && s.life.Err() == nil {
				warned = true
				log.Warn("cannot renew the certificate yet", "expires", until, "error", err)
			}
			pause = max(min(pause, time.Until(until)/10), shortestLook)
		}
	}
}

func (s *Service) askForExtension() error {
	failure := errors.New("no NameNode that answers has the certificate authority: start that one, or run 'steadfs cert renew'")
	for _, m := range s.members.All() {
		if m.hosted {
			continue
		}
		ctx, cancel := context.WithTimeout(s.life, extendLimit)
		cert, err := wire.ExtendCertificate.Call(ctx, m.conn, new(wire.Empty))
		if cancel(); err == nil {
			return s.endpoint.Credentials.Extend(cert.Value)
		}
		if errors.Is(err, errs.Denied) {
			failure = err
		}
	}
	return failure
}
