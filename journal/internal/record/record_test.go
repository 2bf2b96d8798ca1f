package record

import (
	"bytes"
	"errors"
	"testing"

	"github.com/steadfs/steadfs/internal/base/errs"
)

func sample() []byte {
	return append(New(Position{1, 1}, nil), New(Position{2, 3}, []byte("data"))...)
}

func TestCheckFindsEveryFlippedBit(t *testing.T) {
	if end, err := Check(Position{}, sample()); err != nil || end != (Position{2, 3}) {
		t.Fatalf("a sound run ends at %v: %v", end, err)
	}
	for bit := range 8 * len(sample()) {
		run := sample()
		run[bit/8] ^= 1 << (bit % 8)
		if _, err := Check(Position{}, run); !errors.Is(err, errs.Corrupt) {
			t.Errorf("bit %d: %v", bit, err)
		}
	}
}

func TestCheckRefusesARunOutOfPlace(t *testing.T) {
	for _, prev := range []Position{{1, 1}, {0, 2}} {
		if _, err := Check(prev, sample()); !errors.Is(err, errs.Corrupt) {
			t.Errorf("after %v: %v", prev, err)
		}
	}
}

// Only what New produces passes Check.
func FuzzCheck(f *testing.F) {
	f.Add(sample())
	f.Add(sample()[:30])
	f.Fuzz(func(t *testing.T, run []byte) {
		if _, err := Check(Position{}, run); err != nil {
			return
		}
		var again []byte
		for r := range All(run) {
			again = append(again, New(r.Position(), r.Data())...)
		}
		if !bytes.Equal(again, run) {
			t.Errorf("%x encodes as %x", run, again)
		}
	})
}
