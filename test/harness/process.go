package harness

import (
	"cmp"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// Command describes a process to start.
type Command struct {
	Program string // ebb if empty
	Args    []string
	env     []string  // beside the tests' own, which has no EBB_ variable
	Dir     string    // a new, empty one if empty
	Stdin   io.Reader // none if nil
	Stdout  io.Writer // the process's buffer if nil
	Stderr  io.Writer // likewise
}

// Ebb is the binary under test, with arguments.
func Ebb(args ...string) Command { return Command{Args: args} }

// WithInput returns the command with text as its standard input.
func (c Command) WithInput(text string) Command {
	c.Stdin = strings.NewReader(text)
	return c
}

// WithEnv returns the command with more variables, each as NAME=VALUE.
func (c Command) WithEnv(variables ...string) Command {
	c.env = slices.Concat(c.env, variables)
	return c
}

// Process is a started command. It is killed when its test ends.
type Process struct {
	T              testing.TB
	Cmd            *exec.Cmd
	Stdout, Stderr Output
	Exited         chan struct{}
}

// Start starts the command. The test fails if the process reports a data race.
func (c Command) Start(t testing.TB) *Process {
	t.Helper()
	if c.Program == "" {
		c.Program = binaryFor(t, c.Args)
	}
	p := &Process{T: t, Cmd: exec.Command(c.Program, c.Args...), Exited: make(chan struct{})}
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "EBB_") })
	// By default the race detector sleeps for a second at each exit.
	p.Cmd.Env = slices.Concat(inherited, []string{"GORACE=atexit_sleep_ms=0"}, c.env)
	p.Cmd.Dir = cmp.Or(c.Dir, t.TempDir())
	p.Cmd.Stdin, p.Cmd.Stdout, p.Cmd.Stderr = c.Stdin, cmp.Or[io.Writer](c.Stdout, &p.Stdout), cmp.Or[io.Writer](c.Stderr, &p.Stderr)
	p.Cmd.SysProcAttr = DieWithTests()
	p.Cmd.WaitDelay = WaitTimeout
	Must(t, p.Cmd.Start())
	go func() {
		defer close(p.Exited)
		_ = p.Cmd.Wait() // ProcessState has the outcome
	}()
	t.Cleanup(func() {
		p.Kill()
		if strings.Contains(p.Stderr.String(), "WARNING: DATA RACE") {
			t.Errorf("%q has a data race", c.Args)
		}
		if stderr := p.Stderr.String(); t.Failed() && stderr != "" {
			t.Logf("standard error of %q:\n%s", c.Args, withoutMiddle(stderr, 6000))
		}
	})
	return p
}

// withoutMiddle keeps n bytes at each end of a long text.
func withoutMiddle(text string, n int) string {
	if len(text) <= 2*n {
		return text
	}
	return text[:n] + "\n[...]\n" + text[len(text)-n:]
}

// Run runs the command to its end, and fails the test on another exit code.
func (c Command) Run(t testing.TB, code int) (stdout, stderr string) {
	t.Helper()
	p := c.Start(t)
	p.WantExit(code)
	return p.Stdout.String(), p.Stderr.String()
}

// Succeeds returns the standard output.
func (c Command) Succeeds(t testing.TB) string {
	t.Helper()
	stdout, _ := c.Run(t, 0)
	return stdout
}

// Fails checks the exit code, and that standard error holds each of the parts.
func (c Command) Fails(t testing.TB, code int, parts ...string) (stderr string) {
	t.Helper()
	_, stderr = c.Run(t, code)
	WantText(t, stderr, parts...)
	return stderr
}

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.Exited:
		return false
	default:
		return true
	}
}

// Signal sends a signal to the process.
func (p *Process) Signal(s os.Signal) {
	p.T.Helper()
	Must(p.T, p.Cmd.Process.Signal(s))
}

// Kill is a crash: SIGKILL, which the process can't react to.
func (p *Process) Kill() {
	_ = p.Cmd.Process.Kill() // it may have exited
	<-p.Exited
}

// WantExit waits for the process to exit, and ends the test on another exit code.
func (p *Process) WantExit(code int) {
	p.T.Helper()
	select {
	case <-p.Exited:
	case <-time.After(WaitTimeout):
		p.T.Fatalf("%q does not exit", p.Cmd.Args[1:])
	}
	if p.Cmd.ProcessState.ExitCode() != code {
		p.T.Fatalf("%q: %v, want exit status %d", p.Cmd.Args[1:], p.Cmd.ProcessState, code)
	}
}

// Output is what a process has written so far.
type Output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *Output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(data)
}

func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}
