package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/auth"
)

// A login takes the connection over from the read loop, so these handlers get only SASL
// requests that are out of place. The two are advertised without authentication
// too, or a client would send its password as raw bytes and learn nothing.

func saslHandshakeAPI() api { return handle(versions{0, 1}, query, (*Server).unexpectedHandshake) }

func saslAuthenticateAPI() api {
	return handle(versions{0, 2}, query, (*Server).unexpectedAuthenticate)
}

func (s *Server) unexpectedHandshake(_ context.Context, client session, _ *kmsg.SASLHandshakeRequest, resp *kmsg.SASLHandshakeResponse) error {
	if client.user.Proof != auth.ByPassword { // the response has no field for the reason
		s.log.warn("a Kafka client tried to log in, but authentication is off: start the broker with --auth, give its listener auth=sasl, or turn SASL off in the client",
			"remote", client.remote, "client", printable(client.clientID))
	}
	resp.ErrorCode = kerr.IllegalSaslState.Code
	return nil
}

func (*Server) unexpectedAuthenticate(_ context.Context, _ session, _ *kmsg.SASLAuthenticateRequest, resp *kmsg.SASLAuthenticateResponse) error {
	resp.ErrorCode, resp.ErrorMessage = kerr.IllegalSaslState.Code, new("no login is in progress on this connection")
	return nil
}
