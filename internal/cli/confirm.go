package cli

import (
	"bufio"
	"context"
	"errors"
	"io"
	"strings"
)

// maxAnswerBytes is the longest line that a terminal holds.
const maxAnswerBytes = 4096

var errDeclined = errors.New("the answer was not yes, so nothing was changed")

// yesFlag is for a command that asks before it loses records or offsets.
type yesFlag struct {
	Yes bool `short:"y" env:"-" help:"Don't ask. Only a command on a terminal asks."`
}

func (f yesFlag) asks(con *console) bool { return con.interactive && !f.Yes }

// deletionFlags are those of a command that loses records or offsets.
type deletionFlags struct {
	DryRun bool `help:"Change nothing, and tell what would be lost."`
	yesFlag
}

// previews reports whether the command has to work out what it would lose. In a script
// it doesn't, and so needs no further request or right.
func (f deletionFlags) previews(con *console) bool { return f.DryRun || f.asks(con) }

// ask shows what would be lost, and returns an error unless the user agrees.
func ask(ctx context.Context, con *console, lines ...string) error {
	con.notef("%s", strings.Join(lines, "\n"))
	if _, err := io.WriteString(con.err, "Go on? [y/N] "); err != nil {
		return err
	}
	typed := make(chan string, 1)
	go func() { // a read of a terminal can't be cancelled, and is left behind at an exit
		line, _ := bufio.NewReader(io.LimitReader(con.in, maxAnswerBytes)).ReadString('\n') // a failure leaves the line without its end
		typed <- line
	}()
	select {
	case line := <-typed:
		if !strings.HasSuffix(line, "\n") {
			break
		}
		if answer := strings.ToLower(strings.TrimSpace(line)); answer == "y" || answer == "yes" {
			return nil
		}
		return errDeclined
	case <-ctx.Done():
	}
	con.notef("") // ends the prompt's line
	return errDeclined
}

// printDryRun prints the result of a dry run: lines of text, or a line of JSON for each value.
func printDryRun[T any](con *console, asJSON bool, lines []string, values ...T) error {
	defer noteDryRun(con)
	if !asJSON && len(lines) > 0 {
		return con.printf("%s", strings.Join(lines, "\n"))
	}
	for _, value := range values {
		if err := writeJSON(con.out, value); err != nil {
			return err
		}
	}
	return nil
}

func noteDryRun(con *console) { con.notef("This was a dry run: nothing has changed.") }

// plan is what a command has found that it would do.
type plan struct {
	question []string // what would be lost; if empty, there is nothing to ask
	dryRun   func() error
	apply    func(context.Context) error
}

// doDeletion is [clientFlags.do] for a command that asks. Planning and applying each get the
// timeout, so the user has any time to answer.
func (f *clientFlags) doDeletion(ctx context.Context, con *console, flags deletionFlags, prepare func(context.Context, *client) (plan, error)) error {
	c, err := f.connect(ctx, con)
	if err != nil {
		return err
	}
	defer c.close()
	planning, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	p, err := prepare(planning, c)
	switch {
	case err != nil:
		return c.withAdvice(err)
	case flags.DryRun:
		return c.withAdvice(p.dryRun())
	case flags.asks(con) && len(p.question) > 0:
		if err := ask(ctx, con, p.question...); err != nil {
			return err
		}
	}
	applying, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	return c.withAdvice(p.apply(applying))
}
