package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/auth"
)

const (
	// maxLoginFrame bounds each frame of a client that has not logged in, and
	// maxLoginInput all that it sends, the TLS handshake included.
	maxLoginFrame = 2 << 10
	maxLoginInput = 16 << 10
)

// establish takes a new connection through TLS and SASL, as far as the server requires them.
// It answers each request before it reads the next, and a connection gets one attempt.
func (c *conn) establish(frames frameReader) (err error) {
	defer c.server.recoverPanic(&err)
	if c.server.cfg.TLS == nil && c.server.cfg.Users == nil {
		c.socket.liftInputLimit()
		return nil
	}
	ctx, cancel := context.WithTimeout(c.reading, c.server.cfg.LoginTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { c.socket.Close() })()

	if err := c.socket.handshake(); err != nil {
		return explainHandshake(err)
	}
	if c.server.cfg.Users != nil {
		frames.anonymous = true
		if err := c.logIn(ctx, frames); err != nil {
			return err
		}
		c.openQueues()
	}
	c.socket.liftInputLimit()
	return nil
}

// explainHandshake turns a failed handshake into a [protocolError], unless the client merely
// disconnected, as a port probe does.
func explainHandshake(err error) error {
	failed, onSocket := errors.AsType[*net.OpError](err)
	switch {
	case errors.As(err, new(tls.RecordHeaderError)):
		return &protocolError{"a client sent plaintext to the Kafka port", "this port uses TLS: turn that on in the client"}
	case errors.Is(err, io.EOF), onSocket && (failed.Op == "read" || failed.Op == "write"):
		return err
	default:
		return &protocolError{"the TLS handshake of a Kafka client failed", printable(err.Error())}
	}
}

func (c *conn) logIn(ctx context.Context, frames frameReader) error {
	login, raw, err := c.negotiate(ctx, frames)
	for err == nil {
		if user, done := login.Identity(); done {
			c.user = user
			return nil
		}
		if raw {
			err = c.stepRaw(ctx, frames, login)
		} else {
			err = c.stepFramed(ctx, frames, login)
		}
	}
	if !errors.Is(err, auth.ErrDenied) {
		return err
	}
	if name, known := login.KnownUser(); known {
		err = fmt.Errorf("%w (user %s)", err, name)
	}
	return &protocolError{"a Kafka client failed to log in", err.Error()}
}

// negotiate answers requests up to SaslHandshake. After its version 0 (KIP-43), the SASL
// messages come raw, each with only a length. After version 1 they come in SaslAuthenticate
// requests (KIP-152).
func (c *conn) negotiate(ctx context.Context, frames frameReader) (login *auth.Login, raw bool, err error) {
	for {
		r, err := frames.next(ctx)
		if err != nil {
			return nil, false, err
		}
		c.session.clientID = r.clientID
		if req, ok := r.body.(*kmsg.SASLHandshakeRequest); ok {
			login, err = c.beginLogin(ctx, r.correlationID, req)
			return login, req.Version == 0, err
		}
		if r.api.key == kmsg.SASLAuthenticate {
			return nil, false, unsupported("SaslAuthenticate came before SaslHandshake")
		}
		if !c.send(r.correlationID, r.api.begin(c.server, c.session, r).finish(ctx).response) {
			return nil, false, net.ErrClosed
		}
	}
}

func (c *conn) beginLogin(ctx context.Context, correlationID int32, req *kmsg.SASLHandshakeRequest) (*auth.Login, error) {
	resp := &kmsg.SASLHandshakeResponse{Version: req.Version, SupportedMechanisms: c.server.mechanisms()}
	if !slices.Contains(resp.SupportedMechanisms, req.Mechanism) {
		resp.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		c.send(correlationID, resp)
		return nil, &protocolError{"a Kafka client asked for a SASL mechanism that is not offered",
			fmt.Sprintf("%.40q is not among %v; PLAIN needs TLS", req.Mechanism, resp.SupportedMechanisms)}
	}
	// Clients treat any error code in a login as fatal, and kafkajs even a close after this
	// response. Closing in place of the response is the only failure that all of them retry.
	login, err := c.server.cfg.Users.Begin(ctx, auth.Mechanism(req.Mechanism))
	if err != nil {
		c.server.logOutage(err)
		return nil, err
	}
	if !c.send(correlationID, resp) {
		return nil, net.ErrClosed
	}
	return login, nil
}

func (s *Server) mechanisms() []string {
	offered := []string{string(auth.ScramSHA256), string(auth.ScramSHA512)}
	if s.cfg.TLS != nil {
		offered = append(offered, string(auth.Plain))
	}
	return offered
}

// stepFramed handles one SaslAuthenticate. It reports no session lifetime, so clients never
// re-authenticate (KIP-368).
func (c *conn) stepFramed(ctx context.Context, frames frameReader, login *auth.Login) error {
	r, err := frames.next(ctx)
	if err != nil {
		return err
	}
	req, ok := r.body.(*kmsg.SASLAuthenticateRequest)
	if !ok {
		if r.api.key == kmsg.SASLHandshake {
			c.send(r.correlationID, &kmsg.SASLHandshakeResponse{Version: r.body.GetVersion(), ErrorCode: kerr.IllegalSaslState.Code})
		}
		return unsupported("%s came in the middle of a login", r.api.key.Name())
	}
	resp := &kmsg.SASLAuthenticateResponse{Version: req.Version}
	switch resp.SASLAuthBytes, err = login.Step(ctx, req.SASLAuthBytes); {
	case errors.Is(err, auth.ErrDenied):
		resp.ErrorCode, resp.ErrorMessage = kerr.SaslAuthenticationFailed.Code, new(err.Error())
	case err != nil:
		return err
	}
	if !c.send(r.correlationID, resp) {
		return net.ErrClosed
	}
	return err
}

// stepRaw handles one raw SASL message. It can report a failure only by closing the
// connection.
func (c *conn) stepRaw(ctx context.Context, frames frameReader, login *auth.Login) error {
	message, err := frames.raw()
	if err != nil {
		return err
	}
	answer, err := login.Step(ctx, message)
	if err != nil {
		return err
	}
	return c.socket.send(kbin.AppendBytes(nil, answer), func() {})
}
