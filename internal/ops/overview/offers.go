package overview

import (
	"github.com/steadfs/steadfs/internal/cluster/survey"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Offer is a node that can carry backup NameNodes.
type Offer struct {
	Host       string   `json:"host"`
	Address    string   `json:"address"`
	Group      string   `json:"group"`
	MaxBackups int      `json:"max_backups"`
	State      string   `json:"state"`
	Backups    []Backup `json:"backups"`
	Problem    string   `json:"problem,omitempty"`
}

// Backup is a NameNode that an offer carries, or has carried.
type Backup struct {
	Name  string `json:"name"`
	State string `json:"state"`
}

func offers(answers []survey.Offer) []Offer {
	all := []Offer{}
	for _, a := range answers {
		o := Offer{string(a.Host.Name), a.Host.Address, a.Host.Group, len(a.Host.Places), wire.StateUp, []Backup{}, a.Answer.GetProblem()}
		if a.Err != nil {
			o.State, o.Problem = wire.StateDown, a.Err.Error()
		}
		for _, b := range a.Answer.GetBackups() {
			o.Backups = append(o.Backups, Backup{b.Name, b.State})
		}
		all = append(all, o)
	}
	return all
}
