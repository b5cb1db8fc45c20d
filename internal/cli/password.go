package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/term"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ebbstream/ebb/internal/auth"
)

// maxPasswordInput is more than any password, so a wrong file is refused, not cut.
const maxPasswordInput = 4 << 10

// readPassword reads all of in, and drops a byte order mark, the line ending and blank
// lines after that. It keeps spaces, which a password may have.
func readPassword(in io.Reader) (string, error) {
	data, err := io.ReadAll(transform.NewReader(io.LimitReader(in, maxPasswordInput), unicode.BOMOverride(transform.Nop)))
	if err == nil && slices.Contains(data, 0) {
		return "", usagef("the password has NUL bytes, like a binary file or UTF-16 without a byte order mark: save it as UTF-8")
	}
	password, rest, _ := strings.Cut(string(data), "\n")
	if strings.TrimSpace(rest) != "" {
		password = string(data) // to be refused, not cut
	}
	return strings.TrimRight(password, "\r\n"), err
}

// passwordAdvice names a likely mistake in a password, without quoting it.
func passwordAdvice(password string) (advice string, ok bool) {
	if err := auth.CheckPassword(password); err != nil {
		return fmt.Sprintf("No user of Ebb can have the password that was given (%v)", err), true
	}
	return "The password begins or ends with white space, which counts as part of it", strings.TrimSpace(password) != password
}

// readPasswordFile does not quote the name, in case it is the password by mistake.
func readPasswordFile(flag, name string) (password string, err error) {
	file, err := os.Open(name)
	if err == nil {
		defer file.Close()
		password, err = readPassword(file)
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return "", usagef("%s: can't read the file: %w", flag, failed.Err)
	}
	return password, err
}

// promptPassword reads a line from the terminal without showing it.
func promptPassword(ctx context.Context, con *console, prompt string) (string, error) {
	terminal := int(os.Stdin.Fd())
	before, err := term.MakeRaw(terminal)
	if err != nil {
		return "", fmt.Errorf("ask for a password: %w", err)
	}
	defer term.Restore(terminal, before) //nolint:errcheck // Nothing else could restore the terminal.

	editor := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{con.in, con.err}, "")
	var password string
	typed := make(chan error, 1)
	go func() { // a read of a terminal can't be cancelled, and is left behind at an exit
		var err error
		password, err = editor.ReadPassword(string(appendEscaped(nil, []byte(prompt))) + ": ")
		typed <- err
	}()
	select {
	case err := <-typed:
		if !errors.Is(err, io.EOF) { // which is Ctrl-C or Ctrl-D
			return password, err
		}
	case <-ctx.Done():
	}
	_, _ = io.WriteString(con.err, "\r\n") // only ends the prompt line
	return "", errInterrupted
}
