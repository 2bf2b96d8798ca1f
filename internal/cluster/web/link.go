package web

import (
	"net"
	"net/url"

	"github.com/steadfs/steadfs/internal/cluster/config"
)

const tokenParameter = "token"

// Loopback reports whether only this machine can reach address.
func Loopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}

// URL is where a node serves HTTP, or "" if it does not.
func URL(n config.Node) string {
	host, port, err := net.SplitHostPort(n.WebAddress)
	if err != nil {
		return ""
	}
	if Loopback(n.WebAddress) {
		return "http://" + n.WebAddress
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host, _, _ = net.SplitHostPort(n.Address)
	}
	return "https://" + net.JoinHostPort(host, port)
}

// Link opens the status page of the NameNode that serves at base, which is from URL.
func Link(base, token string) string {
	return base + "/?" + url.Values{tokenParameter: {token}}.Encode()
}
