package page

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func TestRestartsAndAbsencesDrawNoSpike(t *testing.T) {
	written := func(pid int64, bytes uint64) map[string]*wire.NodeStatus {
		return map[string]*wire.NodeStatus{"dn1": {Pid: pid, Store: &wire.StoreStatus{WrittenBytes: bytes}}}
	}
	var tr traffic
	for i, answers := range []map[string]*wire.NodeStatus{written(1, 900), written(1, 1000), {}, written(1, 9000), written(2, 9500), written(2, 10), written(2, 60)} {
		tr.add(time.Unix(int64(5*i), 0), answers)
	}
	var rates []float64
	for _, s := range tr.latest() {
		rates = append(rates, s.written)
	}
	if diff := cmp.Diff([]float64{20, 0, 0, 0, 0, 10}, rates); diff != "" {
		t.Error(diff)
	}
}

func TestOnlyTheLatestSamplesAreKept(t *testing.T) {
	var tr traffic
	for i := range int64(3 * maxSamples) {
		tr.add(time.Unix(i, 0), map[string]*wire.NodeStatus{})
	}
	if kept := tr.latest(); len(kept) != maxSamples || kept[0].at.Unix() != 2*maxSamples {
		t.Errorf("kept %d, from %v", len(kept), kept[0].at)
	}
}
