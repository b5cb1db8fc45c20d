package e2e

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

var screenshots = flag.String("screenshots", "", "a directory in which the tests of the status page save what it looks like")

// browser is a tab of headless Chromium. It is driven by the DevTools protocol
// over two pipes, so it opens no port.
type browser struct {
	t        *testing.T
	commands *os.File
	answers  *os.File
	reader   *bufio.Reader
	sent     int
	target   string
	session  string
	problems []string // uncaught exceptions, and what the content policy refused
}

// devToolsArgs are the parameters of a command, whose types the protocol defines.
type devToolsArgs map[string]any

func openBrowser(t *testing.T) *browser {
	t.Helper()
	program := testenv.Program(t, "chromium")
	profile, err := os.MkdirTemp("", "ebb-browser") //nolint:usetesting // A helper process may outlive the test by a moment, and write here.
	harness.Must(t, err)
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--disable-dev-shm-usage", "--no-proxy-server", "--hide-scrollbars",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
		"--remote-debugging-pipe", "--user-data-dir=" + profile,
	}
	if os.Geteuid() == 0 { // it has no sandbox for root
		args = append(args, "--no-sandbox")
	}
	theirCommands, commands, err := os.Pipe()
	harness.Must(t, err)
	answers, theirAnswers, err := os.Pipe()
	harness.Must(t, err)
	var stderr harness.Output
	cmd := exec.Command(program, args...)
	cmd.ExtraFiles, cmd.Stderr, cmd.SysProcAttr, cmd.WaitDelay = []*os.File{theirCommands, theirAnswers}, &stderr, harness.DieWithTests(), harness.WaitTimeout
	harness.Must(t, cmd.Start())
	theirCommands.Close()
	theirAnswers.Close()
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGKILL) // it may have exited
		_ = cmd.Wait()                          // which waits for its helpers too, as they share its standard error
		commands.Close()
		answers.Close()
		os.RemoveAll(profile)
		if t.Failed() {
			t.Logf("standard error of the browser:\n%.2000s", stderr.String())
		}
	})

	b := &browser{t: t, commands: commands, answers: answers, reader: bufio.NewReader(answers)}
	var tab struct{ TargetID, SessionID string }
	harness.Must(t, json.Unmarshal(b.call("Target.createTarget", devToolsArgs{"url": "about:blank"}), &tab))
	harness.Must(t, json.Unmarshal(b.call("Target.attachToTarget", devToolsArgs{"targetId": tab.TargetID, "flatten": true}), &tab))
	b.target, b.session = tab.TargetID, tab.SessionID
	b.call("Runtime.enable", nil)
	b.call("Log.enable", nil)
	return b
}

// call sends a command and waits for its result.
func (b *browser) call(method string, args devToolsArgs) json.RawMessage {
	b.t.Helper()
	b.sent++
	command, err := json.Marshal(struct {
		ID      int          `json:"id"`
		Session string       `json:"sessionId,omitempty"`
		Method  string       `json:"method"`
		Args    devToolsArgs `json:"params,omitempty"`
	}{b.sent, b.session, method, args})
	harness.Must(b.t, err)
	_, err = b.commands.Write(append(command, 0))
	harness.Must(b.t, err)
	harness.Must(b.t, b.answers.SetReadDeadline(time.Now().Add(harness.WaitTimeout)))
	for {
		text, err := b.reader.ReadString(0)
		harness.Must(b.t, err)
		var message struct {
			ID            int
			Method        string
			Result, Error json.RawMessage
		}
		harness.Must(b.t, json.Unmarshal([]byte(text[:len(text)-1]), &message))
		switch {
		case message.Method == "Runtime.exceptionThrown", message.Method == "Log.entryAdded" && strings.Contains(text, `"source":"security"`):
			b.problems = append(b.problems, text)
		case message.ID == b.sent && message.Error != nil:
			b.t.Fatalf("%s: %s", method, message.Error)
		case message.ID == b.sent:
			return message.Result
		}
	}
}

// visit returns once the tab has left the page before.
func (b *browser) visit(url string) {
	b.t.Helper()
	b.call("Page.navigate", devToolsArgs{"url": url})
}

// eval returns the value of a JavaScript expression as a string.
func (b *browser) eval(format string, args ...any) string {
	b.t.Helper()
	expression := fmt.Sprintf(format, args...)
	var answer struct {
		Result           struct{ Value string }
		ExceptionDetails json.RawMessage
	}
	harness.Must(b.t, json.Unmarshal(b.call("Runtime.evaluate", devToolsArgs{
		"expression": "(async () => String(await (" + expression + ")))()", "awaitPromise": true,
	}), &answer))
	if answer.ExceptionDetails != nil {
		b.t.Fatalf("%s: %s", expression, answer.ExceptionDetails)
	}
	return answer.Result.Value
}

// awaitText waits until an element shows each of the parts.
func (b *browser) awaitText(selector string, parts ...string) {
	b.t.Helper()
	var text string
	seen := false
	defer func() {
		if !seen {
			b.t.Logf("%s shows %q; the page's problems: %q", selector, text, b.problems)
		}
	}()
	testenv.Eventually(b.t, fmt.Sprintf("%s to show %q", selector, parts), func() bool {
		text = b.eval(`document.querySelector(%q)?.innerText ?? ""`, selector)
		for _, part := range parts {
			if !strings.Contains(text, part) {
				return false
			}
		}
		return true
	})
	seen = true
}

// display sets the width of the screen, and "light" or "dark".
func (b *browser) display(width int, scheme string) {
	b.t.Helper()
	b.call("Emulation.setDeviceMetricsOverride", devToolsArgs{"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false})
	b.call("Emulation.setEmulatedMedia", devToolsArgs{"features": []devToolsArgs{{"name": "prefers-color-scheme", "value": scheme}}})
}

// click presses the first element that the selector finds.
func (b *browser) click(selector string) {
	b.t.Helper()
	b.eval(`document.querySelector(%q).click()`, selector)
}

// typeInto replaces the text of a field.
func (b *browser) typeInto(selector, text string) {
	b.t.Helper()
	b.eval(`(field => { field.focus(); field.select() })(document.querySelector(%q))`, selector)
	b.call("Input.insertText", devToolsArgs{"text": text})
}

// await waits until a JavaScript expression is true.
func (b *browser) await(expression string) {
	b.t.Helper()
	testenv.Eventually(b.t, expression, func() bool { return b.eval("%s", expression) == "true" })
}

// hide puts another tab in front, until show is called.
func (b *browser) hide() (show func()) {
	b.t.Helper()
	var other struct{ TargetID string }
	harness.Must(b.t, json.Unmarshal(b.call("Target.createTarget", devToolsArgs{"url": "about:blank"}), &other))
	b.call("Target.activateTarget", devToolsArgs{"targetId": other.TargetID})
	b.await("document.hidden")
	return func() {
		b.call("Target.closeTarget", devToolsArgs{"targetId": other.TargetID})
		b.call("Target.activateTarget", devToolsArgs{"targetId": b.target})
	}
}

// layoutFaults lists the text that is cut off, sticks out of the screen or is hidden for lack of room.
const layoutFaults = `[...document.querySelectorAll("html, section, form, h1, h2, td, dt, dd, li, pre")]
	.filter(e => e.textContent && !e.closest("[hidden]") && (e.scrollWidth > e.clientWidth + 1 || !e.checkVisibility()))
	.map(e => e.tagName + " " + e.textContent.slice(0, 40)).join("; ")`

// wantReadable checks the page at the widths of a phone, a tablet and a desktop. The name is for its screenshots.
func (b *browser) wantReadable(name string) {
	b.t.Helper()
	for _, width := range []int{360, 770, 1200} {
		b.display(width, "light")
		harness.WantEqual(b.t, fmt.Sprintf("what can't be read on %s at %d px", name, width), b.eval(layoutFaults), "")
		if *screenshots != "" {
			b.saveScreenshot(filepath.Join(*screenshots, fmt.Sprintf("%s-%d.png", name, width)))
		}
	}
	harness.WantEqual(b.t, "elements from names", b.eval(`document.querySelectorAll("main img, main script").length`), "0")
	harness.WantEqual(b.t, "problems", strings.Join(b.problems, "\n"), "")
}

func (b *browser) saveScreenshot(path string) {
	b.t.Helper()
	var shot struct{ Data []byte }
	harness.Must(b.t, json.Unmarshal(b.call("Page.captureScreenshot", devToolsArgs{"captureBeyondViewport": true}), &shot))
	harness.Must(b.t, os.WriteFile(path, shot.Data, 0o600))
}
