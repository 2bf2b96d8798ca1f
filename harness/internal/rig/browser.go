package rig

import (
	"bufio"
	"encoding/json"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// Chromium is for Browser.
const Chromium Need = "chromium"

// Browser is a tab of headless Chromium, driven by its DevTools protocol.
type Browser struct {
	t       *T
	orders  *os.File
	answers *os.File
	reader  *bufio.Reader
	lastID  int
	session string
}

// Browser starts Chromium, which can reach nothing but loopback.
func (t *T) Browser() *Browser {
	dir := t.NewDir("browser")
	pipe := func(name string) *os.File {
		t.Must(syscall.Mkfifo(filepath.Join(dir, name), 0o600))
		f, err := os.OpenFile(filepath.Join(dir, name), os.O_RDWR, 0) // both ways, so that it opens at once
		t.Must(err)
		t.atEnd(func() { _ = f.Close() })
		return f
	}
	b := &Browser{t: t, orders: pipe("orders"), answers: pipe("answers")}
	b.reader = bufio.NewReader(b.answers)
	args := []string{
		dir, "--headless", "--remote-debugging-pipe", "--user-data-dir=" + filepath.Join(dir, "profile"),
		"--disable-gpu", "--hide-scrollbars", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // it will not start as root otherwise
	}
	t.StartShell(`export HOME="$1"; shift; exec chromium "$@" 3<"$HOME/orders" 4>"$HOME/answers"`, args...)
	var opened struct{ TargetID, SessionID string }
	b.call("Target.createTarget", map[string]any{"url": "about:blank"}, &opened)
	b.call("Target.attachToTarget", map[string]any{"targetId": opened.TargetID, "flatten": true}, &opened)
	b.session = opened.SessionID
	return b
}

// Open begins to load a page.
func (b *Browser) Open(url string) { b.call("Page.navigate", map[string]any{"url": url}, new(any)) }

// Eval returns a JavaScript expression's value as text; "" if it throws.
func (b *Browser) Eval(expression string) string {
	var evaluated struct{ Result struct{ Value string } }
	b.call("Runtime.evaluate", map[string]any{"expression": "String(" + expression + ")"}, &evaluated)
	return evaluated.Result.Value
}

// Resize gives the page a window of this width, in CSS pixels.
func (b *Browser) Resize(width int) {
	b.call("Emulation.setDeviceMetricsOverride", map[string]any{"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false}, new(any))
}

// Screenshot saves the whole page as a PNG file in the run's directory.
func (b *Browser) Screenshot(name string) {
	var shot struct{ Data []byte }
	b.call("Page.captureScreenshot", map[string]any{"captureBeyondViewport": true}, &shot)
	b.t.Must(os.WriteFile(filepath.Join(b.t.Dir, name), shot.Data, 0o644))
}

// Close lets Chromium remove what it keeps outside its profile.
func (b *Browser) Close() {
	b.session = ""
	b.call("Browser.close", map[string]any{}, new(any))
}

func (b *Browser) call(method string, params map[string]any, result any) {
	b.lastID++
	order := map[string]any{"id": b.lastID, "method": method, "params": params}
	if b.session != "" {
		order["sessionId"] = b.session
	}
	text, err := json.Marshal(order)
	b.t.Must(err)
	_, err = b.orders.Write(append(text, 0))
	b.t.Must(err)
	b.t.Must(b.answers.SetReadDeadline(time.Now().Add(2 * Patience)))
	for {
		text, err := b.reader.ReadBytes(0)
		if err != nil {
			b.t.Fatalf("Chromium did not answer %s: %w", method, err)
		}
		var answer struct {
			ID            int
			Result, Error json.RawMessage
		}
		b.t.Must(json.Unmarshal(text[:len(text)-1], &answer))
		if answer.ID != b.lastID {
			continue // an event
		}
		if answer.Error != nil {
			b.t.Fatalf("Chromium refused %s: %s", method, answer.Error)
		}
		b.t.Must(json.Unmarshal(answer.Result, result))
		return
	}
}
