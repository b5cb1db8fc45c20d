// Package adminapi defines the wire format of the admin API: the JSON bodies, the
// query parameters and the limits. The server (internal/admin) and the client
// (internal/cli) share it. It is plain data, and imports only the standard library.
package adminapi

// Error is the body of every response whose status is not 200.
type Error struct {
	Status  int    `json:"status"` // the HTTP status
	Message string `json:"error"`
}

func (e *Error) Error() string { return e.Message }

// Empty is the body of a request or a response that carries no data.
type Empty struct{}
