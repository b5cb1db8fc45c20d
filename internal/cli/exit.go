package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"
)

const (
	exitSuccess = 0
	exitFailure = 1
	exitUsage   = 2
	// exitBrokenPipe is what a shell reports for a program that SIGPIPE has ended.
	exitBrokenPipe = 141
)

var errInterrupted = errors.New("interrupted")

// usageError is wrong use of the command line, as opposed to a failure.
type usageError struct{ error }

func usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

// parseError adds a pointer to the command's help to an error of the parser.
func parseError(con *console, err error) error {
	help := con.program
	if failed, ok := errors.AsType[*kong.ParseError](err); ok && failed.Context != nil && failed.Context.Selected() != nil {
		help += strings.TrimPrefix(failed.Context.Selected().FullPath(), "ebb")
	}
	if strings.HasSuffix(help, " user set") && strings.HasPrefix(err.Error(), "unexpected argument") { // most likely a password
		err = errors.New("too many arguments: a password comes from a prompt, standard input, a file or the environment")
	}
	return usagef("%w\nFor help: %s --help", err, help)
}

// report prints err, if any, and returns the exit code for it.
func report(con *console, err error) int {
	if err == nil {
		return exitSuccess
	}
	if isClosedOutput(err) {
		return exitBrokenPipe
	}
	if errors.Is(err, context.Canceled) && !errors.As(err, new(stopError)) {
		err = errInterrupted
	}
	con.notef("ebb: %s", redact(err.Error()))
	if errors.As(err, new(usageError)) {
		return exitUsage
	}
	return exitFailure
}

// isClosedOutput reports whether all that went wrong is that the reader of the output
// has closed the pipe, as head does. A socket's EPIPE is not an [fs.PathError].
func isClosedOutput(err error) bool {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return !slices.ContainsFunc(joined.Unwrap(), func(err error) bool { return !isClosedOutput(err) })
	}
	failed, ok := errors.AsType[*fs.PathError](err)
	return ok && errors.Is(failed, syscall.EPIPE)
}

// redact hides passwords in a message. The parser quotes what it can't place,
// and that may be a database URL that has lost its flag.
func redact(message string) string {
	message = regexp.MustCompile(`(://[^\s:/@]*:)\S*@`).ReplaceAllString(message, "${1}xxxxx@")
	return regexp.MustCompile(`(?i)(password=)('[^']*'|[^\s&"]+)`).ReplaceAllString(message, "${1}xxxxx")
}
