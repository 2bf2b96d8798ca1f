// Package admission lets new hosts into a cluster, and renews certificates. A NameNode serves it
// if the certificate authority lies beside its config file. It needs no journal and no active, so
// the first hosts can join a cluster that has yet to start.
//
// A join is three JSON messages on an open channel:
//
//  1. The server sends the authority's certificate. The host checks that against its token, and
//     the server's own certificate against that.
//  2. Only then does the host send the token's secret, its name and its public key.
//  3. The server sends the bundle, the config file and the roster.
package admission

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// channel names the version of the messages.
	channel = "Authority.Join1"
	// maxWelcome bounds all that the server sends.
	maxWelcome = 16 << 20
	// dialFor allows for a NameNode that is starting.
	dialFor, dialEvery = 5 * time.Second, 100 * time.Millisecond
)

type application struct {
	Secret    string `json:"secret"`
	Name      string `json:"name"`
	PublicKey []byte `json:"public_key"`
}

// answer is the server's first message or its second.
type answer struct {
	Refusal string            `json:"refusal,omitempty"`
	CA      []byte            `json:"ca,omitempty"`
	Bundle  credentials.Grant `json:"bundle,omitempty"`
	Config  []byte            `json:"config,omitempty"`
	Roster  []byte            `json:"roster,omitempty"`
}

// Serve answers on a NameNode's server. The authority may be put there, or taken away, at any time.
func Serve(server *rpc.Server, env daemon.Env) {
	wire.ExtendCertificate.Handle(server, func(ctx context.Context, _ *wire.Empty) (*wrapperspb.BytesValue, error) {
		a, err := open(env)
		if err != nil {
			return nil, err
		}
		der, err := a.Extend(rpc.PeerOf(ctx).Certificate)
		return wrapperspb.Bytes(der), err
	})
	wire.Invite.Handle(server, func(ctx context.Context, r *wire.InviteRequest) (*wire.Invited, error) { return invite(ctx, env, r) })
	server.HandleOpen(channel, func(_ context.Context, conn net.Conn) {
		out := json.NewEncoder(conn)
		last, err := admit(env, out, json.NewDecoder(conn))
		if err != nil {
			last = answer{Refusal: err.Error()}
		}
		_ = out.Encode(last) // the host says that it heard nothing
	})
}

func open(env daemon.Env) (*credentials.Authority, error) {
	if dir := env.Config.AuthorityDir(); dir != "" && !env.Config.Security.Insecure {
		a, err := credentials.OpenAuthority(dir)
		if err == nil && a.Cluster() == env.Config.Cluster {
			return a, nil
		}
		if err != nil && !errors.Is(err, errs.NotFound) {
			return nil, errs.Denied.Errorf("%s cannot use the certificate authority (%s): let its user read and write that directory", env.Name, err.Error())
		}
	}
	return nil, errs.Unsupported.Errorf("the certificate authority is not on the host of %s: use the address that 'steadfs token create' printed", env.Name)
}

func admit(env daemon.Env, out *json.Encoder, in *json.Decoder) (welcome answer, err error) {
	a, err := open(env)
	if err != nil {
		return welcome, err
	}
	var asked application
	if err := out.Encode(answer{CA: a.CA()}); err != nil {
		return welcome, err
	}
	if err := in.Decode(&asked); err != nil {
		return welcome, err
	}
	if welcome.Bundle, err = a.Redeem(asked.Secret, asked.Name, asked.PublicKey); err != nil {
		return welcome, err
	}
	env.Log.Info("a host has joined", "name", asked.Name)
	if welcome.Roster, err = proto.Marshal(env.Config.Current().Roster()); err == nil {
		welcome.Config, err = env.Config.Export(welcome.Bundle.IsNodes())
	}
	return welcome, err
}

// Join gives this host a bundle and the config file at path, neither of which may exist.
func Join(ctx context.Context, network rpc.Network, address string, token credentials.JoinToken, name, path string) error {
	bundle := filepath.Join(filepath.Dir(path), credentials.BundleDir)
	for _, taken := range []string{path, filepath.Join(bundle, credentials.IdentityFile)} {
		if _, err := os.Lstat(taken); !errors.Is(err, os.ErrNotExist) {
			return errs.Exists.Errorf("%s exists, and join replaces nothing: to add a daemon here use 'steadfs member add', or name another file with --config", taken)
		}
	}
	// Whatever can fail here does so before the token is used up.
	applicant, err := credentials.NewApplicant()
	if err == nil {
		err = errors.Join(disk.MakeDir(disk.OS{}, bundle), unix.Access(bundle, unix.W_OK), unix.Access(filepath.Dir(path), unix.W_OK))
	}
	if err != nil {
		return fmt.Errorf("cannot write to %s (%w): run this as root, or name another file with --config", filepath.Dir(path), err)
	}
	welcome, err := apply(ctx, network, address, token, application{token.Secret, name, applicant.PublicKey})
	if err != nil {
		return err
	}
	roster := new(wire.Roster)
	if err = errors.Join(proto.Unmarshal(welcome.Roster, roster), applicant.Install(bundle, welcome.Bundle)); err == nil {
		err = config.Import(path, welcome.Config, token.Cluster, roster)
	}
	if err != nil {
		return fmt.Errorf("%w: cure that, remove %s, run 'steadfs cert revoke %s' on the server, and join with a new token", err, bundle, name)
	}
	return nil
}

func apply(ctx context.Context, network rpc.Network, address string, token credentials.JoinToken, asked application) (a answer, err error) {
	conn, err := rpc.DialOpen(ctx, network, token.Cluster, address, channel)
	for began := time.Now(); errors.Is(err, errs.Unavailable) && time.Since(began) < dialFor && pace.Sleep(ctx, dialEvery); {
		conn, err = rpc.DialOpen(ctx, network, token.Cluster, address, channel)
	}
	if errors.Is(err, errs.Unavailable) {
		err = fmt.Errorf("%w: check that the NameNode there runs, and that no firewall blocks its port", err)
	}
	if err != nil {
		return a, err
	}
	defer func() { _ = conn.Close() }()
	in := json.NewDecoder(io.LimitReader(conn, maxWelcome))
	hear := func() error {
		if err := in.Decode(&a); err != nil {
			return fmt.Errorf("no answer from %s: %w", address, err)
		}
		if a.Refusal != "" {
			return errs.Denied.Errorf("%s refuses: %s", address, strings.Trim(strconv.Quote(wire.Text(a.Refusal)), `"`))
		}
		return nil
	}
	if err := hear(); err != nil {
		return a, err
	}
	if err := token.Trusts(a.CA, conn.ConnectionState()); err != nil {
		return a, err
	}
	if err := json.NewEncoder(conn).Encode(asked); err != nil {
		return a, err
	}
	err = hear()
	return a, err
}
