package mount

import (
	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/fuse"
	"github.com/steadfs/steadfs/internal/base/stash"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

// keptConfig has a config.Keepsake as its tail.
const keptConfig = fuse.FirstKind

// settleConfig keeps the config for the next server. If it was unfit, as when its file is being
// edited or has gone, the last server's takes its place: a crash must not end the mount.
func (s *serving) settleConfig(unfit error) error {
	kept := s.client.Stash.Found(keptConfig)
	if unfit != nil {
		if len(kept) == 0 {
			return unfit
		}
		cfg, err := config.Revive(kept[len(kept)-1].Tail())
		if err == nil {
			s.env, err = cli.EnvOf(s.cmd, cfg)
		}
		if err == nil {
			s.env.Log.Warn("going on with the config and the credentials that the last process had", "error", unfit)
		}
		return err
	}
	keepsake, err := s.env.Config.Keepsake()
	if err != nil || len(keepsake) > stash.MaxTail {
		return err
	}
	stash.Put(s.client.Stash, keptConfig, struct{}{}, keepsake)
	for _, old := range kept {
		old.Free()
	}
	return nil
}
