package admin

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/url"
	"slices"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/controlplane"
)

// parseDelayedQuery refuses whatever it does not understand, and an empty value:
// to pass over either would widen a cancel.
func parseDelayedQuery(raw string) (q adminapi.DelayedQuery, err error) {
	values, err := url.ParseQuery(raw)
	if err != nil {
		return q, refuse(http.StatusBadRequest, "bad query: %.200s", err)
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		value := values.Get(name)
		if len(values[name]) > 1 || value == "" {
			return q, refuse(http.StatusBadRequest, "the parameter %.40q takes one value, which can't be empty", name)
		}
		var n int64
		switch name {
		case adminapi.DelayedParamPartition:
			n, err = parseNumber(name, value, 0, math.MaxInt32)
			q.Partition = new(int32(n))
		case adminapi.DelayedParamKey:
			q.Key = value
		case adminapi.DelayedParamFrom:
			q.From, err = parseNumber(name, value, 1, math.MaxInt64)
		case adminapi.DelayedParamUntil:
			q.Until, err = parseNumber(name, value, 1, math.MaxInt64)
		case adminapi.DelayedParamAll:
			if q.All = value == "true"; !q.All {
				err = refuse(http.StatusBadRequest, "all is %.40q: write all=true, or leave it out", value)
			}
		case adminapi.DelayedParamAfter:
			q.After = value
		case adminapi.DelayedParamLimit:
			n, err = parseNumber(name, value, 1, adminapi.MaxDelayedPage)
			q.Limit = int(n)
		default:
			err = refuse(http.StatusBadRequest, "unknown parameter %.40q: there are partition, key, from, until, all, after and limit", name)
		}
		if err != nil {
			return q, err
		}
	}
	if q.Until != 0 && q.From >= q.Until {
		return q, refuse(http.StatusBadRequest, "from must be before until, which is excluded")
	}
	return q, nil
}

// delayedWalk is what one request of a series hands to the next, through the client.
type delayedWalk struct {
	after controlplane.DelayedCursor
	began int64 // when the first request of a change was served; 0 before that
}

// resumeAt returns an answer's "next".
func (w delayedWalk) resumeAt(next *controlplane.DelayedCursor) string {
	if next == nil {
		return ""
	}
	return fmt.Sprintf("%d.%d.%d", next.DueAt, next.ID, w.began)
}

func parseDelayedWalk(text string) (w delayedWalk, err error) {
	if text == "" {
		return w, nil
	}
	_, err = fmt.Sscanf(text, "%d.%d.%d", &w.after.DueAt, &w.after.ID, &w.began)
	if err != nil || w.resumeAt(&w.after) != text || min(w.after.DueAt, w.after.ID, w.began) < 0 {
		return w, refuse(http.StatusBadRequest, `after is %.80q: want the "next" of an earlier answer`, text)
	}
	return w, nil
}

// delayedSelection is the records that a request is about.
type delayedSelection struct {
	query  adminapi.DelayedQuery
	topic  controlplane.Topic
	filter controlplane.DelayedFilter
	walk   delayedWalk
	limit  int
	// unasked is set if that is the whole topic, and the request does not say "all".
	unasked bool
}

func (b *backend) selectDelayed(r *http.Request) (s delayedSelection, err error) {
	q, err := parseDelayedQuery(r.URL.RawQuery)
	if err != nil {
		return s, err
	}
	s = delayedSelection{query: q, limit: cmp.Or(q.Limit, adminapi.MaxDelayedPage), filter: controlplane.DelayedFilter{From: q.From, Until: q.Until}}
	switch id := r.PathValue("id"); {
	case id != "" && r.URL.RawQuery != "":
		err = refuse(http.StatusBadRequest, "a request for one record takes no query")
	case id != "":
		s.filter.ID, err = parseNumber("the id", id, 1, math.MaxInt64)
	default:
		s.unasked = !q.All && !q.Narrows()
		s.walk, err = parseDelayedWalk(q.After)
	}
	if err != nil {
		return s, err
	}
	if q.Key != "" {
		s.filter.KeyHash = new(controlplane.HashKey([]byte(q.Key)))
	}

	// Not from the catalog, which may not yet know of a partition that has records.
	name := r.PathValue("topic")
	if err := controlplane.CheckTopicName(name); err != nil {
		return s, err
	}
	topics, err := b.ControlPlane.FindTopics(r.Context(), []string{name}, nil)
	if err != nil {
		return s, err
	}
	if len(topics) == 0 {
		return s, fmt.Errorf("%w %q", controlplane.ErrUnknownTopic, name)
	}
	s.topic, s.filter.Topic = topics[0], topics[0].ID
	if p := q.Partition; p != nil {
		if int(*p) >= len(s.topic.Logs) {
			return s, refuse(http.StatusNotFound, "topic %q has no partition %d: its last is %d", name, *p, len(s.topic.Logs)-1)
		}
		s.filter.Log = s.topic.Logs[*p]
	}
	return s, nil
}

func (s delayedSelection) notWaiting() error {
	return refuse(http.StatusNotFound, "no record %d waits in topic %q: it was delivered or cancelled first, or was never there", s.filter.ID, s.topic.Name)
}
