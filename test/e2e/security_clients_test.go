package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/xdg-go/scram"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

var mechanisms = []string{"SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN"}

// withEachMechanism gives test a user "app" and a topic named after the mechanism.
func withEachMechanism(t *testing.T, s *harness.Stack, test func(b harness.SecuredBroker, mechanism string)) {
	b := s.StartSecured()
	b.AddUser("root", "admin")
	b.AddUser("app", "client")
	for _, mechanism := range mechanisms {
		b.EbbAs("root", "topic", "create", mechanism, "--sasl-mechanism", mechanism).Succeeds(t)
		test(b, mechanism)
	}
	b.StopAndWantNoSecret()
}

// badLogins are a wrong password and an unknown user.
var badLogins = map[string]string{"app": harness.PasswordOf("root"), "nobody": harness.PasswordOf("app")}

func TestFranzGoLogsInWithEachMechanism(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		withEachMechanism(t, s, func(b harness.SecuredBroker, mechanism string) {
			client := b.ClientAs(mechanism, "app", harness.PasswordOf("app"), kgo.DefaultProduceTopic(mechanism), kgo.ConsumeTopics(mechanism))
			defer client.Close()
			harness.Must(t, client.ProduceSync(harness.Context(t), kgo.StringRecord("hello")).FirstErr())
			harness.WantEqual(t, mechanism, asLines(client.PollFetches(harness.Context(t)).Records()), "hello\n")

			for user, password := range badLogins {
				if err := b.ClientAs(mechanism, user, password).Ping(harness.Context(t)); !errors.Is(err, kerr.SaslAuthenticationFailed) {
					t.Errorf("%s as %s: got %v", mechanism, user, err)
				}
			}
		})
	})
}

// saramaSCRAM is the adapter that sarama leaves to its users.
type saramaSCRAM struct {
	*scram.ClientConversation
	hash scram.HashGeneratorFcn
}

func (s *saramaSCRAM) Begin(user, password, actAs string) error {
	client, err := s.hash.NewClient(user, password, actAs)
	if err == nil {
		s.ClientConversation = client.NewConversation()
	}
	return err
}

func saramaAs(b harness.SecuredBroker, mechanism string, handshake int16, user, password string) (sarama.Client, error) {
	config := sarama.NewConfig()
	config.Producer.Return.Successes, config.Metadata.Retry.Max = true, 0
	config.Net.TLS.Enable, config.Net.TLS.Config = true, b.Pair.Client()
	config.ApiVersionsRequest = handshake != sarama.SASLHandshakeV0
	login := &config.Net.SASL
	login.Enable, login.Version, login.Mechanism, login.User, login.Password = true, handshake, sarama.SASLMechanism(mechanism), user, password
	login.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient {
		if mechanism == "SCRAM-SHA-512" {
			return &saramaSCRAM{hash: scram.SHA512}
		}
		return &saramaSCRAM{hash: scram.SHA256}
	}
	return sarama.NewClient([]string{b.Kafka}, config)
}

func TestSaramaLogsInWithEachMechanismAndHandshake(t *testing.T) {
	t.Parallel()
	withEachMechanism(t, harness.EmbeddedStack(t), func(b harness.SecuredBroker, mechanism string) {
		for _, handshake := range []int16{sarama.SASLHandshakeV0, sarama.SASLHandshakeV1} {
			client, err := saramaAs(b, mechanism, handshake, "app", harness.PasswordOf("app"))
			harness.Must(t, err)
			value := fmt.Sprint("handshake v", handshake)
			harness.WantEqual(t, mechanism, echoThroughSarama(t, client, mechanism, value), value)
			admin, err := sarama.NewClusterAdminFromClient(client)
			harness.Must(t, err)
			if err := admin.DeleteTopic(mechanism); !errors.Is(err, sarama.ErrTopicAuthorizationFailed) {
				t.Errorf("a client deletes a topic: got %v", err)
			}
			harness.Must(t, admin.Close())

			for user, password := range badLogins {
				_, err := saramaAs(b, mechanism, handshake, user, password)
				if err == nil || handshake == sarama.SASLHandshakeV1 && !errors.Is(err, sarama.ErrSASLAuthenticationFailed) {
					t.Errorf("%s with %s as %s: got %v", mechanism, value, user, err)
				}
			}
		}
	})
}

func echoThroughSarama(t *testing.T, client sarama.Client, topic, value string) string {
	producer, err := sarama.NewSyncProducerFromClient(client)
	harness.Must(t, err)
	defer producer.Close()
	partition, offset, err := producer.SendMessage(&sarama.ProducerMessage{Topic: topic, Value: sarama.StringEncoder(value)})
	harness.Must(t, err)

	consumer, err := sarama.NewConsumerFromClient(client)
	harness.Must(t, err)
	defer consumer.Close()
	messages, err := consumer.ConsumePartition(topic, partition, offset)
	harness.Must(t, err)
	defer messages.Close()
	select {
	case message := <-messages.Messages():
		return string(message.Value)
	case <-harness.Context(t).Done():
		return "nothing"
	}
}

func TestKcatLogsInWithEachMechanism(t *testing.T) {
	t.Parallel()
	withEachMechanism(t, harness.EmbeddedStack(t), func(b harness.SecuredBroker, mechanism string) {
		kcat := func(user, password string, args ...string) harness.Command {
			return b.Kcat(append(args, "-t", mechanism, "-X", "security.protocol=SASL_SSL", "-X", "ssl.ca.location="+b.CertFile,
				"-X", "sasl.mechanism="+mechanism, "-X", "sasl.username="+user, "-X", "sasl.password="+password)...)
		}
		kcat("app", harness.PasswordOf("app"), "-P").WithInput("hello\n").Succeeds(t)
		harness.WantEqual(t, mechanism, kcat("app", harness.PasswordOf("app"), "-C", "-c", "1").Succeeds(t), "hello\n")
		for user, password := range badLogins {
			refused := kcat(user, password, "-L", "-m", "90").Start(t)
			testenv.Eventually(t, "kcat to show the refusal", func() bool {
				return strings.Contains(refused.Stderr.String(), "wrong user name or password")
			})
			refused.Kill()
		}
	})
}
