// Package certs judges the certificates that an authority has issued, and revokes
// them throughout a running cluster.
package certs

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
)

// revokePatience is how long a daemon has to take and save a revocation list.
const revokePatience = 3 * time.Second

// State describes the certificate at index i of all that an authority lists.
func State(all []credentials.Certificate, i int) string {
	switch c := all[i]; {
	case c.Revoked:
		return "revoked"
	case time.Now().After(c.Expires):
		return "expired"
	case superseded(all, i):
		return "superseded"
	case c.Due():
		return "renew soon"
	}
	return "valid"
}

func superseded(all []credentials.Certificate, i int) bool {
	return i+1 < len(all) && all[i+1].Name == all[i].Name
}

// Serials lists the certificates of a name: all, or only those that a renewal has superseded.
func Serials(a *credentials.Authority, name string, onlySuperseded bool) (serials []string, err error) {
	all, err := a.List()
	if err != nil {
		return nil, err
	}
	for i, c := range all {
		if c.Name == name && (!onlySuperseded || superseded(all, i)) {
			serials = append(serials, c.Serial)
		}
	}
	if len(serials) == 0 {
		return nil, errs.NotFound.Errorf("%q has no such certificate: see 'steadfs cert list'", name)
	}
	return serials, nil
}

// Revocation says how far the news of revoked certificates has spread.
type Revocation struct {
	// Told counts the daemons that know of it, and Untold names the others.
	Told   int
	Untold []string
	// Err is set if a daemon refused the news, or if none has it to pass on.
	Err error
}

// Revoke revokes certificates and tells every daemon. An error means that no daemon was told.
func Revoke(ctx context.Context, env daemon.Env, a *credentials.Authority, serials []string) (r Revocation, err error) {
	if err := checkRevoker(env.Config, a, serials); err != nil {
		return r, err
	}
	endpoint, nodes := env.Endpoint(), env.Config.Nodes()
	// Calling the daemons brings this host the cluster's newest list, for the next to build on.
	tellRevocations(ctx, endpoint, nodes, nil)
	list, err := a.Revoke(serials, endpoint.Credentials.Revocations())
	if err != nil {
		return r, err
	}
	for i, err := range tellRevocations(ctx, endpoint, nodes, list) {
		if err != nil {
			r.Untold = append(r.Untold, string(nodes[i].Name))
		}
		if err != nil && errs.KindOf(err) != errs.Unavailable {
			r.Err = fmt.Errorf("%s: %w", nodes[i].Name, err)
		}
	}
	if r.Told = len(nodes) - len(r.Untold); r.Told == 0 && r.Err == nil {
		r.Err = errs.Unavailable.Errorf("no daemon knows of it yet: run this again when the cluster is up")
	}
	return r, nil
}

// checkRevoker makes sure that this host can tell the cluster of a revocation.
func checkRevoker(cfg *config.Config, a *credentials.Authority, serials []string) error {
	if cfg.Security.Insecure {
		return errs.Invalid.Errorf("the cluster checks no certificates: remove insecure from [security]")
	}
	if a.Cluster() != cfg.Cluster {
		return errs.WrongCluster.Errorf("the authority is that of cluster %q, not %q: name this cluster's with --authority", a.Cluster(), cfg.Cluster)
	}
	if err := cfg.CheckCredentials(); err != nil {
		return err
	}
	if own := credentials.At(cfg.Security.Credentials).Certificate(); slices.Contains(serials, own.Serial) {
		return errs.Invalid.Errorf("this command itself uses that certificate: run 'steadfs cert renew %s --out %s', then revoke with --superseded", own.Name, cfg.Security.Credentials)
	}
	return nil
}

// tellRevocations returns each node's answer.
func tellRevocations(ctx context.Context, endpoint rpc.Endpoint, nodes []config.Node, list []byte) []error {
	ctx, cancel := context.WithTimeout(ctx, revokePatience)
	defer cancel()
	answers := make([]error, len(nodes))
	var telling sync.WaitGroup
	for i, n := range nodes {
		telling.Go(func() {
			conn := endpoint.Client(n.Address)
			defer conn.Close()
			if _, answers[i] = rpc.Revoke.Call(ctx, conn, wrapperspb.Bytes(list)); answers[i] != nil && ctx.Err() != nil {
				answers[i] = errs.Unavailable
			}
		})
	}
	telling.Wait()
	return answers
}
