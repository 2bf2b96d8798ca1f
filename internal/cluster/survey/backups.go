package survey

import (
	"context"
	"slices"
	"sync"

	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Offer is a host's answer.
type Offer struct {
	Host config.Host
	// Answer is nil, and Err says why, if it gave none.
	Answer *wire.Offer
	Err    error
}

// Offers asks each of hosts what it carries.
func Offers(ctx context.Context, endpoint rpc.Endpoint, hosts []config.Host) []Offer {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	offers := make([]Offer, len(hosts))
	var asking sync.WaitGroup
	for i, h := range hosts {
		asking.Go(func() {
			conn := endpoint.Client(h.Address)
			defer conn.Close()
			answer, err := wire.GetOffer.Call(ctx, conn, &wire.Empty{})
			offers[i] = Offer{h, answer, err}
		})
	}
	asking.Wait()
	return offers
}

// Cluster is All for the nodes in the config file and the hosted backups, with
// the offers. A backup counts once it has started, if it answers or its host
// says that it runs.
func Cluster(ctx context.Context, endpoint rpc.Endpoint, cfg *config.Config) (nodes []config.Node, answers []*wire.NodeStatus, offers []Offer) {
	var asking sync.WaitGroup
	asking.Go(func() { offers = Offers(ctx, endpoint, cfg.Hosts()) })
	possible := cfg.PossibleNodes()
	all := All(ctx, endpoint, possible)
	asking.Wait()
	noteOtherVoters(cfg, all)
	said := map[string]string{}
	for _, o := range offers {
		for _, b := range o.Answer.GetBackups() {
			said[b.Name] = b.State
		}
	}
	configured := len(cfg.Nodes())
	nodes, answers = slices.Clone(possible[:configured]), slices.Clone(all[:configured])
	for i := configured; i < len(possible); i += 2 {
		state, hosts := all[i].State, said[all[i].Name]
		if hosts == wire.BackupRunning || state == wire.StateActive || state == wire.StateStandby && hosts != wire.BackupStarting {
			nodes, answers = append(nodes, possible[i:i+2]...), append(answers, all[i:i+2]...)
		}
	}
	return nodes, answers, offers
}
