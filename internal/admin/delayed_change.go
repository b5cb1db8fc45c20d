package admin

import (
	"context"
	"net/http"
	"slices"

	"github.com/ebbstream/ebb/internal/meta"
)

// DelayedTime is the body of a reschedule. It takes one of its fields. A time that
// has come delivers at once.
type DelayedTime struct {
	At *int64 `json:"at,omitempty"` // Unix ms
	// AfterMs counts from the first request of a series, by the control plane's clock.
	AfterMs *int64 `json:"after_ms,omitempty"`
}

// DelayedChange answers a cancel or a reschedule. One request changes one page:
// repeat it with Next as "after" until that is empty. The series leaves alone what
// is produced after its first request.
type DelayedChange struct {
	Changed int `json:"changed"`
	// Missed counts the records that were picked, but delivered or cancelled before
	// they could be changed.
	Missed int    `json:"missed"`
	DueAt  int64  `json:"due_at,omitempty"` // the new time, in Unix ms
	Next   string `json:"next,omitempty"`
}

func (b *backend) cancelDelayed(r *http.Request, _ none) (DelayedChange, error) {
	s, err := b.selectForChange(r)
	if err != nil {
		return DelayedChange{}, err
	}
	records, next, err := b.ControlPlane.Delayed.List(r.Context(), s.filter, s.walk.after, s.limit)
	if err != nil {
		return DelayedChange{}, err
	}
	change, err := s.apply(r.Context(), records, next, b.ControlPlane.Delayed.Cancel)
	if change.Changed > 0 {
		b.logger.Info("delayed records cancelled", "topic", s.topic.Name, "records", change.Changed, "remote", r.RemoteAddr)
	}
	return change, err
}

// rescheduleDelayed can move records ahead of its own cursor. The series ends, and
// counts each record once, because they all land on one instant, which it passes over.
func (b *backend) rescheduleDelayed(r *http.Request, in DelayedTime) (DelayedChange, error) {
	s, err := b.selectForChange(r)
	if err != nil {
		return DelayedChange{}, err
	}
	at, err := in.from(s.walk.began)
	if err != nil {
		return DelayedChange{}, err
	}
	records, next, err := b.ControlPlane.Delayed.List(r.Context(), s.filter, s.walk.after, s.limit)
	if err != nil {
		return DelayedChange{}, err
	}
	if s.filter.ID == 0 {
		records = slices.DeleteFunc(records, func(r meta.DelayedRecord) bool { return r.DueAt == at })
	}
	if next != nil && next.DueAt == at {
		next = &meta.DelayedCursor{DueAt: at + 1}
	}
	change, err := s.apply(r.Context(), records, next, func(ctx context.Context, records []meta.DelayedRecord) (int, error) {
		return b.ControlPlane.Delayed.Reschedule(ctx, records, meta.Due{At: at})
	})
	if change.DueAt = at; change.Changed > 0 {
		b.logger.Info("delayed records rescheduled", "topic", s.topic.Name, "records", change.Changed, "due_at", at, "remote", r.RemoteAddr)
	}
	return change, err
}

// from gives the same instant for each request of a series that began at now.
func (t DelayedTime) from(now int64) (int64, error) {
	var wait int64
	switch {
	case (t.At == nil) == (t.AfterMs == nil):
		return 0, refuse(http.StatusBadRequest, `give either "at" or "after_ms"`)
	case t.At != nil && 1e9 <= *t.At && *t.At < 1e10:
		return 0, refuse(http.StatusBadRequest, `"at" has ten digits, like a time in seconds: give Unix milliseconds`)
	case t.At != nil:
		wait = max(*t.At, now) - now
	default:
		wait = max(*t.AfterMs, 0)
	}
	if wait > meta.MaxDelay.Milliseconds() {
		return 0, refuse(http.StatusBadRequest, "the new time is more than a year (366 days) away")
	}
	return now + wait, nil
}

func (b *backend) selectForChange(r *http.Request) (delayedSelection, error) {
	s, err := b.selectDelayed(r)
	if err != nil {
		return s, err
	}
	if s.unasked {
		return s, refuse(http.StatusBadRequest,
			"this would change every delayed record of topic %q: pick some by partition, key, from or until, or add all=true", s.topic.Name)
	}
	if err := s.query.CheckUnits(); err != nil {
		return s, refuse(http.StatusBadRequest, "%v", err)
	}
	now, err := b.ControlPlane.Delayed.Clock(r.Context())
	if s.walk.began == 0 || s.walk.began > now {
		s.walk.began = now
	}
	s.filter.ProducedBy = s.walk.began
	return s, err
}

// apply changes one page. For a single record, to change nothing is an error.
func (s delayedSelection) apply(
	ctx context.Context, records []meta.DelayedRecord, next *meta.DelayedCursor,
	change func(context.Context, []meta.DelayedRecord) (int, error),
) (DelayedChange, error) {
	result := DelayedChange{Next: s.walk.resumeAt(next)}
	if len(records) > 0 {
		changed, err := change(ctx, records)
		if err != nil {
			return DelayedChange{}, err
		}
		result.Changed, result.Missed = changed, len(records)-changed
	}
	if s.filter.ID != 0 && result.Changed == 0 {
		return DelayedChange{}, s.notWaiting()
	}
	return result, nil
}
