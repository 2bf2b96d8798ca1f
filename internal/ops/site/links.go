package site

import (
	"errors"

	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/web"
)

// Link leads to a NameNode's status page, and holds the token.
type Link struct{ NameNode, URL string }

// PageLinks returns the link to each NameNode's status page.
func PageLinks(cfg *config.Config) (links []Link, err error) {
	if cfg.Security.Credentials == "" {
		return nil, errors.New("the status page needs the token in a bundle: take insecure out of [security], and give each host credentials")
	}
	bundle, err := credentials.Load(cfg.Security.Credentials)
	if err != nil {
		return nil, err
	}
	if !bundle.Certificate().Role.Covers(credentials.Admin) {
		return nil, errors.New("a client's bundle lacks the status page's token: use an admin's or a node's")
	}
	for _, n := range cfg.Nodes() {
		if n.Role == config.RoleNameNode && n.WebAddress != "" {
			links = append(links, Link{string(n.Name), web.Link(web.URL(n), bundle.WebToken())})
		}
	}
	if len(links) == 0 {
		return nil, errors.New("no NameNode serves a status page: give each a web-address in the config file")
	}
	return links, nil
}
