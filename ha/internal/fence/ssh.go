package fence

import (
	"cmp"
	"context"
	"crypto/ed25519"
	_ "embed" // for killScript
	"errors"
	"fmt"
	"net"
	"os/user"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
)

//go:embed kill.sh
var killScript string

// sshKill logs in to target's host as login, [USER][:PORT], and kills target.
func sshKill(ctx context.Context, env daemon.Env, target config.NameNode, login string) error {
	host, _, err := net.SplitHostPort(target.Address)
	if err != nil {
		return err
	}
	name, port, _ := strings.Cut(login, ":")
	address := net.JoinHostPort(host, cmp.Or(port, "22"))
	settings, err := sshSettings(env.Config.HA, name, address)
	if err != nil {
		return err
	}
	conn, err := env.Network.Dial(ctx, address)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	link, channels, requests, err := ssh.NewClientConn(conn, address, settings)
	if err != nil {
		return fmt.Errorf("cannot log in to %s as %q (%w): check ssh-key and ssh-known-hosts in [ha]", address, settings.User, err)
	}
	session, err := ssh.NewClient(link, channels, requests).NewSession()
	if err != nil {
		return err
	}
	var out output
	session.Stdin, session.Stdout, session.Stderr = strings.NewReader(killScript), &out, &out
	return out.explain(session.Run("sh -s -- '" + strings.ReplaceAll(target.Address, "'", `'\''`) + "'"))
}

func sshSettings(ha config.HA, name, address string) (*ssh.ClientConfig, error) {
	if ha.SSHKey == "" || ha.SSHKnownHosts == "" {
		return nil, errors.New("it needs a key and the hosts' keys: set ssh-key and ssh-known-hosts in [ha]")
	}
	if name == "" {
		me, err := user.Current()
		if err != nil {
			return nil, fmt.Errorf("%w: name the user, as in sshfence(USER)", err)
		}
		name = me.Username
	}
	pem, err := credentials.ReadText(ha.SSHKey)
	if err != nil {
		return nil, fmt.Errorf("%w: check ssh-key in [ha]", err)
	}
	key, err := ssh.ParsePrivateKey(pem)
	if err != nil {
		return nil, fmt.Errorf("%s (%w): set ssh-key in [ha] to a private key with no passphrase", ha.SSHKey, err)
	}
	check, err := knownhosts.New(ha.SSHKnownHosts)
	if err != nil {
		return nil, fmt.Errorf("%w: check ssh-known-hosts in [ha]", err)
	}
	return &ssh.ClientConfig{User: name, Auth: []ssh.AuthMethod{ssh.PublicKeys(key)},
		HostKeyCallback: check, HostKeyAlgorithms: knownAlgorithms(check, address)}, nil
}

// knownAlgorithms lists the kinds of key on file for a host, which would
// otherwise offer a kind that is not. Only a failed check reveals them.
func knownAlgorithms(check ssh.HostKeyCallback, address string) (algorithms []string) {
	nobody, _ := ssh.NewPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize)) // the size is right
	if mismatch, ok := errors.AsType[*knownhosts.KeyError](check(address, &net.TCPAddr{}, nobody)); ok {
		for _, known := range mismatch.Want {
			if kind := known.Key.Type(); kind == ssh.KeyAlgoRSA {
				algorithms = append(algorithms, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256)
			} else {
				algorithms = append(algorithms, kind)
			}
		}
	}
	return algorithms
}
