package webhdfs_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/steadfs/steadfs/client/webhdfs"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
)

func (c caller) hasACL(name, permission, entries string) {
	c.Helper()
	var reply struct {
		ACLStatus struct {
			Entries    []string
			Permission string
		}
		FileStatus struct{ ACLBit bool }
	}
	c.decode("GET "+name+"?op=GETACLSTATUS", &reply)
	c.decode("GET "+name+"?op=GETFILESTATUS", &reply)
	equal(c.T, fmt.Sprint(reply.ACLStatus.Permission, " ", strings.Join(reply.ACLStatus.Entries, ","), " ", reply.FileStatus.ACLBit), fmt.Sprint(permission, " ", entries, " ", entries != ""))
}

func TestACLsAreEditedAsInHDFSAndEnforced(t *testing.T) {
	c := start(t)
	c.upload("PUT /f?op=CREATE&permission=640", "text")
	c.hasACL("/f", "640", "")
	c.as(bob).refuses("GET /f?op=OPEN", denied)
	c.ok("PUT /f?op=MODIFYACLENTRIES&aclspec=group:7009:--x,user:7002:rw-")
	c.hasACL("/f", "670", "user:7002:rw-,group::r--,group:7009:--x")
	c.as(bob).holds("/f", "text")
	c.as(bob).refuses("PUT /f?op=REMOVEACL", denied)
	c.ok("PUT /f?op=MODIFYACLENTRIES&aclspec=mask::--x")
	c.as(bob).refuses("GET /f?op=OPEN", denied)
	for _, line := range []string{"REMOVEACLENTRIES&aclspec=mask::", "REMOVEACLENTRIES&aclspec=user:", "SETACL&aclspec=user:7002:r--", "MODIFYACLENTRIES&aclspec=user:7003:r--,default:user:7002:r--"} {
		c.refuses("PUT /f?op="+line, "403 AclException")
	}
	for _, spec := range []string{"", "user:7002", "user:7002:rwz", "owner::rwx", "mask:7002:rwx", "user:no-such-user:r--", "other::r--,other::---"} {
		c.refuses("PUT /f?op=MODIFYACLENTRIES&aclspec="+spec, badArgument)
	}
	c.hasACL("/f", "610", "user:7002:rw-,group::r--,group:7009:--x")
	c.ok("PUT /f?op=REMOVEACLENTRIES&aclspec=user:7002")
	c.hasACL("/f", "650", "group::r--,group:7009:--x")
	c.ok("PUT /f?op=REMOVEACL")
	c.hasACL("/f", "640", "")

	c.ok("PUT /d?op=MKDIRS&permission=1751")
	c.ok("PUT /d?op=SETACL&aclspec=default:user:7002:rw-")
	const inherited = "default:user::rwx,default:user:7002:rw-,default:group::r-x,default:mask::rwx,default:other::--x"
	c.hasACL("/d", "1751", inherited)
	c.ok("PUT /d?op=SETACL&aclspec=user::rwx,group::---,other::--x,user:7003:r--")
	c.hasACL("/d", "1741", "user:7003:r--,group::---,"+inherited)
	c.upload("PUT /d/new?op=CREATE&permission=640", "new")
	c.as(bob).holds("/d/new", "new")
	c.ok("PUT /d?op=REMOVEDEFAULTACL")
	c.hasACL("/d", "1741", "user:7003:r--,group::---")
}

// delegate returns "" if the gateway gives no token.
func (c caller) delegate() string {
	var reply struct{ Token struct{ URLString string } }
	c.decode("GET /?op=GETDELEGATIONTOKEN&renewer=yarn", &reply)
	return reply.Token.URLString
}

func TestAJobGetsRenewsAndCancelsItsToken(t *testing.T) {
	c, other := serve(t, webhdfs.Options{TLS: true}), serve(t, webhdfs.Options{})
	submitter := c.holding(host(t, credentials.Client, false)).as(bob)
	job, twin := submitter.delegate(), submitter.delegate()
	other.with("delegation=" + job).is("7002")
	other.with("delegation="+job).refuses("GET /?op=GETDELEGATIONTOKEN", "403 IOException")
	c.as(root).refuses("GET /?op=GETDELEGATIONTOKEN", unproven)
	equal(t, start(t).delegate(), "")

	var renewed struct{ Long json.Number }
	c.as("yarn").decode("PUT /?op=RENEWDELEGATIONTOKEN&token="+job, &renewed)
	until, err := renewed.Long.Int64()
	must(t, err)
	equal(t, time.Until(time.UnixMilli(until)).Round(time.Hour), 7*24*time.Hour)
	submitter.refuses("PUT /?op=RENEWDELEGATIONTOKEN", badArgument)
	submitter.refuses("PUT /?op=CANCELDELEGATIONTOKEN&token=x", untrusted)

	c.ok("PUT /?op=CANCELDELEGATIONTOKEN&token=" + job)
	other.with("delegation="+job).refuses(list, untrusted)
	other.refuses("PUT /?op=RENEWDELEGATIONTOKEN&token="+job, untrusted)
	other.with("delegation=" + twin).ok(list)
}

func TestADelegatedTokenCanDoNoMoreThanItsCertificate(t *testing.T) {
	c := serve(t, webhdfs.Options{TLS: true})
	c.with("delegation=" + c.holding(host(t, credentials.Client, true)).as(root).delegate()).is("65534")
	reader := host(t, credentials.ReadOnly, false)
	job := c.with("delegation=" + c.holding(reader).as(alice).delegate())
	job.ok(list)
	job.refuses("PUT /d?op=MKDIRS", denied)

	authority, err := credentials.OpenAuthority(filepath.Join(cluster.Dir, credentials.AuthorityDir))
	must(t, err)
	revoked, err := authority.Revoke([]string{reader.Certificate().Serial}, nil)
	must(t, err)
	must(t, nodeBundle().Learn(revoked))
	job.refuses(list, untrusted)
}

func TestRequestsPastTheLimitWaitTheirTurn(t *testing.T) {
	const running, waiting = 512, 8
	c := start(t)
	c.put("/f", "")
	request := c.request("POST /f?op=APPEND&data=true")
	var conns []net.Conn
	var replies []*bufio.Reader
	expect := func(i, status int) {
		response, err := http.ReadResponse(replies[i], request)
		must(t, err)
		must(t, response.Body.Close())
		equal(t, response.StatusCode, status)
	}
	for i := range running + waiting {
		conn, err := net.Dial("tcp", c.address)
		must(t, err)
		defer func() { _ = conn.Close() }()
		_, err = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\nExpect: 100-continue\r\n\r\n", request.URL.RequestURI())
		must(t, err)
		if conns, replies = append(conns, conn), append(replies, bufio.NewReader(conn)); i < running {
			expect(i, http.StatusContinue)
		}
	}
	c.with("").refuses("GET /?op=LISTSTATUS&delegation=forged", untrusted) // a stranger takes no place
	for i, conn := range conns {
		if i >= running {
			expect(i, http.StatusContinue)
		}
		_, err := fmt.Fprint(conn, "0\r\n\r\n")
		must(t, err)
		expect(i, http.StatusOK)
	}
}

func TestConcatHasWhatAnotherClientHasBuffered(t *testing.T) {
	c := start(t)
	c.put("/t", "head ")
	c.put("/a", "closed ")
	f, err := c.library().OpenFile(t.Context(), c.dir+"/a", os.O_WRONLY|os.O_APPEND, 0)
	must(t, err)
	_, err = f.Write([]byte("buffered"))
	must(t, err)
	c.ok("POST /t?op=CONCAT&sources=$/a")
	must(t, f.Close())
	c.holds("/t", "head closed buffered")
}
