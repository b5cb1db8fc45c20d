package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/ebbstream/ebb/internal/acl"
	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/auth"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/quota"
	"github.com/ebbstream/ebb/internal/settings"
)

// statusErrorf returns an error with an explicit HTTP status.
func statusErrorf(status int, format string, args ...any) error {
	return &adminapi.Error{Status: status, Message: fmt.Sprintf(format, args...)}
}

func writeError(w http.ResponseWriter, err error) {
	answer := toAPIError(err)
	_ = writeJSON(w, answer.Status, answer) // a number and a string always encode
}

// toAPIError maps an error to its HTTP status. An unknown error counts as a storage outage.
func toAPIError(err error) *adminapi.Error {
	if own, ok := errors.AsType[*adminapi.Error](err); ok {
		return own
	}
	for _, known := range []struct {
		err    error
		status int
	}{
		{auth.ErrInvalidPassword, http.StatusBadRequest},
		{settings.ErrInvalid, http.StatusBadRequest},
		{acl.ErrInvalid, http.StatusBadRequest},
		{quota.ErrInvalid, http.StatusBadRequest},
		{auth.ErrInvalidUser, http.StatusBadRequest},
		{meta.ErrInvalidTopicName, http.StatusBadRequest},
		{meta.ErrFormatLevel, http.StatusConflict},
		{meta.ErrOlderBroker, http.StatusConflict},
		{meta.ErrTopicExists, http.StatusConflict},
		{meta.ErrNotRetained, http.StatusConflict},
		{meta.ErrNothingToUndo, http.StatusNotFound},
		{auth.ErrUnknownUser, http.StatusNotFound},
		{meta.ErrUnknownTopic, http.StatusNotFound},
	} {
		if errors.Is(err, known.err) {
			return &adminapi.Error{Status: known.status, Message: err.Error()}
		}
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return &adminapi.Error{Status: http.StatusGatewayTimeout, Message: "the request timed out, and may or may not have taken effect: " + err.Error()}
	}
	return &adminapi.Error{Status: http.StatusServiceUnavailable, Message: "storage is unavailable, try again: " + err.Error()}
}
