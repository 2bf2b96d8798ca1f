package wire

import (
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
)

// Access has the least role that may call each method. One that is not here
// takes a node.
var Access = byMethod(map[credentials.Role][]string{
	credentials.ReadOnly: {
		string(Status), string(GetOffer), string(Watch), string(Report), string(ListSessions), string(GetSpace),
		string(OpenSession), string(Renew), string(CloseSession), string(Claim), string(Release),
		string(Lookup), string(GetAttr), string(ReadDir), string(GetXattrs), string(GetExtents),
		string(LostLocks), string(GetLock), string(AwaitLock), string(SetLock), // the NameNode refuses write locks
	},
	credentials.Client: {
		string(Create), string(Link), string(Remove), string(Rename), string(SetAttr), string(SetXattr),
		string(Acquire), string(AwaitLease), string(Allocate), string(Commit), string(Clone),
	},
	credentials.Admin: {
		string(Evict), string(OpenFiles), string(RecoverLease), string(SetSafeMode), string(Drain), string(Rebalance),
		string(SetPolicy), string(Fsck), string(References), string(GetToken), string(Audit), string(ReadImage),
		string(TakeHold), string(SettleHold), string(DropHold), string(ListShards),
		string(Transition), string(rpc.Revoke), "ZKFC.Failover", "Journal.State", "Journal.Read",
	},
})

func byMethod(methods map[credentials.Role][]string) map[string]credentials.Role {
	least := map[string]credentials.Role{}
	for role, names := range methods {
		for _, name := range names {
			least[name] = role
		}
	}
	return least
}
