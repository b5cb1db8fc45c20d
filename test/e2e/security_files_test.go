package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/ebbstream/ebb/internal/certs/certstest"
	"github.com/ebbstream/ebb/test/harness"
)

func TestAPasswordFileWorksAsItWasSavedOrItsFaultIsNamed(t *testing.T) {
	t.Parallel()
	b := harness.SharedStack(t).StartSecured()
	password := harness.PasswordOf("app")
	file := func(text string) string { return certstest.File(t, []byte(text)) }
	login := func(passwordFile string) harness.Command {
		return b.Ebb("topic", "list", "--tls-ca", b.CertFile, "--sasl-user=app", "--sasl-password-file", passwordFile)
	}
	utf16 := certstest.UTF16(t, []byte(password+"\n"))
	b.AddUser("app", "client")
	for _, bad := range []struct {
		text, cause string
		code        int
	}{
		{password + " \n", "begins or ends with white space", 1},
		{password + "\nsecond line\n", "one line", 1},
		{string(utf16[2:]), "UTF-16 without a byte order mark", 2},
	} {
		harness.WantNoSecret(t, bad.cause, login(file(bad.text)).Fails(t, bad.code, bad.cause))
	}
	login(file(string(utf16))).Succeeds(t)
	b.UserCommand("set", "app").WithInput(string(utf16)).Succeeds(t)
	login(file(password + "\n  \n")).Succeeds(t)

	// A space can be part of a password, so it is kept.
	spaced := file(password + " \r\n")
	_, stderr := b.UserCommand("set", "app", "--password-file", spaced).Run(t, 0)
	harness.WantText(t, stderr, "begins or ends with white space")
	harness.WantNoSecret(t, "the warning", stderr)
	login(spaced).Succeeds(t)
	harness.Must(t, b.ClientAs("PLAIN", "app", password+" ").Ping(harness.Context(t)))
}

func TestCertificateFilesWorkAsTheyWereSavedOrTheirFaultIsNamed(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	leaf, authority := certstest.Chain(t, "broker")
	damaged := certstest.ReplaceLine(authority, 3, "*\n")
	flags := func(cert, key []byte) []string {
		return []string{"--tls-cert", certstest.File(t, cert), "--tls-key", certstest.File(t, key)}
	}
	s.ServeCommand(flags(leaf.Cert, certstest.Encrypt(t, leaf.Key, harness.SecretMark))...).Fails(t, 2, "--tls-key: ", "is encrypted")
	s.ServeCommand("--control-plane", strings.Replace(s.Database, "disable", "verify-full&sslrootcert=missing.pem", 1)).
		Fails(t, 2, "sslrootcert: ", "missing.pem: no such file")
	s.ServeCommand(flags(slices.Concat(leaf.Cert, damaged, authority), leaf.Key)...).Fails(t, 2, "--tls-cert: ", "is damaged")

	b := s.Start(flags(certstest.UTF16(t, slices.Concat(leaf.Cert, authority)), certstest.UTF16(t, leaf.Key))...)
	trusting := func(authorities []byte) harness.Command {
		return b.Ebb("topic", "list", "--tls-ca", certstest.File(t, authorities))
	}
	trusting(certstest.UTF16(t, authority)).Succeeds(t)
	trusting(certstest.DER(authority)).Fails(t, 2, "--tls-ca: ", "in PEM format: convert DER")
	trusting(slices.Concat(damaged, certstest.New(t, "other").Cert)).Fails(t, 2, "--tls-ca: ", "line 1 is damaged")
	b.Stop()
}
