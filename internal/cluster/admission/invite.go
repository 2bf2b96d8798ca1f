package admission

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// invitePatience is how long one NameNode has to answer.
const invitePatience = 3 * time.Second

// Invite has the NameNode with the authority make a token, and returns where to join with it. It
// takes an admin's certificate, and invites only a client that is limited to volumes. The
// certificate lasts for validity between renewals, and the token for lasts.
func Invite(ctx context.Context, env daemon.Env, id credentials.Identity, validity, lasts time.Duration) (address string, _ credentials.JoinToken, _ error) {
	asked, err := json.Marshal(credentials.Invitation{Identity: id, Validity: validity})
	if err != nil {
		return "", credentials.JoinToken{}, err
	}
	failure := errs.Unsupported.Errorf("no NameNode has the directory 'authority' beside its config file: move it to one, or use 'steadfs cert issue'")
	for _, n := range env.Config.Current().NameNodes {
		conn := env.Endpoint().Client(n.Address)
		call, cancel := context.WithTimeout(ctx, invitePatience)
		reply, err := wire.Invite.Call(call, conn, &wire.InviteRequest{Invitation: asked, LastsNanos: int64(lasts)})
		silent := call.Err() != nil
		cancel()
		switch conn.Close(); {
		case err == nil:
			token, err := credentials.ParseJoinToken(reply.Token)
			return n.Address, token, err
		case silent || errors.Is(err, errs.Unavailable):
			failure = errs.Unavailable.Errorf("%s, which may have the certificate authority, does not answer (%w): start it, and try again", n.Name, err)
		case !errors.Is(err, errs.Unsupported):
			return "", credentials.JoinToken{}, err
		}
	}
	return "", credentials.JoinToken{}, failure
}

func invite(ctx context.Context, env daemon.Env, r *wire.InviteRequest) (*wire.Invited, error) {
	a, err := open(env)
	if err != nil {
		return nil, err
	}
	var asked credentials.Invitation
	in := json.NewDecoder(bytes.NewReader(r.Invitation))
	in.DisallowUnknownFields() // one may be a limit
	if err := in.Decode(&asked); err != nil {
		return nil, errs.Invalid.Errorf("%s cannot read the invitation (%w): upgrade it", env.Name, err)
	}
	if !asked.Volumes.Limited() {
		return nil, errs.Denied.Errorf("from another host only a client that is limited to volumes can be invited: run 'steadfs token create' on that of %s", env.Name)
	}
	asked.Hosts = []string{credentials.NoHost} // or an admin could have one pass for a server
	token, err := a.Invite(env.Endpoint().Credentials, asked.Identity, asked.Validity, time.Duration(r.LastsNanos))
	if err != nil {
		return nil, err
	}
	env.Log.Info("made a join token", "by", rpc.PeerOf(ctx).Name, "role", asked.Role, "volumes", asked.Volumes)
	return &wire.Invited{Token: token.String()}, nil
}
