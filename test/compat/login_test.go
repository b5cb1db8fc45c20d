package compat

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/oauth"

	"github.com/ebbstream/ebb/internal/certs/certstest"
	"github.com/ebbstream/ebb/internal/oauth/oauthtest"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// loginBroker has the listeners CERTS and TOKENS, where the user app has rules for the topic and the group "orders".
type loginBroker struct {
	*harness.Broker
	issuer      *oauthtest.Issuer
	server, app certstest.Pair
}

func startLoginBroker(t *testing.T) loginBroker {
	b := loginBroker{issuer: oauthtest.Start(t), server: certstest.New(t, "broker")}
	var authority []byte
	b.app, authority = certstest.Chain(t, "app")
	cert, key := b.server.Write(t, t.TempDir())
	pair := "&tls-cert=" + cert + "&tls-key=" + key
	b.Broker = harness.EmbeddedStack(t).Start("--listener=CERTS://127.0.0.1:0?auth=mtls"+pair, "--listener=TOKENS://127.0.0.1:0?auth=sasl"+pair,
		"--tls-client-ca", certstest.File(t, authority), "--oauth-issuer", b.issuer.URL, "--oauth-audience", oauthtest.Audience)
	b.CreateTopic("orders", 1)
	allow(b.Broker, "ANONYMOUS describe --topic orders --group orders")
	allow(b.Broker, "app read,write --topic orders --group orders")
	return b
}

func allow(b *harness.Broker, rule string) {
	harness.Ebb(strings.Fields("acl allow " + rule + " --admin " + b.HTTP)...).Succeeds(b.T)
}

// loginSettings are a client's own, as lines of KEY=VALUE.
type loginSettings struct{ trust, byCertificate, byToken string }

// withEachLoginClient gives each test the settings, with a %s for a file of the authority, for one of the
// certificate and its key, and for the issuer's token endpoint.
func withEachLoginClient(t *testing.T, test func(*testing.T, foreignClient, loginSettings)) {
	onlyInCompat(t)
	t.Parallel()
	for client, settings := range map[*foreignClient]loginSettings{
		&javaClient: {
			"ssl.truststore.type=PEM\nssl.truststore.location=%s\n",
			"security.protocol=SSL\nssl.keystore.type=PEM\nssl.keystore.location=%s",
			`security.protocol=SASL_SSL
sasl.mechanism=OAUTHBEARER
sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler
sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;
sasl.oauthbearer.token.endpoint.url=%s
sasl.oauthbearer.client.credentials.client.id=app
sasl.oauthbearer.client.credentials.client.secret=secret
sasl.login.refresh.min.period.seconds=0
sasl.login.refresh.buffer.seconds=0
sasl.login.refresh.window.factor=0.5`,
		},
		&confluentClient: {
			"ssl.ca.location=%s\n",
			"security.protocol=SSL\nssl.certificate.location=%s\nssl.key.location=%[1]s",
			`security.protocol=SASL_SSL
sasl.mechanism=OAUTHBEARER
sasl.oauthbearer.method=oidc
sasl.oauthbearer.token.endpoint.url=%s
sasl.oauthbearer.client.id=app
sasl.oauthbearer.client.secret=secret`,
		},
	} {
		t.Run(client.name, func(t *testing.T) {
			t.Parallel()
			test(t, *client, settings)
		})
	}
}

func (b loginBroker) foreignApp(t *testing.T, c foreignClient, settings loginSettings, listener, login string) foreignApp {
	app := c.forTopic(t, b.Broker, "orders", b.Admin())
	app.command = app.command.WithEnv("COMPAT_BROKER="+b.Listener(listener), "COMPAT_SETTINGS="+fmt.Sprintf(settings.trust, certstest.File(t, b.server.Cert))+login)
	return app
}

func (b loginBroker) appWithTokens(t *testing.T, c foreignClient, settings loginSettings, endpoint string) foreignApp {
	app := b.foreignApp(t, c, settings, "TOKENS", fmt.Sprintf(settings.byToken, endpoint))
	app.command = app.command.WithEnv("JAVA_TOOL_OPTIONS=-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=" + endpoint)
	return app
}

func TestCompatLoginByCertificate(t *testing.T) {
	withEachLoginClient(t, func(t *testing.T, c foreignClient, settings loginSettings) {
		b := startLoginBroker(t)
		app := b.foreignApp(t, c, settings, "CERTS", fmt.Sprintf(settings.byCertificate, certstest.File(t, slices.Concat(b.app.Key, b.app.Cert))))
		producer := app.producer("none")
		producer.send("0 hello")
		producer.finish()
		app.wantToRead([]string{"0 0 hello"})
		b.Stop()
	})
}

// Had a client not logged in again in time, the broker would have logged a warning.
func TestCompatLoginByTokenAndAgainWithTheNext(t *testing.T) {
	withEachLoginClient(t, func(t *testing.T, c foreignClient, settings loginSettings) {
		b := startLoginBroker(t)
		b.issuer.Lifetime = 30 * time.Second
		app := b.appWithTokens(t, c, settings, b.issuer.URL+"/token")
		producer, consumer := app.producer("none"), app.start("consume")
		producer.send("0 before")
		consumer.next(1)
		time.Sleep(b.issuer.Lifetime)
		producer.send("0 after")
		consumer.next(1)
		producer.finish()
		wantByPartition(t, consumer.finish(), []string{"0 0 before", "0 1 after"})
		b.Stop()
	})
}

// These clients don't send a token that has expired.
func TestCompatABadTokenIsRefusedWithItsCause(t *testing.T) {
	withEachLoginClient(t, func(t *testing.T, c foreignClient, settings loginSettings) {
		b := startLoginBroker(t)
		for _, cause := range []string{"another audience", "another issuer", "is not signed with"} {
			endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", "application/json")
				_ = json.NewEncoder(w).Encode(map[string]string{"access_token": b.issuer.BadTokens("app")[cause]})
			}))
			producer := b.appWithTokens(t, c, settings, endpoint.URL).producer("none")
			producer.submit("0 hello")
			testenv.Eventually(t, "the client to say: "+cause, func() bool { return strings.Contains(producer.Stdout.String()+producer.Stderr.String(), cause) })
			producer.Kill()
			endpoint.Close()
		}
	})
}

func TestFranzGoLogsInByCertificateAndByToken(t *testing.T) {
	t.Parallel()
	b := startLoginBroker(t)
	produce := func(listener string, config *tls.Config, more ...kgo.Opt) error {
		client := b.Client(append(more, kgo.SeedBrokers(b.Listener(listener)), kgo.DialTLSConfig(config))...)
		defer client.Close()
		if err := client.Ping(harness.Context(t)); err != nil {
			return err
		}
		return client.ProduceSync(harness.Context(t), &kgo.Record{Topic: "orders"}).FirstErr()
	}
	withToken := func(token string) error {
		return produce("TOKENS", b.server.Client(), kgo.SASL(oauth.Oauth(func(context.Context) (oauth.Auth, error) { return oauth.Auth{Token: token}, nil })))
	}
	withCertificate := b.server.Client()
	withCertificate.Certificates = b.app.Server(t).Certificates
	harness.Must(t, produce("CERTS", withCertificate))
	harness.Must(t, withToken(b.issuer.Token("app", time.Hour)))
	harness.WantText(t, fmt.Sprint(withToken(b.issuer.Token("other", time.Hour))), "AUTHORIZATION_FAILED")
	for cause, token := range b.issuer.BadTokens("app") {
		harness.WantText(t, fmt.Sprint(withToken(token)), cause)
	}
}
