package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/ebbstream/ebb/internal/auth"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
)

// Error is the body of every answer of the API but 200.
type Error struct {
	Status  int    `json:"status"` // the HTTP status
	Message string `json:"error"`
}

func (e *Error) Error() string { return e.Message }

// refuse returns an error whose status a handler chose itself.
func refuse(status int, format string, args ...any) error {
	return &Error{status, fmt.Sprintf(format, args...)}
}

func writeError(w http.ResponseWriter, err error) {
	answer := explain(err)
	_ = writeJSON(w, answer.Status, answer) // a number and a string always encode
}

// explain takes an error that it does not know for a store's outage.
func explain(err error) *Error {
	if own, ok := errors.AsType[*Error](err); ok {
		return own
	}
	for _, known := range []struct {
		err    error
		status int
	}{
		{auth.ErrInvalidPassword, http.StatusBadRequest},
		{settings.ErrInvalid, http.StatusBadRequest},
		{auth.ErrInvalidUser, http.StatusBadRequest},
		{meta.ErrInvalidTopicName, http.StatusBadRequest},
		{auth.ErrUnknownUser, http.StatusNotFound},
		{meta.ErrUnknownTopic, http.StatusNotFound},
	} {
		if errors.Is(err, known.err) {
			return &Error{known.status, err.Error()}
		}
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return &Error{http.StatusGatewayTimeout, "the request timed out, and may or may not have taken effect: " + err.Error()}
	}
	return &Error{http.StatusServiceUnavailable, "storage is unavailable, try again: " + err.Error()}
}
