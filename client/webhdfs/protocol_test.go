package webhdfs_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	notFound    = "404 FileNotFoundException"
	badArgument = "400 IllegalArgumentException"
	exists      = "403 FileAlreadyExistsException"
	denied      = "403 AccessControlException"
	yes, no     = `{"boolean":true}`, `{"boolean":false}`
)

func TestCreateTakesTwoStepsAtAnyGateway(t *testing.T) {
	c, other := start(t), start(t)
	first, err := c.send(c.request("PUT /new/f?op=CREATE&permission=640"))
	must(t, err)
	equal(t, first.status, http.StatusTemporaryRedirect)
	c.lists("/new")
	request, err := http.NewRequest(http.MethodPut, strings.Replace(first.location, c.address, other.address, 1), strings.NewReader("text"))
	must(t, err)
	second, err := other.send(request)
	must(t, err)
	equal(t, []any{second.status, second.location}, []any{http.StatusCreated, "webhdfs://" + other.address + c.dir + "/new/f"})
	got := c.status("/new/f")
	equal(t, got, fileStatus{"", "FILE", "7001", "7001", "640", 4, got.AccessTime, got.ModificationTime})

	var quiet struct{ Location string }
	c.decode("POST /new/f?op=APPEND&noredirect=true", &quiet)
	if !strings.HasPrefix(quiet.Location, c.url) {
		t.Errorf("noredirect gives %q", quiet.Location)
	}
	c.refuses("PUT /new/f?op=CREATE", exists)
	c.upload("PUT /new/f?op=create&OVERWRITE=TRUE", "other")
	c.holds("/new/f", "other")
	c.lists("/new", "f")
}

func TestOpenServesRanges(t *testing.T) {
	c, data := start(t), noise(1<<20+5)
	c.put("/f", data)
	for query, want := range map[string]string{
		"": data, "&offset=300000": data[300000:], "&offset=7&length=600000": data[7:600007], "&length=0": "",
		"&offset=1048580&length=9223372036854775807": data[1<<20+4:], "&offset=1048581": "", "&offset=9999999&data=true": "",
	} {
		if got := c.ok("GET /f?op=OPEN" + query); got != want {
			t.Errorf("%s gives %d bytes, and not the %d wanted", query, len(got), len(want))
		}
	}
	c.refuses("GET /f?op=OPEN&offset=9999999", "403 EOFException")
}

func TestBrokenUploadChangesNothing(t *testing.T) {
	for _, line := range []string{"PUT /good?op=CREATE&overwrite=true", "PUT /new?op=CREATE", "POST /good?op=APPEND"} {
		for _, framing := range []string{"Content-Length: 4194304\r\n", "Transfer-Encoding: chunked\r\n\r\n400000"} {
			for _, sent := range []int{100, 1 << 20} {
				c := start(t)
				c.put("/good", "good")
				request := c.request(line + "&data=true")
				conn, err := net.Dial("tcp", c.address)
				must(t, err)
				_, err = fmt.Fprintf(conn, "%s %s HTTP/1.1\r\nHost: localhost\r\n%s\r\n%s", request.Method, request.URL.RequestURI(), framing, noise(sent))
				must(t, errors.Join(err, conn.Close()))
				<-c.handled
				c.lists("/", "good")
				c.holds("/good", "good")
			}
		}
	}
}

func TestAppendsStayInOnePiece(t *testing.T) {
	c := start(t)
	other := start(t)
	other.dir = c.dir
	c.put("/log", "")
	var want []string
	var sending sync.WaitGroup
	for i := range 12 {
		line := strings.Repeat(string(rune('a'+i)), []int{10, 300 << 10, 1500 << 10}[i%3]) + "\n"
		want = append(want, line)
		sending.Go(func() {
			if a, err := []caller{c, other}[i%2].try("POST /log?op=APPEND", line); err != nil || a.status != http.StatusOK {
				t.Error(a, err)
			}
		})
	}
	sending.Wait()
	if got := slices.Sorted(strings.Lines(c.ok("GET /log?op=OPEN"))); !slices.Equal(got, want) {
		t.Errorf("the %d lines are not the %d that were sent", len(got), len(want))
	}
}

func TestDownloadThatIsCutShortFails(t *testing.T) {
	c := start(t)
	library, name := c.as(root).library(), c.dir+"/f"
	f, err := library.Create(t.Context(), name)
	must(t, err)
	must(t, errors.Join(f.Truncate(1<<40), f.Close(), library.Chmod(t.Context(), name, 0o666)))
	response, err := c.http.Do(c.request("GET /f?op=OPEN&data=true"))
	must(t, err)
	c.says("POST /f?op=TRUNCATE&newlength=0", yes)
	_, err = io.Copy(io.Discard, response.Body)
	if !errors.Is(errors.Join(err, response.Body.Close()), io.ErrUnexpectedEOF) {
		t.Errorf("the download ends with %v", err)
	}
}

func TestNamesRoundTrip(t *testing.T) {
	c := start(t)
	names := []string{"%41", "100%", "a b", "a\"<b>\n", "a+b", "a?b#c&d=e;f", "данные", "数据"}
	for _, name := range names {
		c.put("/"+url.PathEscape(name+"~"), name)
		c.says("PUT /"+url.PathEscape(name+"~")+"?op=RENAME&destination=$/"+url.QueryEscape(name), yes)
		c.holds("/"+url.PathEscape(name), name)
	}
	c.lists("/", names...)
	c.holds("/a+b", "a+b")
}

func TestRenameAndDeleteAnswerAsHDFSDoes(t *testing.T) {
	c := start(t)
	c.says("PUT /d/e?op=MKDIRS", yes)
	c.put("/a", "a")
	c.put("/b", "b")
	for _, rest := range []string{"/missing?destination=$/c", "/a?destination=$/b", "/a?destination=$/missing/c", "/d?destination=$/d/e/f"} {
		c.says("PUT "+rest+"&op=RENAME", no)
	}
	c.refuses("PUT /a?op=RENAME&destination=$/b&renameoptions=NONE", exists)
	c.refuses("PUT /a?op=RENAME&destination=$/a&renameoptions=OVERWRITE", exists)
	c.ok("PUT /a?op=RENAME&destination=$/b&renameoptions=OVERWRITE")
	c.says("PUT /b?op=RENAME&destination=$/d", yes)
	c.holds("/d/b", "a")

	c.says("DELETE /missing?op=DELETE", no)
	c.refuses("DELETE /d?op=DELETE", "403 PathIsNotEmptyDirectoryException")
	top := c.as(root)
	top.dir = ""
	top.says("DELETE /?op=DELETE&recursive=true", no)
	c.lists("/d", "b", "e")
	c.says("DELETE /d?op=DELETE&recursive=true", yes)
	c.lists("/")
}

func TestNothingIsDestroyedByAccident(t *testing.T) {
	c := start(t)
	c.put("/a", "only copy")
	must(t, c.library().Symlink(t.Context(), "a", c.dir+"/link"))
	top := c.as(root)
	top.refuses("PUT /link?op=RENAME&destination=$/a&renameoptions=OVERWRITE", exists)
	top.refuses("PUT /a?op=RENAME&destination=$/./a&renameoptions=OVERWRITE", exists)
	for _, dots := range []string{"/.", "/../.."} {
		top.refuses("DELETE "+dots+"?op=DELETE&recursive=true", "400 IllegalArgumentException")
	}

	resumed := c.request("PUT /a?op=CREATE&overwrite=true&data=true")
	resumed.Header.Set("Content-Range", "bytes 5-8/9")
	a, err := c.send(resumed)
	must(t, err)
	equal(t, a.status, http.StatusBadRequest)
	c.holds("/a", "only copy")
}

func TestConcatIsAllOrNothing(t *testing.T) {
	c, large := start(t), noise(1<<20+3)
	c.put("/t", "head")
	c.put("/a", large)
	c.put("/b", "")
	c.put("/c", "tail")
	c.refuses("POST /t?op=CONCAT&sources=$/a,$/missing", notFound)
	for _, sources := range []string{"$/a,$/a", "$/a,$/t", "a", "", strings.Repeat("$/a,", 1024) + "$/a"} {
		c.refuses("POST /t?op=CONCAT&sources="+sources, badArgument)
	}
	c.lists("/", "a", "b", "c", "t")
	c.holds("/t", "head")
	c.ok("POST /t?op=CONCAT&sources=$/a,$/b,$/c")
	c.lists("/", "t")
	c.holds("/t", "head"+large+"tail")
}

func TestLongDirectoryComesInBatches(t *testing.T) {
	c := start(t)
	library := c.library()
	var want, got []string
	var making sync.WaitGroup
	for i := range wire.MaxBatch + 10 {
		name := fmt.Sprintf("%04d +%%", i)
		want = append(want, name)
		making.Go(func() {
			if err := library.Mkdir(t.Context(), c.dir+"/"+name, 0o777); err != nil {
				t.Error(err)
			}
		})
	}
	making.Wait()
	c.lists("/", want...)
	batches := 0
	for after, more := "", true; more; batches++ {
		var reply struct {
			DirectoryListing struct {
				PartialListing   fileStatuses
				RemainingEntries int
			}
		}
		c.decode("GET /?op=LISTSTATUS_BATCH&startAfter="+url.QueryEscape(after), &reply)
		got = append(got, reply.DirectoryListing.PartialListing.names()...)
		after, more = got[len(got)-1], reply.DirectoryListing.RemainingEntries > 0
	}
	equal(t, got, want)
	equal(t, batches, 2)
}

func TestAttributes(t *testing.T) {
	c := start(t)
	c.put("/d/f", "12345")
	c.ok("PUT /d/f?op=SETPERMISSION&permission=1604")
	c.ok("PUT /d/f?op=SETTIMES&modificationtime=1001&accesstime=2002")
	c.ok("PUT /d/f?op=SETTIMES&modificationtime=-1&accesstime=3003")
	c.as(root).ok("PUT /d/f?op=SETOWNER&group=7009")
	equal(t, c.status("/d/f"), fileStatus{"", "FILE", "7001", "7009", "1604", 5, 3003, 1001})

	c.ok("PUT /d/f?op=SETXATTR&xattr.name=user.a&xattr.value=0x00ff&flag=CREATE")
	c.ok("PUT /d/f?op=SETXATTR&xattr.name=user.b&xattr.value=%22hi%22")
	c.refuses("PUT /d/f?op=SETXATTR&xattr.name=user.a&flag=CREATE", "403 IOException")
	c.says("GET /d/f?op=GETXATTRS&xattr.name=user.a&encoding=base64", `{"XAttrs":[{"name":"user.a","value":"0sAP8="}]}`)
	c.ok("PUT /d/f?op=REMOVEXATTR&xattr.name=user.a")
	c.says("GET /d/f?op=GETXATTRS", `{"XAttrs":[{"name":"user.b","value":"\"hi\""}]}`)
	c.says("GET /d/f?op=LISTXATTRS", `{"XAttrNames":"[\"user.b\"]"}`)

	var summary struct {
		ContentSummary struct{ DirectoryCount, FileCount, Length int }
	}
	c.decode("GET /?op=GETCONTENTSUMMARY", &summary)
	equal(t, fmt.Sprint(summary), "{{2 1 5}}")
	c.says("GET /?op=GETHOMEDIRECTORY", `{"Path":"/user/7001:7001"}`)
}

func TestBlockLocationsCoverTheFile(t *testing.T) {
	c := start(t).as(root)
	c.put("/f", noise(1<<20))
	c.ok("PUT /f?op=SETPERMISSION&permission=666")
	f, err := c.library().OpenFile(t.Context(), c.dir+"/f", os.O_WRONLY, 0)
	must(t, err)
	must(t, errors.Join(f.Truncate(128<<20+1), f.Close()))
	var reply struct {
		BlockLocations struct {
			BlockLocation []struct {
				Offset, Length int
				Hosts          []string
			}
		}
	}
	c.decode("GET /f?op=GETFILEBLOCKLOCATIONS", &reply)
	ranges := reply.BlockLocations.BlockLocation
	equal(t, fmt.Sprint(ranges[0].Offset, ranges[0].Length, ranges[0].Hosts[:3], ranges[1:]), "0 134217728 [127.0.0.1 127.0.0.1 127.0.0.1] [{134217728 1 []}]")
}

func TestBadRequestsAreNamedAndChangeNothing(t *testing.T) {
	c := start(t)
	c.put("/f", "kept")
	before := c.status("/f")
	for line, want := range map[string]string{
		"GET /missing?op=OPEN":                            notFound,
		"GET /f/below?op=GETFILESTATUS":                   notFound,
		"GET /?op=OPEN":                                   notFound,
		"POST /missing?op=APPEND":                         notFound,
		"PUT /no/f?op=CREATE&createparent=false":          notFound,
		"PUT /f/below?op=CREATE":                          "403 ParentNotDirectoryException",
		"PUT /f?op=MKDIRS":                                exists,
		"PUT /?op=CREATE&overwrite=true":                  exists,
		"POST /f?op=TRUNCATE&newlength=5":                 "400 HadoopIllegalArgumentException",
		"PUT /f?op=SETREPLICATION":                        "400 UnsupportedOperationException",
		"GET /f?op=DELETE":                                badArgument,
		"GET /f?":                                         badArgument,
		"GET /f?op=OPEN&offset=-1":                        badArgument,
		"GET /f?op=OPEN&length=%zz":                       badArgument,
		"POST /f?op=TRUNCATE":                             badArgument,
		"PUT /f?op=CREATE&overwrite=yes":                  badArgument,
		"PUT /f?op=SETPERMISSION":                         badArgument,
		"PUT /f?op=SETPERMISSION&permission=4755":         badArgument,
		"PUT /f?op=SETOWNER&owner=no-such-user":           badArgument,
		"PUT /f?op=RENAME&destination=relative":           badArgument,
		"PUT /f?op=SETXATTR&xattr.name=system.posix":      badArgument,
		"DELETE /f?op=DELETE&recursive=maybe":             badArgument,
		"PUT /a%00b?op=MKDIRS":                            badArgument,
		"PUT /" + strings.Repeat("n", 256) + "?op=MKDIRS": badArgument,
	} {
		c.refuses(line, want)
	}
	c.lists("/", "f")
	equal(t, c.status("/f"), before)
}

// midUpload sends an append, and calls meanwhile once the gateway waits for its body.
func (c caller) midUpload(name string, meanwhile func()) int {
	request := c.request("POST " + name + "?op=APPEND&data=true")
	conn, err := net.Dial("tcp", c.address)
	must(c.T, err)
	defer func() { _ = conn.Close() }()
	_, err = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4\r\nExpect: 100-continue\r\n\r\n", request.URL.RequestURI())
	must(c.T, err)
	replies := bufio.NewReader(conn)
	status := func() int {
		response, err := http.ReadResponse(replies, request)
		must(c.T, err)
		must(c.T, response.Body.Close())
		return response.StatusCode
	}
	equal(c.T, status(), http.StatusContinue)
	meanwhile()
	_, err = io.WriteString(conn, "more")
	must(c.T, err)
	return status()
}

func TestAnAppendSeesWhatHappenedDuringItsUpload(t *testing.T) {
	c := start(t)
	library := c.library()
	for _, name := range []string{"/whole", "/part", "/program"} {
		c.put(name, "some")
	}
	equal(t, c.midUpload("/part", func() { c.ok("POST /whole?op=CONCAT&sources=$/part") }), http.StatusNotFound)

	must(t, library.Chmod(t.Context(), c.dir+"/program", 0o777))
	equal(t, c.midUpload("/program", func() { must(t, library.Chmod(t.Context(), c.dir+"/program", fs.ModeSetuid|0o770)) }), http.StatusOK)
	info, err := library.Stat(t.Context(), c.dir+"/program")
	must(t, err)
	equal(t, info.Mode(), 0o770)
}

func TestIdleCallersDisplaceNeitherAnUploadNorANewcomer(t *testing.T) {
	c := start(t)
	c.put("/log", "some")
	equal(t, c.midUpload("/log", func() {
		for range 2100 {
			conn, err := net.Dial("tcp", c.address)
			must(t, err)
			t.Cleanup(func() { _ = conn.Close() })
			_, err = io.WriteString(conn, "PUT /webhdfs/v1/x HTTP/1.1\r\nHost: elsewhere\r\nContent-Length: 1\r\n\r\n")
			must(t, err)
		}
		c.holding(nil).holds("/log", "some")
	}), http.StatusOK)
}
