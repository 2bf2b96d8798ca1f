package webhdfs_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/steadfs/steadfs/client/webhdfs"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
)

const badSnapshot = "403 SnapshotException"

func TestSnapshotsAreTakenComparedAndRead(t *testing.T) {
	c := start(t)
	admin := c.as(root)
	c.ok("PUT /v?op=MKDIRS")
	c.put("/v/old", "first")
	c.refuses("PUT /v?op=CREATESNAPSHOT", badSnapshot)
	c.refuses("PUT /v?op=ALLOWSNAPSHOT", denied)
	admin.ok("PUT /v?op=ALLOWSNAPSHOT")
	admin.ok("PUT /v?op=ALLOWSNAPSHOT")
	c.says("PUT /v?op=CREATESNAPSHOT&snapshotname=one", `{"Path":"$/v/.snapshot/one"}`)
	c.refuses("PUT /v?op=CREATESNAPSHOT&snapshotname=one", badSnapshot)
	c.as(bob).refuses("DELETE /v?op=DELETESNAPSHOT&snapshotname=one", denied)
	admin.refuses("PUT /v?op=DISALLOWSNAPSHOT", badSnapshot)
	c.ok("PUT /v/old?op=RENAME&destination=$/v/moved")
	c.put("/v/new", "")
	c.ok("PUT /v?op=RENAMESNAPSHOT&oldsnapshotname=one&snapshotname=two")
	c.holds("/v/.snapshot/two/old", "first")

	var reply struct {
		SnapshotDiffReport struct {
			DiffList []struct{ Type, SourcePath, TargetPath string }
		}
		SnapshotList []struct{ FullPath string }
	}
	c.decode("GET /v?op=GETSNAPSHOTDIFF&oldsnapshotname=two&snapshotname=.", &reply)
	var changes []string
	for _, d := range reply.SnapshotDiffReport.DiffList {
		changes = append(changes, fmt.Sprint(d))
	}
	slices.Sort(changes)
	equal(t, changes, []string{"{CREATE new }", "{RENAME old moved}"})
	c.decode("GET /v?op=GETSNAPSHOTLIST", &reply)
	equal(t, fmt.Sprint(reply.SnapshotList), "[{"+c.dir+"/v/.snapshot/two}]")
	c.ok("DELETE /v?op=DELETESNAPSHOT&snapshotname=two")
	c.refuses("DELETE /v?op=DELETESNAPSHOT&snapshotname=two", badSnapshot)
	c.refuses("GET /v/.snapshot/two/old?op=OPEN", notFound)
}

func TestQuotasAreSetShownAndKept(t *testing.T) {
	c := start(t)
	admin := c.as(root)
	c.ok("PUT /v?op=MKDIRS")
	c.put("/v/a", "12345")
	c.refuses("PUT /v?op=SETQUOTA&namespacequota=9", denied)
	admin.refuses("PUT /v?op=SETQUOTA&storagespacequota=0", badArgument)
	admin.ok("PUT /v?op=SETQUOTA&namespacequota=9223372036854775807&storagespacequota=8")
	admin.ok("PUT /v?op=SETQUOTA&namespacequota=9")
	c.says("GET /v?op=GETQUOTAUSAGE", `{"QuotaUsage":{"fileAndDirectoryCount":2,"quota":9,"spaceConsumed":5,"spaceQuota":8,"typeQuota":{}}}`)
	c.refuses("POST /v/a?op=APPEND", "403 QuotaExceededException")
	admin.ok("PUT /v?op=SETQUOTA&storagespacequota=-1")
	c.upload("POST /v/a?op=APPEND", "6789")
	c.holds("/v/a", "123456789")
}

func TestAGatewayLendsItsPowersToNoClientHost(t *testing.T) {
	c, client := serve(t, webhdfs.Options{TLS: true}), host(t, credentials.Client, false)
	for _, lesser := range []caller{c.holding(client).as(root), c.with(token(t, client, root, time.Hour)), c.with("delegation=" + c.holding(client).as(root).delegate())} {
		lesser.refuses("PUT /?op=ALLOWSNAPSHOT", denied)
	}
	c.with(token(t, host(t, credentials.Admin, false), root, time.Hour)).ok("PUT /?op=ALLOWSNAPSHOT")
}
