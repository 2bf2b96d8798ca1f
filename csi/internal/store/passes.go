package store

import (
	"context"
	"fmt"

	"github.com/steadfs/steadfs/internal/base/ids"
)

type passRecord struct {
	versioned
	Sealed string `json:"sealed"`
}

func (s *Store) passPath(volume ids.Volume, readOnly bool) string {
	if readOnly {
		return s.path(passesDir, fmt.Sprint(volume, ".ro"))
	}
	return s.path(passesDir, fmt.Sprint(volume, ".rw"))
}

// Pass gives what KeepPass was last given, or "".
func (s *Store) Pass(ctx context.Context, volume ids.Volume, readOnly bool) (string, error) {
	var r passRecord
	err := s.read(ctx, s.passPath(volume, readOnly), &r)
	return r.Sealed, unlessMissing(err)
}

// KeepPass keeps a volume's sealed credential until the volume is deleted.
func (s *Store) KeepPass(ctx context.Context, volume ids.Volume, readOnly bool, sealed string) error {
	if err := s.prepare(ctx); err != nil {
		return err
	}
	return s.write(ctx, s.passPath(volume, readOnly), passRecord{versioned{recordVersion}, sealed})
}
