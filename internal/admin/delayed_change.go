package admin

import (
	"context"
	"net/http"
	"slices"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/meta"
)

func (b *backend) cancelDelayed(r *http.Request, _ adminapi.Empty) (adminapi.DelayedChange, error) {
	s, err := b.selectForChange(r)
	if err != nil {
		return adminapi.DelayedChange{}, err
	}
	records, next, err := b.ControlPlane.Delayed.List(r.Context(), s.filter, s.token.after, s.limit)
	if err != nil {
		return adminapi.DelayedChange{}, err
	}
	change, err := s.apply(r.Context(), records, next, b.ControlPlane.Delayed.Cancel)
	if change.Changed > 0 {
		b.logger.Info("delayed records cancelled", "topic", s.topic.Name, "records", change.Changed, "remote", r.RemoteAddr)
	}
	return change, err
}

// rescheduleDelayed can move records ahead of its own cursor. The series ends, and
// counts each record once, because they all get the same due time, which it skips.
func (b *backend) rescheduleDelayed(r *http.Request, in adminapi.DelayedTime) (adminapi.DelayedChange, error) {
	s, err := b.selectForChange(r)
	if err != nil {
		return adminapi.DelayedChange{}, err
	}
	at, err := newDueTime(in, s.token.began)
	if err != nil {
		return adminapi.DelayedChange{}, err
	}
	records, next, err := b.ControlPlane.Delayed.List(r.Context(), s.filter, s.token.after, s.limit)
	if err != nil {
		return adminapi.DelayedChange{}, err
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

// newDueTime gives the same instant for each request of a series that began at now.
func newDueTime(t adminapi.DelayedTime, now int64) (int64, error) {
	var wait int64
	switch {
	case (t.At == nil) == (t.AfterMs == nil):
		return 0, statusErrorf(http.StatusBadRequest, `give either "at" or "after_ms"`)
	case t.At != nil && 1e9 <= *t.At && *t.At < 1e10:
		return 0, statusErrorf(http.StatusBadRequest, `"at" has ten digits, like a time in seconds: give Unix milliseconds`)
	case t.At != nil:
		wait = max(*t.At, now) - now
	default:
		wait = max(*t.AfterMs, 0)
	}
	if wait > meta.MaxDelay.Milliseconds() {
		return 0, statusErrorf(http.StatusBadRequest, "the new time is more than a year (366 days) away")
	}
	return now + wait, nil
}

func (b *backend) selectForChange(r *http.Request) (delayedSelection, error) {
	s, err := b.selectDelayed(r)
	if err != nil {
		return s, err
	}
	if s.implicitAll {
		return s, statusErrorf(http.StatusBadRequest,
			"this would change every delayed record of topic %q: pick some by partition, key, from or until, or add all=true", s.topic.Name)
	}
	if err := s.query.CheckUnits(); err != nil {
		return s, statusErrorf(http.StatusBadRequest, "%v", err)
	}
	now, err := b.ControlPlane.Delayed.Clock(r.Context())
	if s.token.began == 0 || s.token.began > now {
		s.token.began = now
	}
	s.filter.ProducedBy = s.token.began
	return s, err
}

// apply changes one page. For a single record, to change nothing is an error.
func (s delayedSelection) apply(
	ctx context.Context, records []meta.DelayedRecord, next *meta.DelayedCursor,
	change func(context.Context, []meta.DelayedRecord) (int, error),
) (adminapi.DelayedChange, error) {
	result := adminapi.DelayedChange{Next: s.token.encode(next)}
	if len(records) > 0 {
		changed, err := change(ctx, records)
		if err != nil {
			return adminapi.DelayedChange{}, err
		}
		result.Changed, result.Missed = changed, len(records)-changed
	}
	if s.filter.ID != 0 && result.Changed == 0 {
		return adminapi.DelayedChange{}, s.notPendingError()
	}
	return result, nil
}
