package doctor

import (
	"context"
)

// roster names where the config file is overruled.
func (p Patient) roster(context.Context) []Finding {
	f, cfg := findings{check: "roster"}, p.Env.Config
	if cfg.Roster() == nil {
		return f.orWell("no roster has been heard of, so the config file alone applies")
	}
	for _, difference := range cfg.Differences() {
		f.add(Warning, "%s", difference)
	}
	if err := cfg.Remember(); err != nil {
		f.add(Warning, "%v", err)
	}
	return f.orWell("the config file agrees with the cluster's members and settings")
}
