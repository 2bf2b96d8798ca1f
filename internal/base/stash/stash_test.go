package stash

import (
	"bytes"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func create(t *testing.T) *os.File {
	file, err := Create()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = file.Close() })
	return file
}

func TestASuccessorFindsJustWhatWasKept(t *testing.T) {
	type kept struct{ Number, Length int }
	file, dice := create(t), rand.New(rand.NewPCG(1, 2))
	want := []kept{}
	for range 30 {
		s, err := Open(file)
		if err != nil {
			t.Fatal(err)
		}
		records, got := s.Found(1), []kept{}
		for _, r := range records {
			number := Head[kept](r).Number
			got = append(got, kept{number, bytes.Count(r.Tail(), []byte{byte(number)})})
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatal(diff)
		}
		for range 20 {
			if i := dice.IntN(len(want) + 40); i < len(want) {
				records[i].Free()
				records[i].Free()
				want, records = slices.Delete(want, i, i+1), slices.Delete(records, i, i+1)
				s.trim()
				continue
			}
			k := kept{1 + dice.IntN(255), 1 << dice.IntN(21)}
			want, records = append(want, k), append(records, Put(s, 1, k, bytes.Repeat([]byte{byte(k.Number)}, k.Length)))
		}
	}
}

func TestAStashThatLacksARecordIsRefused(t *testing.T) {
	file := create(t)
	s, err := Open(file)
	if err != nil {
		t.Fatal(err)
	}
	Put(s, 1, struct{}{}, make([]byte, 2<<20))
	if _, err := Open(file); err == nil || !strings.Contains(err.Error(), "not all kept") {
		t.Errorf("opening gave %v", err)
	}
}

func TestAnotherFormatIsRefused(t *testing.T) {
	file := create(t)
	if _, err := file.WriteAt([]byte{9, 0, 0, 9}, 0); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(file); err == nil || !strings.Contains(err.Error(), "format") {
		t.Errorf("opening gave %v", err)
	}
}
