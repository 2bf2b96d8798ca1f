package workload

import (
	"testing"
	"time"

	"github.com/steadfs/steadfs/internal/cluster/config"
)

func TestStallsGetCausesAndAVerdict(t *testing.T) {
	const s = time.Second
	ail := func(role, node string, total bool, until time.Duration) Ailment {
		return Ailment{Kind: "freeze", Node: node, Role: role, Total: total, Until: until}
	}
	lostActive := ail(config.RoleNameNode, "nn1", true, 9*s)
	for _, test := range []struct {
		op       string
		took     time.Duration
		ailments []Ailment
		epochs   []time.Duration
		cause    string
		live     bool
	}{
		{opLookup, 3 * s / 2, nil, nil, "no fault", true},
		{opLookup, 3 * s, nil, nil, "no fault", false},
		{opLookup, 3 * s, []Ailment{ail(config.RoleDataNode, "dn1", true, 3*s)}, nil, "perhaps freeze of dn1", false},
		{opLookup, 6 * s, []Ailment{ail(config.RoleMount, "own", true, 5*s)}, nil, "freeze of its own mount", true},
		{opLookup, 8 * s, []Ailment{ail(config.RoleMount, "own", true, 5*s)}, nil, "freeze of its own mount", false},
		{opLookup, 3 * s, []Ailment{ail(config.RoleMount, "other", true, 3*s)}, nil, "perhaps freeze of other", false},
		{opSwap, 5 * s, []Ailment{ail(config.RoleMount, "other", true, s)}, nil, "a lock or lease kept through freeze of other", true},
		{opSwap, 7 * s, []Ailment{ail(config.RoleMount, "other", true, s)}, nil, "a lock or lease kept through freeze of other", false},
		{opSwap, 7 * s, []Ailment{ail(config.RoleMount, "other", true, s)}, []time.Duration{3 * s}, "a lock or lease kept through freeze of other", true},
		{opSwap, 7 * s, []Ailment{ail(config.RoleNameNode, "nn1", false, 3*s), ail(config.RoleMount, "other", true, s)}, nil, "a lock or lease kept through freeze of other", true},
		{opLookup, 3 * s, []Ailment{lostActive}, nil, "the failover after freeze of nn1", true},
		{opLookup, 6 * s, []Ailment{lostActive}, nil, "the failover after freeze of nn1", false},
		{opLookup, 6 * s, []Ailment{lostActive, ail(Election, "zookeeper", true, 4*s)}, nil, "the failover after freeze of nn1, with freeze of zookeeper", true},
		{opLookup, 6 * s, []Ailment{ail(config.RoleNameNode, "nn1", true, s), ail(Election, "zookeeper", true, 4*s)}, nil, "the failover after freeze of nn1, with freeze of zookeeper", true},
		{opLookup, 3 * s, []Ailment{ail(config.RoleMount, "other", true, 3*s)}, []time.Duration{s}, "a new epoch during freeze of other", true},
		{opLookup, 9 * s / 2, []Ailment{ail(config.RoleMount, "other", true, 4*s)}, []time.Duration{s}, "perhaps freeze of other", false},
		{opWriteFile, 5 * s, []Ailment{ail(config.RoleMount, "own", true, s)}, nil, "a lock or lease kept through freeze of own", true},
		{opReadFile, 3 * s, []Ailment{ail(config.RoleMount, "other", true, s)}, nil, "perhaps freeze of other", false},
		{opReadFile, 3 * s, []Ailment{{Kind: "freeze", Node: "other", Role: config.RoleMount, WriteBehind: true, Until: s}}, nil, "a lock or lease kept through freeze of other", true},
	} {
		timing := Timing{Epochs: test.epochs, Failover: 2 * s, SoftLimit: 3 * s}
		stalls, err := explain([]*call{{Op: opLookup, End: s / 2}, {Op: test.op, Mount: "own", End: test.took}}, test.ailments, timing)
		if len(stalls) != 1 || stalls[0].Cause != test.cause || (err == nil) != test.live {
			t.Errorf("%+v: got %v, and the verdict %v", test, stalls, err)
		}
	}
}
