package wire

import "github.com/steadfs/steadfs/internal/cluster/credentials"

// Resume hands a session to another process.
var Resume = declare("NameNode.Resume", Spec[ResumeRequest, ResumeReply]{
	Role: credentials.ReadOnly, Effect: Tends, Confined: true, Level: LevelHolds,
	Session: func(r *ResumeRequest) uint64 { return r.Session },
	Items:   func(r *ResumeRequest) int { return len(r.Calls) },
})
