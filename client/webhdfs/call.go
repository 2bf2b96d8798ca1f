package webhdfs

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/steadfs/steadfs/client/internal/tree"
)

// call is one request.
type call struct {
	*gateway
	ctx   context.Context
	w     http.ResponseWriter
	r     *http.Request
	path  string
	op    string
	query url.Values // by names in lower case

	user     string
	readOnly bool
	// lesserHost means that a host which is no admin vouches for the user.
	lesserHost bool
	// token is nil unless that is the proof.
	token *verified
	tree  tree.Tree
	names names

	// bad is the first parameter found wanting. An operation reads all of its
	// parameters, and then looks here before it does anything.
	bad error
	// begun means that the answer can no longer become an error.
	begun   bool
	drained bool
}

func (c *call) parseQuery() error {
	given, err := url.ParseQuery(c.r.URL.RawQuery)
	if err != nil {
		return illegalArgument.errorf("the query cannot be read: percent-encode its values")
	}
	c.query = url.Values{}
	for name, values := range given {
		name = strings.ToLower(name)
		c.query[name] = append(c.query[name], values...)
	}
	return nil
}

func badParameter(name, why string) error {
	return illegalArgument.errorf("Invalid value for webhdfs parameter %q: %s", name, why)
}

func (c *call) reject(name, why string) {
	if c.bad == nil {
		c.bad = badParameter(name, why)
	}
}

// given reports whether a parameter that is not text has a value. Hadoop's
// client writes "null" for none.
func (c *call) given(name string) bool {
	value := c.query.Get(name)
	return value != "" && value != "null"
}

func (c *call) require(name string) {
	if c.query.Get(name) == "" {
		c.reject(name, "it is required")
	}
}

func (c *call) boolean(name string, usual bool) bool {
	value := strings.ToLower(c.query.Get(name))
	if !c.given(name) {
		return usual
	}
	if value != "true" && value != "false" {
		c.reject(name, "give true or false")
	}
	return value == "true"
}

func (c *call) number(name string, least, usual int64) int64 {
	if !c.given(name) {
		return usual
	}
	n, err := strconv.ParseInt(c.query.Get(name), 10, 64)
	if err != nil || n < least {
		c.reject(name, "give a whole number, at least "+strconv.FormatInt(least, 10))
	}
	return n
}

func (c *call) permission(name string, usual uint32) uint32 {
	if !c.given(name) {
		return usual
	}
	n, err := strconv.ParseUint(c.query.Get(name), 8, 32)
	if err != nil || n > 0o1777 {
		c.reject(name, "give an octal number from 0 to 1777")
	}
	return uint32(n)
}

// flags reads a list with commas, and returns it in upper case.
func (c *call) flags(name string, known ...string) []string {
	flags := strings.FieldsFunc(strings.ToUpper(c.query.Get(name)), func(r rune) bool { return r == ',' || r == ' ' })
	if slices.ContainsFunc(flags, func(flag string) bool { return !slices.Contains(known, flag) }) {
		c.reject(name, "use "+strings.Join(known, ", "))
	}
	return flags
}

// absolute checks a path that a parameter holds.
func (c *call) absolute(name, path string) string {
	if !strings.HasPrefix(path, "/") {
		c.reject(name, "give a path that starts with /")
	}
	return "/" + strings.Trim(path, "/")
}

// newMode reads the permissions of something to be made. The caller has applied
// its umask, and sends the mode before that too, for a default ACL to start from.
func (c *call) newMode(usual uint32) uint32 {
	masked := c.permission("permission", usual)
	unmasked := c.permission("unmaskedpermission", masked) | masked
	c.tree.User.Umask = unmasked &^ masked
	return unmasked
}

type object = map[string]any

func (c *call) answer(value any) error {
	c.w.Header().Set("Content-Type", "application/json")
	return json.NewEncoder(c).Encode(value)
}

func (c *call) answerBoolean(b bool) error { return c.answer(object{"boolean": b}) }

// Write sends part of the answer.
func (c *call) Write(p []byte) (int, error) {
	c.begun = true
	if err := http.NewResponseController(c.w).SetWriteDeadline(time.Now().Add(stallPatience)); err != nil {
		return 0, err
	}
	return c.w.Write(p)
}

// Read reads the request's body.
func (c *call) Read(p []byte) (int, error) {
	if c.drained {
		return 0, io.EOF // a deadline set now would end the request's context
	}
	if err := http.NewResponseController(c.w).SetReadDeadline(time.Now().Add(stallPatience)); err != nil {
		return 0, err
	}
	n, err := c.r.Body.Read(p)
	if c.drained = errors.Is(err, io.EOF); err != nil && !c.drained {
		err = ioException.errorf("the upload broke off, and nothing of it was kept: %v", err)
	}
	return n, err
}

// secondStep marks a request that has been redirected, as it does for HttpFS.
const secondStep = "data"

// redirect sends the caller back to this gateway, under the name that it used.
func (c *call) redirect() error {
	wanted := !c.boolean("noredirect", false)
	if c.bad != nil {
		return c.bad
	}
	c.query.Del("noredirect")
	c.query.Set(secondStep, "true")
	location := url.URL{Scheme: "http", Host: c.r.Host, Path: c.r.URL.Path, RawQuery: c.query.Encode()}
	if c.TLS {
		location.Scheme = "https"
	}
	if !wanted {
		return c.answer(object{"Location": location.String()})
	}
	c.w.Header().Set("Location", location.String())
	c.w.WriteHeader(http.StatusTemporaryRedirect)
	return nil
}
