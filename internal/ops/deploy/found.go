package deploy

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
)

// FoundersWait is how long the tokens of a new cluster's other hosts last.
const FoundersWait = time.Hour

// Invited is a host and its token.
type Invited struct {
	Host  string
	Token credentials.JoinToken
}

// Found gives the first server its config file at path, its bundle and the certificate
// authority. It returns a token for each other host.
func (p Plan) Found(path string, cfg *config.Config) (invited []Invited, err error) {
	dir := filepath.Dir(path)
	made := []string{path, filepath.Join(dir, credentials.AuthorityDir), filepath.Join(dir, credentials.BundleDir)}
	for _, taken := range made {
		if _, err := os.Lstat(taken); !errors.Is(err, os.ErrNotExist) {
			return nil, fmt.Errorf("%s exists, and init replaces nothing: name another file with --config", taken)
		}
	}
	text, err := render(cfg)
	if err != nil {
		return nil, err
	}
	authority, err := credentials.NewAuthority(made[1], cfg.Cluster)
	if err != nil {
		return nil, fmt.Errorf("%w: run this as root, or name another file with --config", err)
	}
	defer func() {
		for i := 0; err != nil && i < len(made); i++ {
			err = errors.Join(err, os.RemoveAll(made[i]))
		}
	}()
	if _, err := authority.Issue(made[2], p.identity(0), credentials.Validity); err != nil {
		return nil, err
	}
	for i, host := range slices.Concat(p.Servers, p.Clients)[1:] {
		token, err := authority.Invite(credentials.At(made[2]), p.identity(1+i), credentials.Validity, FoundersWait)
		if err != nil {
			return nil, err
		}
		invited = append(invited, Invited{host, token})
	}
	if err = disk.ReplaceFile(disk.OS{}, path, text); err == nil {
		_, err = config.Load(path)
	}
	return invited, err
}

// identity is that of the i-th host, the servers first.
func (p Plan) identity(i int) credentials.Identity {
	host, role := slices.Concat(p.Servers, p.Clients)[i], credentials.Node
	if i >= len(p.Servers) {
		role = credentials.Client
	}
	return credentials.Identity{Name: host, Role: role, Hosts: []string{host}}
}
