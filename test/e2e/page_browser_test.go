package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// browser is a tab of headless Chromium. It is driven by the DevTools protocol
// over two pipes, so it opens no port.
type browser struct {
	t        *testing.T
	commands *os.File
	answers  *os.File
	reader   *bufio.Reader
	sent     int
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
		"--disable-component-update", "--disable-sync", "--disable-dev-shm-usage", "--no-proxy-server",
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
	b.session = tab.SessionID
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
