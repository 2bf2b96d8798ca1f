package main

func init() {
	const store, mounts = "csi/internal/store", "csi/internal/mounts"
	bugs = append(bugs, []bug{
		{name: "late-delete-by-name", test: store + " TestALateCallSparesALaterVolumeOfItsName", edits: []edit{{store + "/purge.go", "if r.ID != id {", "if r.ID.Name != id.Name {"}}},
		{name: "attempts-left-behind", test: store + " TestEveryCallCanBeCutShortAndMadeAgain", edits: []edit{{store + "/volumes.go", `string(name)+".")`, `"none")`}}},
		{name: "mount-stays-in-container", scenario: "pods-outlive-the-driver", edits: []edit{{mounts + "/host.go", "if err := joinGroups(pid); err != nil {", "if err := joinGroups(os.Getpid()); err != nil {"}}},
		{name: "reader-gets-writers-pass", scenario: "pods-share-a-volume", edits: []edit{{"csi/passes.go", "id.Role = credentials.ReadOnly", ""}}},
	}...)
}
