package cli

import (
	"context"
	"net/http"
	"time"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/meta"
)

// delayedTarget is the records that a command changes.
type delayedTarget struct {
	Topic string `arg:"" help:"Topic of the records."`
	ID    *int64 `arg:"" optional:"" name:"id" help:"Id of one record, from 'ebb delayed list'."`

	delayedFilter
	All bool `env:"-" group:"Selection" help:"Every delayed record of the topic."`
}

// delayedOutcome adds up the answers to a change.
type delayedOutcome struct {
	Changed int   `json:"changed"`
	Missed  int   `json:"missed"`
	DueAt   int64 `json:"due_at,omitempty"`
}

type delayedCancelCmd struct{ delayedTarget }

// Run cancels the records.
func (cmd *delayedCancelCmd) Run(ctx context.Context, con *console, parent *delayedCmd) error {
	outcome, err := changeDelayed(ctx, con, parent, &cmd.delayedTarget, "cancel", adminapi.Empty{})
	switch {
	case err != nil:
		return err
	case parent.JSON:
		return writeJSON(con.out, outcome)
	}
	return con.printf("Cancelled %s.%s", cmd.subject(outcome), outcome.missedNote())
}

type delayedRescheduleCmd struct {
	delayedTarget
	To dueTime `selects:"" required:"" placeholder:"TIME" help:"The new time: now, a duration from now (2h) or a time (2030-01-31T08:00:00Z), at most 366 days away."`
}

// Run reschedules the records.
func (cmd *delayedRescheduleCmd) Run(ctx context.Context, con *console, parent *delayedCmd) error {
	to := adminapi.DelayedTime{AfterMs: new((cmd.To.after + time.Millisecond - 1).Milliseconds())}
	if !cmd.To.at.IsZero() {
		to = adminapi.DelayedTime{At: new(cmd.To.at.UnixMilli())}
	}
	if max(cmd.To.after, time.Until(cmd.To.at)) > meta.MaxDelay {
		return usagef("--to: the time is more than a year (366 days) away; for example --to=30d")
	}
	outcome, err := changeDelayed(ctx, con, parent, &cmd.delayedTarget, "reschedule", to)
	switch {
	case err != nil:
		return err
	case parent.JSON:
		return writeJSON(con.out, outcome)
	}
	return con.printf("Rescheduled %s to %s.%s", cmd.subject(outcome), formatDueTime(outcome.DueAt), outcome.missedNote())
}

// changeDelayed repeats a request, which changes one page, until none is left.
func changeDelayed[In any](
	ctx context.Context, con *console, parent *delayedCmd, target *delayedTarget, verb string, body In,
) (total delayedOutcome, err error) {
	path, err := delayedPath(target.Topic, target.ID)
	if err != nil {
		return total, err
	}
	query, err := target.selection(verb)
	if err != nil {
		return total, err
	}
	c, err := parent.adminClient(con)
	if err != nil {
		return total, err
	}
	for more := true; more; more = query.After != "" {
		page, err := callAdmin[adminapi.DelayedChange](ctx, c, http.MethodPost, path+"/"+verb+"?"+query.Encode(), body)
		if err != nil {
			if total.Changed > 0 {
				con.notef("This stopped after changing at least %s. Run it again for the rest.", plural(total.Changed, "record"))
			}
			return total, err
		}
		total = delayedOutcome{total.Changed + page.Changed, total.Missed + page.Missed, page.DueAt}
		query.After = page.Next
	}
	return total, nil
}

func (t *delayedTarget) selection(verb string) (adminapi.DelayedQuery, error) {
	query, err := t.query()
	switch query.All = t.All; {
	case err != nil:
		return query, err
	case t.ID != nil && (t.All || query.Narrows()), t.All && query.Narrows():
		return query, usagef("give only one of these: an id, --all, or flags that pick records (--partition, --key, --from, --until)")
	case t.ID == nil && !t.All && !query.Narrows():
		return query, usagef("say what to %s: an id, some of --partition, --key, --from and --until, or --all for the whole topic", verb)
	}
	if err := query.CheckUnits(); err != nil { // a broker of release 1 does not check this
		return query, usageError{err}
	}
	return query, nil
}

func (t *delayedTarget) subject(outcome delayedOutcome) string {
	if t.ID != nil {
		return "record " + formatInt(*t.ID)
	}
	return plural(outcome.Changed, "record")
}

// missedNote is a sentence to append, if any record was delivered or cancelled first.
func (o delayedOutcome) missedNote() string {
	if o.Missed == 0 {
		return ""
	}
	return " It was too late for " + plural(o.Missed, "other") + ", delivered or cancelled meanwhile."
}
