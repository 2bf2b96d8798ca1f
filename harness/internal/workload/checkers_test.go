package workload

import (
	"slices"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
)

// inOrder gives calls times that do not overlap.
func inOrder(calls []call) []*call {
	var timed []*call
	for i, c := range calls {
		c.Start, c.End = time.Duration(2*i), time.Duration(2*i+1)
		timed = append(timed, &c)
	}
	return timed
}

func TestModelsTellRightFromWrong(t *testing.T) {
	create, swap := call{Op: opCreate, Value: 1}, call{Op: opSwap, Value: 1}
	doubtful := call{Op: opSwap, Got: 1, Value: 2, Error: "EIO"}
	for _, c := range []struct {
		name  string
		model porcupine.Model
		ok    bool
		calls []call
	}{
		{"moved", namesModel, true, []call{create, {Op: opMove, To: 1}, {Op: opLookup, Name: 1, Got: 1}, {Op: opRemove, Refusal: refusedMissing}}},
		{"created twice", namesModel, false, []call{create, {Op: opCreate, Value: 2}}},
		{"retry refused by its own effect", namesModel, false, []call{{Op: opReplace, Name: 1, Value: 2}, {Op: opCreate, Value: 1, Refusal: refusedExists}}},
		{"name lost", namesModel, false, []call{create, {Op: opLookup, Refusal: refusedMissing}}},
		{"stale name", namesModel, false, []call{create, {Op: opReplace, Value: 2}, {Op: opLookup, Got: 1}}},
		{"failed remove ran late", namesModel, true, []call{create, {Op: opRemove, Error: "EIO"}, {Op: opLookup, Got: 1}, {Op: opLookup, Refusal: refusedMissing}}},
		{"listed", namesModel, true, []call{{Op: opList}, create, {Op: opMove, To: 2}, {Op: opList, Got: 1 << 2}}},
		{"stale listing", namesModel, false, []call{create, {Op: opList}}},
		{"attributes set", attributesModel, true, []call{{Op: opChmod, Value: 1}, {Op: opTouch, Value: 2}, {Op: opStat, Name: 0o701, Got: 2}, {Op: opGetXattr}}},
		{"stale mode", attributesModel, false, []call{{Op: opChmod, Value: 1}, {Op: opStat}}},
		{"stale time", attributesModel, false, []call{{Op: opTouch, Value: 1}, {Op: opStat}}},
		{"stale xattr", attributesModel, false, []call{{Op: opSetXattr, Value: 1}, {Op: opGetXattr}}},
		{"failed swap ran", registerModel, true, []call{swap, doubtful, {Op: opRead, Got: 2}}},
		{"failed swap did not run", registerModel, true, []call{swap, doubtful, {Op: opRead, Got: 1}}},
		{"fenced swap overwrote", registerModel, false, []call{swap, doubtful, {Op: opSwap, Got: 1, Value: 3}, {Op: opRead, Got: 2}}},
		{"lost update", registerModel, false, []call{swap, {Op: opSwap, Value: 2}}},
		{"garbled", registerModel, false, []call{swap, {Op: opRead, Got: garbled, Error: "EIO"}}},
		{"appends in order", appendModel, true, []call{{Value: 1}, {Value: 2, Got: 1}}},
		{"appends out of order", appendModel, false, []call{{Value: 1, Got: 1}, {Value: 2}}},
		{"nothing happened", registerModel, false, nil},
	} {
		if err := linearizable(c.model, map[string][]*call{"object": inOrder(c.calls)}, t.TempDir()); (err == nil) != c.ok {
			t.Errorf("%s: got %v", c.name, err)
		}
	}
}

func TestLogsHoldEachAcknowledgedRecordOnce(t *testing.T) {
	calls := []*call{{Value: 1}, {Value: 2, Error: "EIO"}}
	one, two := stamp(1, recordSize), stamp(2, recordSize)
	for name, c := range map[string]struct {
		ok      bool
		content []byte
	}{
		"both":            {true, slices.Concat(two, one)},
		"doubtful absent": {true, one},
		"lost":            {false, two},
		"twice":           {false, slices.Concat(one, one)},
		"torn":            {false, slices.Concat(one, two[:100])},
		"hole":            {false, slices.Concat(make([]byte, recordSize), one)},
	} {
		if _, err := place(calls, c.content); (err == nil) != c.ok {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestOnlyAVictimMayFail(t *testing.T) {
	for _, c := range []struct {
		excused bool
		call
	}{
		{true, call{Mount: "victim", Start: 5, End: 11}},
		{false, call{Mount: "victim", Start: 21, End: 22}},
		{false, call{Mount: "victim", Start: 1, End: 2}},
		{false, call{Mount: "bystander", Start: 11, End: 12}},
	} {
		c.Error = "EIO"
		h := &history{calls: []*call{&c.call}, excuses: []*excuse{{"victim", 10, 20}}}
		if err := h.unexcused(); (err == nil) != c.excused {
			t.Errorf("%+v: got %v", c.call, err)
		}
	}
}

func TestOnlyAPrefixOfABuildMayRemain(t *testing.T) {
	b := &build{states: []tree{nil, {}, {"a": "1"}, {"a": "1", "b": "2"}}}
	for name, c := range map[string]struct {
		ok      bool
		got     tree
		durable int
	}{
		"nothing":           {true, nil, 0},
		"a prefix":          {true, tree{"a": "1"}, 1},
		"a gap":             {false, tree{"b": "2"}, 0},
		"less than synced":  {false, tree{"a": "1"}, 3},
		"no synced mkdir":   {false, nil, 1},
		"a name, not bytes": {false, tree{"a": "", "b": "2"}, 0},
	} {
		if err := b.fits(c.got, c.durable); (err == nil) != c.ok {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
