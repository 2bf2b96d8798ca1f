package doctor

import "testing"

func TestKernelVersions(t *testing.T) {
	expect(t, kernel("5.4.0-150-generic", Failure), Failure, "needs Linux 5.11")
	expect(t, kernel("5.11.0", Failure), OK, "O_TMPFILE")
	expect(t, kernel("6.1.0-18-amd64", Failure), OK, "give mounts birth times")
	expect(t, kernel("6.8.0", Failure), OK, "a crash of a mount's process")
	expect(t, kernel("6.12-rc1", Failure), OK, "has all")
}
