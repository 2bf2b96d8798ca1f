package state

import (
	"testing"

	"github.com/steadfs/steadfs/internal/base/ids"
)

func TestTheHistoryKeepsTheLatestTerms(t *testing.T) {
	l := newLedger(t)
	for epoch := ids.Epoch(1); epoch <= maxTerms+5; epoch++ {
		l.must(l.run(func(tx *Tx) error {
			tx.BeginTerm(epoch, "nn1")
			return nil
		}))
	}
	view, err := l.store.View()
	l.must(err)
	defer view.Close()
	terms := View{view}.Terms()
	if len(terms) != maxTerms || terms[0].Epoch != 6 || terms[maxTerms-1].Epoch != maxTerms+5 || terms[0].Namenode != "nn1" {
		t.Errorf("the history is %v", terms)
	}
}
