package admin

import (
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/events"
)

const defaultEvents = 100

func eventRoutes() []route {
	return []route{handle("GET /v1/events", (*backend).listEvents)}
}

func (b *backend) listEvents(r *http.Request, _ adminapi.Empty) (adminapi.EventList, error) {
	list := adminapi.EventList{Events: []adminapi.Event{}}
	filter, err := eventFilter(r)
	if err != nil {
		return list, err
	}
	limit, err := queryNumber(r, adminapi.EventParamLimit, defaultEvents, 1, adminapi.MaxEvents)
	if err != nil {
		return list, err
	}
	found, err := b.ControlPlane.Events.List(r.Context(), filter, limit)
	for _, e := range found {
		list.Events = append(list.Events, adminapi.Event{
			ID: e.ID, Time: e.Time, Action: string(e.Action), Subject: e.Subject, Key: e.Key, Old: e.Old, New: e.New, User: e.User, Remote: e.Remote, Client: e.Client,
		})
	}
	return list, err
}

func eventParameters() []string {
	return []string{
		adminapi.EventParamLimit, adminapi.EventParamSubject, adminapi.EventParamUser,
		adminapi.EventParamAction, adminapi.EventParamSince, adminapi.EventParamBefore,
	}
}

func eventFilter(r *http.Request) (f events.Filter, err error) {
	query := r.URL.Query()
	for name := range query {
		if known := eventParameters(); !slices.Contains(known, name) {
			return f, statusErrorf(http.StatusBadRequest, "unknown parameter %.40q: want one of %v", name, known)
		}
	}
	f.Subject, f.User, f.Action = query.Get(adminapi.EventParamSubject), query.Get(adminapi.EventParamUser), query.Get(adminapi.EventParamAction)
	if err := events.CheckAction(f.Action); err != nil {
		return f, statusErrorf(http.StatusBadRequest, "%v", err)
	}
	if query.Has(adminapi.EventParamSince) {
		if f.Since, err = time.Parse(time.RFC3339, query.Get(adminapi.EventParamSince)); err != nil {
			return f, statusErrorf(http.StatusBadRequest, "since is %.40q: want a time such as 2026-01-31T08:00:00Z", query.Get(adminapi.EventParamSince))
		}
	}
	if query.Has(adminapi.EventParamBefore) {
		f.Before, err = parseNumber(adminapi.EventParamBefore, query.Get(adminapi.EventParamBefore), 1, math.MaxInt64)
	}
	return f, err
}
