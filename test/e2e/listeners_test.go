package e2e

import (
	"crypto/tls"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/certs/certstest"
	"github.com/ebbstream/ebb/internal/oauth/oauthtest"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

func TestEachListenerNamesOnlyItsOwnAddresses(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	first := s.Start("--broker-id=1", "--listener=OUTSIDE://127.0.0.1:0", "--listener=far://127.0.0.1:0?advertise=far.invalid:1")
	second, without := s.Start("--broker-id=2", "--listener=outside://127.0.0.1:0"), s.Start("--broker-id=3")
	first.CreateTopic("orders", 12)
	ask := func(address string) *kgo.Broker { return first.Client(kgo.SeedBrokers(address)).SeedBrokers()[0] }
	for address, want := range map[string][]string{
		first.Kafka:               {first.Kafka, second.Kafka, without.Kafka},
		first.Listener("OUTSIDE"): {first.Listener("OUTSIDE"), second.Listener("outside")},
		first.Listener("far"):     {"far.invalid:1"},
	} {
		metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(harness.Context(t), ask(address))
		harness.Must(t, err)
		cluster, err := kmsg.NewPtrDescribeClusterRequest().RequestWith(harness.Context(t), ask(address))
		harness.Must(t, err)
		var named []string
		for i, b := range metadata.Brokers {
			named = append(named, fmt.Sprint(b.Host, ":", b.Port))
			harness.WantEqual(t, "in DescribeCluster", fmt.Sprint(cluster.Brokers[i].Host, ":", cluster.Brokers[i].Port), named[i])
		}
		harness.WantEqual(t, "brokers", fmt.Sprint(named), fmt.Sprint(want))
		for _, p := range metadata.Topics[0].Partitions {
			harness.WantEqual(t, "the leader is listed", int(p.Leader) <= len(want), true)
		}
		for kind := range int8(2) {
			found, err := (&kmsg.FindCoordinatorRequest{CoordinatorType: kind, CoordinatorKeys: strings.Split("abcdefghijklmnop", "")}).RequestWith(harness.Context(t), ask(address))
			harness.Must(t, err)
			for _, c := range found.Coordinators {
				// A group's coordinator is the same for all listeners, and may lack this one.
				if !slices.Contains(want, fmt.Sprint(c.Host, ":", c.Port)) && (kind != 0 || len(want) == 3 || c.ErrorCode != kerr.CoordinatorNotAvailable.Code) {
					t.Errorf("%s names the coordinator %+v", address, c)
				}
			}
		}
	}
}

func TestAListenerThatWouldBeOpenOrUselessIsRefused(t *testing.T) {
	t.Parallel()
	s := harness.EmbeddedStack(t)
	for flags, cause := range map[string]string{
		"--auth --listener=OUT://192.0.2.1:1":                       "--listener: OUT: 192.0.2.1:1 is not a loopback address",
		"--listener=A://127.0.0.1:0 --listener=a://127.0.0.1:0":     "two have the name a",
		"--listener=A://127.0.0.1:0?tls=true":                       "set --tls-cert and --tls-key",
		"--listener=A://127.0.0.1:0?auth=scram":                     "want none, sasl or mtls",
		"--listener=A://127.0.0.1:0?auth=mtls&tls-cert=a&tls-key=b": "auth=mtls needs --tls-client-ca",
		"--tls-client-ca=ca.pem":                                    "--tls-client-ca: no listener would use it",
		"--auth --oauth-issuer=https://a.invalid":                   "both --oauth-issuer",
		"--oauth-issuer=https://a.invalid --oauth-audience=ebb":     "no listener would use it: set --auth",
		"--auth --oauth-issuer=http://a.invalid --oauth-audience=a": "neither https:// nor on loopback",
		"--admin-token-file=" + certstest.File(t, []byte("\n")):     "--admin-token-file: the file has 0 words",
		"--admin-token-file=" + certstest.File(t, []byte("short")):  "at least 16",
	} {
		s.ServeCommand(strings.Fields(flags)...).Fails(t, 2, cause)
	}
	file := certstest.File(t, []byte("\nzone: a b\n"))
	s.ServeCommand("--config", file).Fails(t, 2, "--zone ("+file+", line 2)")
}

func TestOneBrokerFromAFileTakesCertificatesAndTokensOnListenersOfTheirOwn(t *testing.T) {
	t.Parallel()
	issuer, server := oauthtest.Start(t), certstest.New(t, "broker")
	ann, authority := certstest.Chain(t, "ann")
	stranger, nextAuthority := certstest.Chain(t, "ann")
	serverCert, serverKey := server.Write(t, t.TempDir())
	authorities, token := certstest.File(t, authority), certstest.File(t, certstest.UTF16(t, []byte(harness.AdminToken+"\n")))
	b := harness.EmbeddedStack(t).Start("--config", certstest.File(t, fmt.Appendf(nil, `
listener:
  - CERTS://127.0.0.1:0?auth=mtls&tls-cert=%[1]s&tls-key=%[2]s
  - TOKENS://127.0.0.1:0?auth=sasl&tls-cert=%[1]s&tls-key=%[2]s
tls-client-ca: %s
oauth-issuer: %s
oauth-audience: %s
admin-token-file: %s
`, serverCert, serverKey, authorities, issuer.URL, oauthtest.Audience, token)))
	b.CreateTopic("orders", 1)
	cli(b, "acl list").Fails(t, 1, "--admin-token-file")
	admin := func(line string) string { return cli(b, line+" --admin-token-file="+token).Succeeds(t) }
	admin("acl allow ann write --topic orders")
	admin("acl allow svc|1 read --topic orders")

	on := func(listener, line string) harness.Command {
		return cli(b, line+" --tls-ca="+serverCert+" --brokers="+b.Listener(listener)).WithInput("1\n")
	}
	certificate := func(p certstest.Pair) string {
		return " --tls-client-cert=" + certstest.File(t, slices.Concat(p.Cert, p.Key))
	}
	bearer := func(token string) string { return " --oauth-token-file=" + certstest.File(t, []byte(token+"\n")) }
	on("CERTS", "produce orders"+certificate(ann)).Succeeds(t)
	on("CERTS", "topic create new"+certificate(ann)).Fails(t, 1, "the user ann does not have")
	on("CERTS", "topic list").Fails(t, 1, "--tls-client-cert")
	on("CERTS", "topic list"+certificate(stranger)).Fails(t, 1, "--tls-client-cert")
	on("TOKENS", "topic list"+certificate(ann)).Fails(t, 1, "--sasl-user")
	harness.WantEqual(t, "records", on("TOKENS", "consume orders"+bearer(issuer.Token("svc|1", time.Hour))).Succeeds(t), "1\n")
	harness.WantText(t, withOneSpace(on("TOKENS", "topic describe orders"+bearer(issuer.Token("svc|1", time.Hour))).Succeeds(t)), "0 0 1 1 - SETTING")
	on("TOKENS", "topic list"+bearer(issuer.Token("svc|1", -time.Hour))).Fails(t, 1, "has expired")
	cli(b, "consume orders").Fails(t, 1, "acl list")

	harness.WantText(t, admin("user set ann --role admin --external --keep-password"), "admin (external)")
	issuer.Rotate()
	on("TOKENS", "topic create new"+bearer(issuer.Token("ann", time.Hour))).Succeeds(t)
	on("CERTS", "topic delete new"+certificate(ann)).Succeeds(t)

	harness.Must(t, os.WriteFile(authorities, nextAuthority, 0o600))
	logsIn := func(p certstest.Pair) bool {
		config := server.Client()
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &p.Server(t).Certificates[0], nil }
		client := b.Client(kgo.SeedBrokers(b.Listener("CERTS")), kgo.DialTLSConfig(config))
		defer client.Close()
		return client.Ping(harness.Context(t)) == nil
	}
	testenv.Eventually(t, "the new authority to count", func() bool { return logsIn(stranger) })
	harness.WantEqual(t, "the old one counts", logsIn(ann), false)
	harness.WantEqual(t, "a token is in the log", regexp.MustCompile(`eyJ|`+harness.SecretMark).MatchString(b.Stderr.String()), false)
}

func TestTheMainListenerTakesCertificatesIfNoOtherDoes(t *testing.T) {
	t.Parallel()
	ann, authority := certstest.Chain(t, "ann")
	serverCert, serverKey := certstest.New(t, "broker").Write(t, t.TempDir())
	cert, key := ann.Write(t, t.TempDir())
	for _, flag := range []string{"--auth=false", "--auth"} {
		b := harness.EmbeddedStack(t).Start(flag, "--tls-cert", serverCert, "--tls-key", serverKey, "--tls-client-ca", certstest.File(t, authority))
		ebb := func(line string) harness.Command {
			return cli(b, line).WithEnv("EBB_TLS_CA="+serverCert, "EBB_PASSWORD=long enough", "EBB_SASL_PASSWORD=long enough")
		}
		ebb("user set bob --role admin").Succeeds(t)
		ebb("topic list").Fails(t, 1)
		ebb("topic create t --tls-client-cert="+cert+" --tls-client-key="+key).Fails(t, 1, "the user ann")
		ebb("topic create t --sasl-user=bob").Run(t, map[string]int{"--auth=false": 1}[flag])
	}
}
