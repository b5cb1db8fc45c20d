package harness

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/ebbstream/ebb/internal/testenv"
)

const prompt = "[y/N] "

// Terminal is a process on a pseudo-terminal.
type Terminal struct {
	*Process
	keyboard *os.File
	screen   Output
	closed   chan struct{} // once the screen has all
}

// OnTerminal starts the command with a terminal for each stream that it does not name.
func (c Command) OnTerminal(t testing.TB) *Terminal {
	t.Helper()
	keyboard, tty, err := pty.Open()
	Must(t, err)
	defer tty.Close()
	if c.Stdin == nil {
		c.Stdin = tty
	}
	if c.Stdout == nil {
		c.Stdout = tty
	}
	if c.Stderr == nil {
		c.Stderr = tty
	}
	term := &Terminal{keyboard: keyboard, closed: make(chan struct{})}
	t.Cleanup(func() { // after the process is killed
		keyboard.Close()
		<-term.closed
		if t.Failed() {
			t.Logf("the terminal of %q:\n%s", c.Args, term.screen.String())
		}
	})
	go func() {
		defer close(term.closed)
		_, _ = io.Copy(&term.screen, keyboard) // Linux ends it with EIO
	}()
	term.Process = c.Start(t)
	return term
}

// Asks waits for a question, and checks that it holds each of the parts.
func (term *Terminal) Asks(parts ...string) *Terminal {
	term.T.Helper()
	testenv.Eventually(term.T, "a question", func() bool { return strings.Contains(term.screen.String(), prompt) || !term.Running() })
	WantText(term.T, term.screen.String(), append(parts, prompt)...)
	return term
}

// Type types keys.
func (term *Terminal) Type(keys string) *Terminal {
	term.T.Helper()
	_, err := term.keyboard.WriteString(keys)
	Must(term.T, err)
	return term
}

// Ends checks the exit code, and that the screen holds each of the parts. A command that waits for an answer fails it.
func (term *Terminal) Ends(code int, parts ...string) {
	term.T.Helper()
	term.WantExit(code)
	Await(term.T, "the terminal to close", term.closed)
	WantText(term.T, term.screen.String(), parts...)
	if strings.Contains(term.screen.String(), "WARNING: DATA RACE") {
		term.T.Error("the command has a data race")
	}
}
