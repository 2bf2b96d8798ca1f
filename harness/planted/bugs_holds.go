package main

func init() {
	bugs = append(bugs,
		bug{name: "hold-keeps-nothing", scenario: "backup-holds-its-blocks", edits: []edit{{"metadata/internal/state/hold.go", "if keeper == nil {", "if keeper == nil || true {"}}},
		bug{name: "lost-lock-fences-nobody", scenario: "lost-lock-fences", edits: []edit{{"fuse/caller.go", "	if r.pid == 0 {", "	if true {"}}},
	)
}
