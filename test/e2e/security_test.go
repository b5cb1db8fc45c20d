package e2e

import (
	"crypto/tls"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/certs/certstest"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

func TestCommandsThatASecuredBrokerSuggestsWorkAsTyped(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).StartSecured()
	testenv.Eventually(t, "the greeting", func() bool { return b.Stdout.String() != "" })
	_, script, _ := strings.Cut(b.Stdout.String(), "another terminal:\n")
	// The variables stand in for the prompts.
	typed := harness.Command{Program: "sh", Args: []string{"-ec", script}}.WithInput("hello\n").
		WithEnv("EBB_ADMIN_TOKEN="+harness.AdminToken, "EBB_PASSWORD="+harness.PasswordOf("admin"), "EBB_SASL_PASSWORD="+harness.PasswordOf("admin"))
	harness.WantText(t, typed.Succeeds(t), "User admin created", "hello\nPARTITION")
	b.Stop()

	database, err := os.ReadFile(filepath.Join(b.Stack.DataDir, "ebb.db"))
	harness.Must(t, err)
	harness.WantText(t, string(database), "adminadmin") // the name and the role
	harness.WantNoSecret(t, "the database", string(database))
}

func TestRolesAndUsersChangeOnEveryBrokerOfACluster(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	b := s.StartSecured()
	other := b
	other.Broker = s.Start("--auth", "--admin-token", harness.AdminToken, "--tls-cert", b.CertFile, "--tls-key", filepath.Join(filepath.Dir(b.CertFile), "tls.key"))

	passwordFile := filepath.Join(t.TempDir(), "password")
	harness.Must(t, os.WriteFile(passwordFile, []byte(harness.PasswordOf("app")+"\r\n"), 0o600))
	harness.WantEqual(t, "set", other.UserCommand("set", "app", "--password-file", passwordFile).Succeeds(t), "User app created with the role client.\n")
	b.EbbAs("app", "topic", "create", "orders").Fails(t, 1, `create on topic "orders" needs the admin role`, "user list")
	b.EbbAs("app", "produce", "orders").WithInput("1\n").Fails(t, 1, "needs the admin role or an ACL")

	other.UserCommand("set", "app", "--role=admin", "--keep-password").Succeeds(t)
	harness.WantEqual(t, "list", b.UserCommand("list", "--json").Succeeds(t), `[{"name":"app","role":"admin"}]`+"\n")
	b.Ebb("produce", "orders", "--tls-ca", b.CertFile, "--sasl-user=app", "--sasl-password-file", passwordFile).WithInput("1\n").Succeeds(t)

	open := b.ClientAs("SCRAM-SHA-256", "app", harness.PasswordOf("app"), kgo.RequestRetries(0))
	harness.Must(t, open.Ping(harness.Context(t)))
	other.UserCommand("delete", "app").Succeeds(t)
	testenv.Eventually(t, "the open connection to be closed", func() bool { return open.Ping(harness.Context(t)) != nil })
	b.EbbAs("app", "topic", "list").Fails(t, 1, "refused the user name or the password")
	b.UserCommand("delete", "app").Fails(t, 1, `unknown user "app"`)
	b.StopAndWantNoSecret()
	other.StopAndWantNoSecret()
}

func TestProducerThatLogsInDuringAnOutageRidesItOut(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	database := s.ProxyDatabase()
	b := s.StartSecured()
	b.AddUser("app", "admin")
	b.EbbAs("app", "topic", "create", "orders").Succeeds(t)

	database.Refuse()
	database.Cut()
	produced := make(chan error, 1)
	b.ClientAs("SCRAM-SHA-512", "app", harness.PasswordOf("app"), kgo.DefaultProduceTopic("orders"), kgo.MetadataMinAge(100*time.Millisecond)).
		Produce(harness.Context(t), kgo.StringRecord("hello"), func(_ *kgo.Record, err error) { produced <- err })
	b.AwaitLogged(slog.LevelWarn, "users can't be checked")
	database.Resume()
	harness.Must(t, <-produced)
}

func TestClientCommandsSayWhichSecurityFlagIsMissing(t *testing.T) {
	t.Parallel()
	b, open := harness.EmbeddedStack(t).StartSecured(), harness.EmbeddedStack(t).Start()
	password := "EBB_SASL_PASSWORD=" + harness.PasswordOf("app")
	for _, test := range []struct {
		command harness.Command
		code    int
		advice  string
	}{
		{b.Ebb("topic", "list"), 1, "add --tls"},
		{b.Ebb("topic", "list", "--tls"), 1, "--tls-ca FILE"},
		{b.Ebb("topic", "list", "--tls-ca", b.CertFile), 1, "add --sasl-user"},
		{b.Ebb("topic", "list", "--sasl-user=app"), 2, "EBB_SASL_PASSWORD"},
		{b.Ebb("topic", "list", "--sasl-user=app", "--sasl-mechanism=PLAIN").WithEnv(password), 2, "in the clear"},
		{b.Ebb("topic", "list", "--sasl-user=app", "--sasl-password-file", harness.PasswordOf("app")), 2, "no such file"},
		{open.Ebb("topic", "list", "--tls"), 1, "leave out --tls"},
		{open.Ebb("topic", "list", "--sasl-user=app").WithEnv(password), 1, "--auth"},

		{harness.Ebb("user", "list", "--admin", b.HTTP), 1, "uses TLS"},
		{harness.Ebb("user", "list", "--admin", "https://"+b.HTTP), 1, "--tls-ca FILE"},
		{harness.Ebb("user", "list", "--admin", open.HTTP, "--tls"), 1, "has no TLS"},
		{harness.Ebb("user", "list", "--admin", open.Kafka), 1, "--http address"},
		{b.UserCommand("list", "--admin", "http://"+b.HTTP), 2, "write https://"},
		{b.UserCommand("list", "--admin", "https://a:"+harness.AdminToken+"@"+b.HTTP), 2, "--admin-token"},
		{b.UserCommand("list", "--admin-token="), 1, "EBB_ADMIN_TOKEN"},
		{b.UserCommand("list", "--admin-token", harness.AdminToken+"x"), 1, "missing or wrong"},
		{b.UserCommand("set", "app"), 2, "the password is missing"},
		{b.UserCommand("set", "app").WithInput(harness.SecretMark), 2, "8 to 256 bytes"},
		{b.UserCommand("set", "app", harness.PasswordOf("app")), 2, "too many arguments"},
		{b.UserCommand("set", "app", "--password="+harness.PasswordOf("app")), 2, "--password-file"},
		{b.UserCommand("set", "../app"), 2, "ASCII letters"},

		{open.Stack.ServeCommand("--admin-token", harness.SecretMark), 2, "--admin-token: want at least 16"},
		{open.Stack.ServeCommand("--tls-cert", b.CertFile), 2, "--tls-key: "},
		{open.Stack.ServeCommand("--tls-cert", b.CertFile, "--tls-key", b.CertFile), 2, "--tls-key: "},
	} {
		harness.WantNoSecret(t, "an error", test.command.Fails(t, test.code, test.advice))
	}
	harness.WantNoSecret(t, "help", b.UserCommand("set", "--help").WithEnv("EBB_PASSWORD="+harness.PasswordOf("app")).Succeeds(t))
	b.StopAndWantNoSecret()
}

func TestBothPortsFollowTheCertificateFiles(t *testing.T) {
	t.Parallel()
	b, renewed := harness.EmbeddedStack(t).StartSecured(), certstest.New(t, "renewed")
	b.AddUser("app", "client")
	open := b.ClientAs("PLAIN", "app", harness.PasswordOf("app"))
	ping := func() { // unlike Ping, this has only the one connection to use
		_, err := open.SeedBrokers()[0].Request(harness.Context(t), kmsg.NewPtrMetadataRequest())
		harness.Must(t, err)
	}
	ping()
	presents := func(pair certstest.Pair) bool {
		for _, address := range []string{b.Kafka, b.HTTP} {
			conn, err := (&tls.Dialer{Config: pair.Client()}).DialContext(harness.Context(t), "tcp", address)
			if err != nil {
				return false
			}
			conn.Close()
		}
		return true
	}

	certstest.Pair{Cert: renewed.Cert, Key: b.Pair.Key}.Write(t, filepath.Dir(b.CertFile))
	testenv.Eventually(t, "a warning", func() bool {
		harness.WantEqual(t, "the old certificate is served", presents(b.Pair), true)
		return strings.Contains(b.Logged(slog.LevelWarn), "keeping the last good TLS certificate")
	})
	renewed.Write(t, filepath.Dir(b.CertFile))
	testenv.Eventually(t, "the new certificate", func() bool { return presents(renewed) })
	ping()
	b.StopAndWantNoSecret()
}
