package main

func init() {
	const rpc = "internal/cluster/rpc"
	const oneUser = rpc + " TestPipesAreOnlyBetweenOneUsersProcesses"
	bugs = append(bugs, []bug{
		{name: "pipes-from-anyone", test: oneUser, edits: in(rpc+"/pipes_linux.go", "if !isOwnUser(conn) {", "if false {")},
		{name: "pipes-for-anyone", test: oneUser, edits: in(rpc+"/listener_linux.go", " || !isOwnUser(dialer)", "")},
		{name: "pipes-without-end", scenario: "pipes-and-sockets", edits: in(rpc+"/listener_linux.go", "l.open.Load() >= maxPiped || ", "")},
		{name: "full-pipe-kept", test: rpc + " TestAPipeThatIsNotReadIsGivenUp", edits: in(rpc+"/piped_linux.go", "AfterFunc(stuckAfter,", "AfterFunc(time.Hour,")},
	}...)
}
