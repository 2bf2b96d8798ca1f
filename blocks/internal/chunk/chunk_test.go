package chunk

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
)

// The vectors were worked out from docs/storage-format.md alone, without the
// library. If they fail, stored data can no longer be read: never update them.
var vectors = []struct {
	layout ids.Layout
	// parity has, for each parity column, the coefficient of each data column.
	parity []string
	// digest is the SHA-256 of the shards of block 7, one after another, when it
	// holds a stripe and 1000 bytes, and byte i is i mod 251.
	digest string
}{
	{ids.Layout{Data: 3, Parity: 2}, []string{"010101", "0f0806"}, "325da119516f7afbde152244806ab8cd4638813f29c018f74aebd5247356922e"},
	{ids.Layout{Data: 6, Parity: 3}, []string{"070605040302", "060704050203", "a0dfdfb7fee8"}, "ac6f3b86ecbef6c6e18b55d547fc86576755a5fa1b78c85bf9ab213c231ba828"},
	{
		ids.Layout{Data: 10, Parity: 4},
		[]string{"8196afb8d2c4fee80302", "9681b8afc4d2e8fe0203", "bfd6620a066fdfb70504", "d6bf0a626f06b7df0405"},
		"2522f72acc3205f79d0f154a5ae9c9e626096779b4c9b421cad6879b9bac1e37",
	},
	{ids.Layout{Data: 2, Parity: 1}, []string{"0302"}, "6cee68a4cecd1227387a3997e7285c5d97a7f92c19b134ac0660f1f5938524c5"},
	{ids.Layout{Data: 2, Parity: 2}, []string{"0302", "0203"}, "843594fa10f580e9d0509334f635c61c94bc0c63a751cf90bb8a58be15c49f88"},
	{ids.Layout{Data: 1, Parity: 2}, nil, "dd0d5730ed6ae76f42aede352da6bcc22692c5454a37bf0905451aa4e2e5e28f"},
}

func encode(l ids.Layout, stripes int64, data []byte) []*Buffer {
	return Encode(l, 7, Span{To: Count(l, stripes*l.StripeSize())}, NewSource([][]byte{data}))
}

func TestGoldenParity(t *testing.T) {
	for _, v := range vectors {
		// With a 1 at offset c of column c, parity spells out its coefficients.
		data := make([]byte, v.layout.StripeSize())
		for c := range int64(v.layout.Data) {
			data[c*v.layout.CellSize()+c] = 1
		}
		var got []string
		for _, b := range encode(v.layout, 1, data)[v.layout.Data:] {
			got = append(got, hex.EncodeToString(b.Frames[:v.layout.Data]))
		}
		if diff := cmp.Diff(v.parity, got); diff != "" {
			t.Errorf("%v: %s", v.layout, diff)
		}
	}
}

func TestGoldenShards(t *testing.T) {
	for _, v := range vectors {
		data, digest := make([]byte, v.layout.StripeSize()+1000), sha256.New()
		for i := range data {
			data[i] = byte(i % 251)
		}
		for _, b := range encode(v.layout, 2, data) {
			digest.Write(b.Frames)
		}
		if got := hex.EncodeToString(digest.Sum(nil)); got != v.digest {
			t.Errorf("%v: the shards have digest %s", v.layout, got)
		}
	}
}

// FuzzShardFile changes a sound shard. Check must accept exactly the whole frames
// that are as they were written, and only in their own place.
func FuzzShardFile(f *testing.F) {
	f.Add([]byte("hello"), uint16(0), uint32(0), uint16(2*FrameSize), uint8(0))
	f.Add([]byte{}, uint16(Size), uint32(1), uint16(2*FrameSize), uint8(0))
	f.Add([]byte{0xff}, uint16(FrameSize-2), uint32(0xffffffff), uint16(FrameSize), uint8(0))
	f.Add([]byte{1}, uint16(0), uint32(0), uint16(FrameSize+1), uint8(0))
	f.Add([]byte{}, uint16(0), uint32(0), uint16(FrameSize), uint8(1))
	f.Fuzz(func(t *testing.T, data []byte, at uint16, burst uint32, length uint16, moved uint8) {
		sound := encode(ids.Layout{Data: 1}, 2, data)[0].Frames
		file := bytes.Clone(sound[:min(int(length), len(sound))])
		for i := int(at); i < len(file) && burst != 0; i, burst = i+1, burst>>8 {
			file[i] ^= byte(burst)
		}
		intact := len(file)%FrameSize == 0 && bytes.HasPrefix(sound, file)
		if err := (Key{Block: 7}).Check(0, file); (err == nil) != intact || (err != nil && !errors.Is(err, errs.Corrupt)) {
			t.Fatalf("intact is %v, and Check gives %v", intact, err)
		}
		for _, err := range []error{Key{Block: 7}.Check(int(moved), sound), Key{7, ids.Column(moved)}.Check(0, sound), Key{Block: 7 + ids.Block(moved)}.Check(0, sound)} {
			if (err == nil) != (moved == 0) {
				t.Fatalf("moved by %d, Check gives %v", moved, err)
			}
		}
	})
}
