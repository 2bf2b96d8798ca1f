package survey

import (
	"context"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// witnesses is how many daemons of each role are told of an exit.
const witnesses = 3

// TellExit leaves word of why a daemon has ended with a few others, from which a
// survey on any host learns it. It takes at most Patience.
func TellExit(ctx context.Context, endpoint rpc.Endpoint, cfg *config.Config, name, reason string) {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	var telling sync.WaitGroup
	defer telling.Wait()
	told := map[string]int{}
	for _, n := range cfg.Nodes() {
		if string(n.Name) == name || told[n.Role] == witnesses {
			continue
		}
		told[n.Role]++
		telling.Go(func() {
			conn := endpoint.Client(n.Address)
			defer conn.Close()
			// One that is away is told at the next failure to start.
			_, _ = wire.NoteExit.Call(ctx, conn, &wire.Exit{Name: name, Reason: wire.Text(reason)})
		})
	}
}

// LastExit returns the newest word among answers of why a daemon ended, or "".
func LastExit(answers []*wire.NodeStatus, name string) (reason string, age time.Duration) {
	var newest *wire.Exit
	for _, a := range answers {
		for _, exit := range a.Exits {
			if exit.Name == name && (newest == nil || exit.AgeMs < newest.AgeMs) {
				newest = exit
			}
		}
	}
	return newest.GetReason(), time.Duration(newest.GetAgeMs()) * time.Millisecond
}
