package kafka

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/auth"
	"github.com/ebbstream/ebb/internal/certs/certstest"
	"github.com/ebbstream/ebb/internal/testenv"
)

const testPassword = "correct horse"

// withUsers makes clients log in. There is a user for each role, named after it.
func withUsers(t *testing.T) func(*setup) {
	return func(cfg *setup) {
		verifier, err := auth.NewVerifier(testPassword)
		must(t, err)
		users := auth.NewStore(cfg.plane.DB)
		for _, role := range []auth.Role{auth.RoleRestricted, auth.RoleClient, auth.RoleAdmin} {
			_, _, err := users.Set(t.Context(), auth.UserChange{Name: string(role), Role: role, Verifier: &verifier})
			must(t, err)
		}
		cfg.SASL = true
	}
}

// tlsBroker is a broker whose clients use TLS.
type tlsBroker struct {
	*broker
	pair certstest.Pair
}

func startTLS(t *testing.T, adjust ...func(*setup)) tlsBroker {
	pair := certstest.New(t, "broker")
	return tlsBroker{start(t, slices.Insert(adjust, 0, func(cfg *setup) { cfg.TLS, cfg.LoginTimeout = pair.Server(t), time.Hour })...), pair}
}

func (b tlsBroker) dial() *client {
	c := b.broker.dial()
	c.stream = tls.Client(c.TCPConn, b.pair.Client())
	return c
}

func (c *client) handshake(mechanism string) *kmsg.SASLHandshakeResponse {
	c.t.Helper()
	return call[*kmsg.SASLHandshakeResponse](c, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism})
}

func plainRequest(user, password string) *kmsg.SASLAuthenticateRequest {
	return &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte("\x00" + user + "\x00" + password)}
}

func (b tlsBroker) logIn(user string) *client {
	b.t.Helper()
	c := b.dial()
	wantCode(b.t, c.handshake("PLAIN").ErrorCode, nil)
	wantCode(b.t, call[*kmsg.SASLAuthenticateResponse](c, plainRequest(user, testPassword)).ErrorCode, nil)
	return c
}

func TestAnonymousClientIsServedOnlyAPIVersionsAndSASL(t *testing.T) {
	b := start(t, withUsers(t))
	for key, a := range apiTable() {
		if slices.Contains([]kmsg.Key{kmsg.ApiVersions, kmsg.SASLHandshake, kmsg.SASLAuthenticate}, key) {
			continue
		}
		req := key.Request()
		req.SetVersion(a.versions.newest)
		before, during := b.dial(), b.dial()
		wantCode(t, call[*kmsg.ApiVersionsResponse](before, &kmsg.ApiVersionsRequest{}).ErrorCode, nil)
		wantCode(t, during.handshake("SCRAM-SHA-256").ErrorCode, nil)
		for _, c := range []*client{before, during} {
			c.send(req)
			c.expectEOF()
			must(t, c.Close())
		}
	}
	equal(t, "warnings", len(b.logs.Find(slog.LevelWarn, "without logging in")), 1)
}

func TestAnonymousClientGetsLittleMemory(t *testing.T) {
	b := startTLS(t, withUsers(t))
	framedClaim, rawClaim, chatty := b.dial(), b.dial(), b.dial()
	framedClaim.write(framed(header(kmsg.SASLAuthenticate, 1), make([]byte, maxLoginFrame))[:prefixSize])
	framedClaim.expectEOF()
	call[*kmsg.SASLHandshakeResponse](rawClaim, &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
	rawClaim.write(framed(make([]byte, maxLoginFrame+1))[:4])
	rawClaim.expectEOF()

	chatty.id = strings.Repeat("x", 1000)
	chatty.send(slices.Repeat([]kmsg.Request{&kmsg.ApiVersionsRequest{}}, 20)...)
	_, err := io.ReadAll(chatty)
	must(t, err)
}

func TestAnonymousClientGetsLittleTime(t *testing.T) {
	short := func(cfg *setup) { cfg.LoginTimeout = 20 * time.Millisecond }
	start(t, withUsers(t), short).dial().expectEOF()
	start(t, short, func(cfg *setup) { cfg.TLS = certstest.New(t, "broker").Server(t) }).dial().expectEOF()
}

func TestFailedLoginEndsTheConnectionAndTellsNothing(t *testing.T) {
	b := startTLS(t, withUsers(t))
	for _, user := range []string{"hunter2-as-a-name", "admin"} {
		c, wrong := b.dial(), plainRequest(user, "hunter2")
		c.handshake("PLAIN")
		c.send(wrong, plainRequest("admin", testPassword), metadataRequest(1))
		resp := answerTo[*kmsg.SASLAuthenticateResponse](c, wrong)
		wantCode(t, resp.ErrorCode, kerr.SaslAuthenticationFailed)
		equal(t, "message", *resp.ErrorMessage, "authentication failed: wrong user name or password")
		c.expectEOF()
	}
	equal(t, "warnings", len(b.logs.Find(slog.LevelWarn, "failed to log in")), 1)
	equal(t, "a secret is in the log", strings.Contains(b.logs.String(), "hunter2"), false)
}

func TestPlainIsOfferedOnlyOverTLS(t *testing.T) {
	c := start(t, withUsers(t)).dial()
	resp := c.handshake("PLAIN")
	wantCode(t, resp.ErrorCode, kerr.UnsupportedSaslMechanism)
	equal(t, "mechanisms", strings.Join(resp.SupportedMechanisms, " "), "SCRAM-SHA-256 SCRAM-SHA-512")
	c.expectEOF()
}

func TestSASLOutOfPlaceIsRefused(t *testing.T) {
	b := startTLS(t, withUsers(t))
	for _, c := range []*client{start(t).dial(), b.logIn("client")} {
		wantCode(t, c.handshake("PLAIN").ErrorCode, kerr.IllegalSaslState)
	}
	c := b.dial()
	c.send(plainRequest("admin", testPassword))
	c.expectEOF()

	c = b.dial()
	wantCode(t, c.handshake("PLAIN").ErrorCode, nil)
	wantCode(t, c.handshake("PLAIN").ErrorCode, kerr.IllegalSaslState)
	c.expectEOF()
	wantCode(t, call[*kmsg.SASLAuthenticateResponse](b.logIn("client"), plainRequest("admin", testPassword)).ErrorCode, kerr.IllegalSaslState)
}

func TestOutageDoesNotLookLikeAWrongPassword(t *testing.T) {
	proxy := testenv.ProxyPostgres(t, testenv.Postgres(t))
	b := startOn(t, proxy.URL, withUsers(t))
	proxy.Refuse()
	proxy.Cut()
	c := b.dial()
	c.send(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "SCRAM-SHA-256"})
	c.expectEOF()
	proxy.Resume()
	testenv.Eventually(t, "a login to begin", func() bool {
		c := b.dial()
		defer c.Close()
		c.send(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "SCRAM-SHA-256"})
		_, err := c.Read(make([]byte, 1))
		return err == nil
	})
}

func TestOnlyAClientAtFaultInTLSIsLogged(t *testing.T) {
	b := startTLS(t)
	probe := b.broker.dial()
	must(t, probe.CloseWrite())
	probe.expectEOF()
	equal(t, "warnings after a probe", len(b.logs.AtLeast(slog.LevelWarn)), 0)

	plain := b.broker.dial()
	plain.send(&kmsg.ApiVersionsRequest{})
	plain.expectEOF()
	equal(t, "warnings", len(b.logs.Find(slog.LevelWarn, "this port uses TLS")), 1)
}

func TestShutdownDeliversEveryAcknowledgementOverTLS(t *testing.T) {
	b := startTLS(t)
	topic, producer := b.topic("t", 1), b.dial()
	req := produceRequest(9, topic, records(1))
	_, release := b.holdUploads()
	producer.send(req, req, req)
	b.awaitQueued(2)

	stopped := b.stopInBackground(t.Context())
	// Left unread, this would block the client and turn the close into a reset.
	producer.write(bytes.Repeat(encode(req, "", 4), 200_000))
	release(nil)
	for offset := range int64(3) {
		equal(t, "offset", producer.produced(req).BaseOffset, offset)
	}
	producer.expectEOF()
	must(t, <-stopped)
	equal(t, "records stored", b.end(topic), 3)
	equal(t, "warnings", len(b.logs.AtLeast(slog.LevelWarn)), 0)
}

func TestShutdownIsNotHeldByHandshakesOrLogins(t *testing.T) {
	b := startTLS(t, withUsers(t))
	b.broker.dial().write([]byte{0x16, 3, 1})
	b.dial().handshake("PLAIN")
	b.awaitConnections(2)
	ctx, cancel := context.WithTimeout(t.Context(), hangGuard)
	defer cancel()
	must(t, b.stop(ctx))
	equal(t, "warnings", len(b.logs.AtLeast(slog.LevelWarn)), 0)
}

func TestNonReadingClientDoesNotHoldUpTheClosingAlert(t *testing.T) {
	pair := certstest.New(t, "broker")
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe() // has no buffer, like a socket that is full
		defer near.Close()
		config := pair.Client()
		config.InsecureSkipVerify = true       // the fake clock is years behind
		go tls.Client(far, config).Handshake() //nolint:errcheck // The other side reports a failure.
		server := pair.Server(t)
		server.SessionTicketsDisabled = true
		s := newSocket(near, server, time.Hour)
		_, err := s.handshake()
		must(t, err)

		began := time.Now()
		s.beginShutdown()
		s.halfClose()
		equal(t, "wait", time.Since(began), shutdownWriteTime)
	})
}
