package adminapi

import "time"

// MaxEvents is the greatest limit of a page of events.
const MaxEvents = 1000

// The query parameters of an [EventList].
const (
	EventParamSubject = "subject"
	EventParamUser    = "user"
	EventParamAction  = "action"
	EventParamSince   = "since"  // a time as in RFC 3339
	EventParamBefore  = "before" // the id of an event
	EventParamLimit   = "limit"
)

// EventList is a page of events, the newest first.
type EventList struct {
	Events []Event `json:"events"`
}

// Event is a change that somebody asked for.
type Event struct {
	ID      int64     `json:"id"`
	Time    time.Time `json:"time"`
	Action  string    `json:"action"`
	Subject string    `json:"subject,omitempty"`
	Key     string    `json:"key,omitempty"`
	Old     string    `json:"old,omitempty"`
	New     string    `json:"new,omitempty"`
	User    string    `json:"user,omitempty"`
	Remote  string    `json:"remote,omitempty"`
	Client  string    `json:"client,omitempty"`
}
