package harness

import (
	"log/slog"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/ebbstream/ebb/internal/certs/certstest"
)

// SecretMark is a part of every secret, so that one search finds any of them.
const SecretMark = "hunter2"

// AdminToken is the token of every [SecuredBroker].
const AdminToken = SecretMark + "-admin-token"

// PasswordOf returns the password that [SecuredBroker.AddUser] gives a user.
func PasswordOf(user string) string { return SecretMark + " é,=" + user }

// SecuredBroker has TLS, logins and an admin token.
type SecuredBroker struct {
	*Broker
	Pair     certstest.Pair
	CertFile string
}

// StartSecured starts a broker with a new certificate and no users.
func (s *Stack) StartSecured() SecuredBroker {
	s.T.Helper()
	pair := certstest.New(s.T, "broker")
	certFile, keyFile := pair.Write(s.T, s.T.TempDir())
	b := s.Start("--tls-cert", certFile, "--tls-key", keyFile, "--auth", "--admin-token", AdminToken, "--log-level=debug")
	return SecuredBroker{b, pair, certFile}
}

// UserCommand is `ebb user` with the token.
func (b SecuredBroker) UserCommand(args ...string) Command {
	return Ebb(append([]string{"user"}, args...)...).WithEnv("EBB_ADMIN="+b.HTTP, "EBB_TLS_CA="+b.CertFile, "EBB_ADMIN_TOKEN="+AdminToken)
}

// AddUser creates a user, or changes its role.
func (b SecuredBroker) AddUser(name, role string) {
	b.T.Helper()
	b.UserCommand("set", name, "--role", role).WithInput(PasswordOf(name) + "\n").Succeeds(b.T)
}

// EbbAs is a client command that logs in.
func (b SecuredBroker) EbbAs(user string, args ...string) Command {
	return b.Ebb(args...).WithEnv("EBB_TLS_CA="+b.CertFile, "EBB_SASL_USER="+user, "EBB_SASL_PASSWORD="+PasswordOf(user))
}

// ClientAs is a franz-go client that logs in.
func (b SecuredBroker) ClientAs(mechanism, user, password string, options ...kgo.Opt) *kgo.Client {
	b.T.Helper()
	return b.Client(append(options, kgo.DialTLSConfig(b.Pair.Client()), kgo.SASL(map[string]sasl.Mechanism{
		"SCRAM-SHA-256": scram.Auth{User: user, Pass: password}.AsSha256Mechanism(),
		"SCRAM-SHA-512": scram.Auth{User: user, Pass: password}.AsSha512Mechanism(),
		"PLAIN":         plain.Auth{User: user, Pass: password}.AsMechanism(),
	}[mechanism]))...)
}

// WantNoSecret fails the test if text holds a password or the admin token.
func WantNoSecret(t testing.TB, what, text string) {
	t.Helper()
	if strings.Contains(text, SecretMark) {
		t.Errorf("%s shows a secret:\n%.2000s", what, text)
	}
}

// StopAndWantNoSecret stops the broker, and checks that its output shows no secret.
// Unlike [Broker.Stop] it allows warnings, which refused clients cause.
func (b SecuredBroker) StopAndWantNoSecret() {
	b.T.Helper()
	b.Signal(syscall.SIGTERM)
	b.WantExit(0)
	WantEqual(b.T, "errors in the log", b.Logged(slog.LevelError), "")
	WantNoSecret(b.T, "the broker", b.Stdout.String()+b.Stderr.String())
}
