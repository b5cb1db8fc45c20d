package kafka

import (
	"crypto/tls"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/acl"
	"github.com/ebbstream/ebb/internal/certs/certstest"
	"github.com/ebbstream/ebb/internal/oauth"
	"github.com/ebbstream/ebb/internal/oauth/oauthtest"
	"github.com/ebbstream/ebb/internal/testenv"
)

func TestOneAddressCannotTakeAllConnections(t *testing.T) {
	b := start(t, func(cfg *setup) { cfg.MaxConnectionsPerIP = 2 })
	first := b.dial()
	b.dial()
	b.awaitConnections(2)
	b.dial().expectEOF()
	equal(t, "warnings", len(b.logs.Find(slog.LevelWarn, "too many connections from its address")), 1)
	must(t, first.Close())
	b.awaitConnections(1)
	b.dial().metadata(metadataRequest(1))

	other, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}).Dial("tcp", b.address)
	if err != nil {
		t.Skipf("this machine has one loopback address: %v", err)
	}
	defer other.Close()
	b.awaitConnections(3)
}

func startWithIssuer(t *testing.T) (tlsBroker, *oauthtest.Issuer) {
	issuer := oauthtest.Start(t)
	b := startTLS(t, withUsers(t), func(cfg *setup) { cfg.Tokens = oauth.NewVerifier(issuer.URL, oauthtest.Audience, cfg.Logger) })
	b.logIn("admin").addRules(right{acl.Topic, acl.All}.rule(func(r *acl.Rule) { r.Principal = "User:ann" }))
	return b, issuer
}

func bearerRequest(token string) *kmsg.SASLAuthenticateRequest {
	return &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte("n,,\x01auth=Bearer " + token + "\x01\x01")}
}

func (c *client) logInWith(token string) *kmsg.SASLAuthenticateResponse {
	c.t.Helper()
	wantCode(c.t, c.handshake("OAUTHBEARER").ErrorCode, nil)
	return call[*kmsg.SASLAuthenticateResponse](c, bearerRequest(token))
}

func TestABadTokenIsRefusedWithItsCauseAndALargeOneWorks(t *testing.T) {
	b, issuer := startWithIssuer(t)
	bad := issuer.BadTokens("ann")
	bad["token's subject"] = issuer.Token("ANONYMOUS", time.Hour)
	for cause, token := range bad {
		c := b.dial()
		resp := c.logInWith(token)
		wantRefusal(t, resp.ErrorCode, resp.ErrorMessage, kerr.SaslAuthenticationFailed, cause)
		c.expectEOF()
		equal(t, "the token is in the log", strings.Contains(b.logs.String(), token), false)
	}
	claims := issuer.Claims("ann", time.Hour)
	claims.ID = strings.Repeat("x", (oauth.MaxToken-len(issuer.Sign(claims)))*3/4-12)
	large, c := issuer.Sign(claims), b.dial()
	equal(t, "its size is near the limit", oauth.MaxToken-len(large) < 10, true)
	wantCode(t, c.logInWith(large).ErrorCode, nil)
	c.mustProduce(b.topic(tableTopic, 1), records(1))
}

func TestASessionEndsWithItsTokenUnlessItLogsInAgain(t *testing.T) {
	t.Parallel()
	b, issuer := startWithIssuer(t)
	topic, renewed, lapsed := b.topic(tableTopic, 1), b.dial(), b.dial()
	for _, c := range []*client{renewed, lapsed} {
		resp := c.logInWith(issuer.Token("ann", 10*time.Second))
		wantCode(t, resp.ErrorCode, nil)
		equal(t, "the lifetime is the token's", resp.SessionLifetimeMillis > 0 && resp.SessionLifetimeMillis <= 10_000, true)
	}

	// The login is answered in turn, after a produce that is still under way.
	held, release := b.holdUploads()
	produce, handshake := produceRequest(9, topic, records(1)), &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "OAUTHBEARER"}
	login := bearerRequest(issuer.Token("ann", time.Hour))
	renewed.send(produce, handshake, login, produce)
	<-held
	release(nil)
	wantCode(t, renewed.produced(produce).ErrorCode|answerTo[*kmsg.SASLHandshakeResponse](renewed, handshake).ErrorCode, nil)
	equal(t, "the new lifetime is long", answerTo[*kmsg.SASLAuthenticateResponse](renewed, login).SessionLifetimeMillis > 3_000_000, true)
	wantCode(t, renewed.produced(produce).ErrorCode, nil)

	testenv.Eventually(t, "the other session to end", func() bool {
		lapsed.send(&kmsg.ApiVersionsRequest{})
		_, err := lapsed.Read(make([]byte, 4096))
		return err != nil
	})
	equal(t, "warnings", len(b.logs.Find(slog.LevelWarn, "has expired")), 1)
	renewed.mustProduce(topic, records(1))
}

func TestASessionCannotBecomeAnotherUsers(t *testing.T) {
	b, issuer := startWithIssuer(t)
	for mechanism, login := range map[string]*kmsg.SASLAuthenticateRequest{
		"OAUTHBEARER": bearerRequest(issuer.Token("bob", time.Hour)), "PLAIN": plainRequest("admin", testPassword),
	} {
		c := b.dial()
		wantCode(t, c.logInWith(issuer.Token("admin", time.Hour)).ErrorCode, nil)
		wantCode(t, c.metadata(metadataRequest(12, "t"))[0].ErrorCode, kerr.TopicAuthorizationFailed) // the user admin is not external
		wantCode(t, c.handshake(mechanism).ErrorCode, nil)
		resp := call[*kmsg.SASLAuthenticateResponse](c, login)
		wantRefusal(t, resp.ErrorCode, resp.ErrorMessage, kerr.SaslAuthenticationFailed, "can't change its user")
		c.expectEOF()
	}
}

func TestACertificateLogsInUnlessItsClientGoesOnWithSASL(t *testing.T) {
	ann, nameless := certstest.New(t, "ann"), certstest.New(t, "")
	b := startTLS(t, withUsers(t), func(cfg *setup) {
		cfg.TLS.ClientAuth, cfg.TLS.ClientCAs = tls.VerifyClientCertIfGiven, ann.Client().RootCAs
		cfg.TLS.ClientCAs.AppendCertsFromPEM(nameless.Cert)
	})
	b.logIn("admin").addRules(right{acl.Topic, acl.Write}.rule(func(r *acl.Rule) { r.Principal = "User:ann" }))
	dialAs := func(pair certstest.Pair) *client {
		c, config := b.broker.dial(), b.pair.Client()
		config.Certificates = pair.Server(t).Certificates
		c.stream = tls.Client(c.TCPConn, config)
		return c
	}
	topic, c := b.topic(tableTopic, 1), dialAs(ann)
	c.mustProduce(topic, records(1))
	wantCode(t, c.fetch(fetchRequest(12, topic, 0)).ErrorCode, kerr.TopicAuthorizationFailed)
	wantCode(t, c.handshake("PLAIN").ErrorCode|call[*kmsg.SASLAuthenticateResponse](c, plainRequest("client", testPassword)).ErrorCode, nil)
	wantCode(t, c.fetch(fetchRequest(12, topic, 0)).ErrorCode, nil)

	dialAs(nameless).expectEOF()
	equal(t, "warnings", len(b.logs.Find(slog.LevelWarn, "failed to log in")), 1)
}

// The fetches would wait for longer than the test does.
func TestAFetchWaitsNoLongerThanItsTokenLasts(t *testing.T) {
	b, issuer := startWithIssuer(t)
	topic, c := b.topic(tableTopic, 1), b.dial()
	wantCode(t, c.logInWith(issuer.Token("ann", 5*time.Second)).ErrorCode, nil)
	fetch := fetchRequest(12, topic, 0)
	fetch.MaxWaitMillis = int32(maxFetchWait.Milliseconds())
	c.send(fetch, fetch)
	wantCode(t, answerTo[*kmsg.FetchResponse](c, fetch).Topics[0].Partitions[0].ErrorCode, nil)
	c.expectEOF()
}
