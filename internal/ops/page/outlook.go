package page

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/ops/overview"
)

const (
	// Growth is marked every markEvery, for a day.
	markEvery = 10 * time.Minute
	maxMarks  = 144
	// leastHistory is the shortest time that says anything about growth.
	leastHistory = 15 * time.Second
	farFuture    = 2 * 365 * 24 * time.Hour
)

// mark is how much the DataNodes' shards had grown by a time.
type mark struct {
	at    time.Time
	bytes int64
}

// growth remembers a day of marks.
type growth struct {
	marks []mark
	last  mark
}

func (g *growth) add(now time.Time, bytes int64) {
	g.last = mark{now, g.last.bytes + bytes}
	if n := len(g.marks); n == 0 || now.Sub(g.marks[n-1].at) >= markEvery {
		g.marks = append(g.marks[max(n-maxMarks, 0):], g.last)
	}
}

// outlook is a headline and its grounds.
type outlook struct{ Figure, Grounds, Tone string }

// forecast says when so many bytes of shards will have been used up.
func (g *growth) forecast(free int64) outlook {
	if free <= 0 {
		return outlook{"Now", "no room is left", "down"}
	}
	if len(g.marks) == 0 || g.last.at.Sub(g.marks[0].at) < leastHistory {
		return outlook{Figure: "…", Grounds: "growth is being measured"}
	}
	history, grown := g.last.at.Sub(g.marks[0].at), g.last.bytes-g.marks[0].bytes
	if grown <= 0 {
		return outlook{Figure: "Not in sight", Grounds: "no growth in the last " + lasting(history)}
	}
	o := outlook{Figure: "In over 2 years", Grounds: fmt.Sprintf("the disks took %s in the last %s", humanize.IBytes(uint64(grown)), lasting(history))}
	if left := float64(history) * float64(free) / float64(grown); left < float64(farFuture) {
		if o.Figure = "In " + lasting(max(time.Duration(left), time.Minute)); time.Duration(left) < 7*24*time.Hour {
			o.Tone = "degraded"
		}
	}
	return o
}

func lasting(d time.Duration) string {
	return strings.TrimSpace(humanize.RelTime(time.Time{}, time.Time{}.Add(d), "", ""))
}

// certificates says which of the daemons' certificates expires first.
func certificates(nodes []overview.Node) outlook {
	var first overview.Node
	for _, n := range nodes {
		if !n.CertificateExpires.IsZero() && (first.Name == "" || n.CertificateExpires.Before(first.CertificateExpires)) {
			first = n
		}
	}
	if first.Name == "" {
		return outlook{Figure: "Unknown", Grounds: "no daemon has said"}
	}
	days := int(time.Until(first.CertificateExpires).Hours() / 24)
	o := outlook{Figure: "In " + overview.Count(max(days, 0), "day"), Grounds: fmt.Sprintf("%s’s is the first, on %s", first.Name, first.CertificateExpires.Format(time.DateOnly))}
	if (credentials.Certificate{Expires: first.CertificateExpires}).Due() {
		o.Tone = "down"
	}
	return o
}

// versions says which releases the daemons run.
func versions(nodes []overview.Node) outlook {
	var order []string
	counts := map[string]int{}
	for _, n := range nodes {
		if n.Version == "" {
			continue
		}
		if counts[n.Version]++; counts[n.Version] == 1 {
			order = append(order, n.Version)
		}
	}
	if len(order) == 1 {
		return outlook{Figure: order[0], Grounds: "on " + overview.Count(counts[order[0]], "daemon")}
	}
	for i, version := range order {
		order[i] = fmt.Sprintf("%d on %s", counts[version], version)
	}
	return outlook{"Mixed", strings.Join(order, ", "), "degraded"}
}

// ensemble says whether ZooKeeper can elect.
func ensemble(election string, servers []overview.ZooKeeperServer) outlook {
	if len(servers) == 0 {
		return outlook{Figure: "Not used", Grounds: "the election is “" + election + "”"}
	}
	var away []string
	for _, s := range servers {
		if s.Err != nil {
			away = append(away, s.Address)
		}
	}
	o := outlook{Figure: fmt.Sprintf("%d of %d up", len(servers)-len(away), len(servers)), Grounds: "away: " + strings.Join(away, ", "), Tone: "degraded"}
	switch len(away) {
	case 0:
		o.Grounds, o.Tone = "sessions last "+servers[0].Granted.String(), ""
	case len(servers):
		o.Grounds, o.Tone = "nothing can fail over", "down"
	}
	return o
}
