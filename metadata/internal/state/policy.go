package state

import (
	"slices"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// CheckPolicy refuses a layout that is present and is none of ids.Policies.
func CheckPolicy(policy *wire.Layout) error {
	if policy != nil && !slices.Contains(ids.Policies, policy.Value()) {
		return errs.Invalid.Errorf("%v is not a policy: see 'steadfs ec -listPolicies'", policy.Value())
	}
	return nil
}

// SetPolicy answers wire.SetPolicy.
func (tx *Tx) SetPolicy(r *wire.SetPolicyRequest) (*wire.Attr, error) {
	n, err := tx.inode(r.Inode)
	if err != nil {
		return nil, err
	}
	if err := CheckPolicy(r.Policy); err != nil {
		return nil, err
	}
	policy := r.Policy
	if policy == nil && n.Parent != 0 {
		parent, _ := tx.inode(n.Parent)
		policy = parent.GetAttr().GetPolicy()
	}
	n.Attr.OwnPolicy = r.Policy != nil
	tx.adopt(n, policy)
	return n.Attr, nil
}

// adopt gives an inode a policy, and has what it holds follow.
func (tx *Tx) adopt(n *Inode, policy *wire.Layout) {
	old := n.Policy(tx.policy)
	tx.show(n)
	n.Attr.Policy = policy
	if n.isDir() {
		tx.txn.Set(spreadTable.key(n.number()), nil)
	} else if n.Extents > 0 && n.Policy(tx.policy) != old {
		tx.askRewrite(n)
	}
}

// SpreadPolicy passes changed policies down the tree.
func (tx *Tx) SpreadPolicy() error {
	const page = 256
	number, ok := tx.view.first(spreadTable)
	if !ok {
		return nil
	}
	key := spreadTable.key(number)
	after, _ := tx.view.Get(key)
	tx.txn.Delete(key)
	listing, _ := tx.view.ReadDir(&wire.ReadDirRequest{Inode: number, After: after, Limit: page}) // nil if it was freed
	for _, e := range listing.GetEntries() {
		n, err := tx.inode(e.Attr.Inode)
		if err != nil {
			return err
		}
		if !n.Attr.OwnPolicy && (n.isDir() || n.Attr.Policy.Value() != listing.Dir.Policy.Value()) {
			tx.adopt(n, listing.Dir.Policy)
		}
	}
	if listing.GetMore() {
		tx.txn.Set(key, listing.Entries[page-1].Name)
	}
	return ErrAgain
}
