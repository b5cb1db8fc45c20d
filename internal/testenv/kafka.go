package testenv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// startKafka formats the directory and starts the broker. Its arguments are java, the class
// path and the text of server.properties.
const startKafka = `
printf '%s\n' "$3" >server.properties
printf '%s\n' handlers=java.util.logging.ConsoleHandler .level=SEVERE >logging.properties
quick='-XX:TieredStopAtLevel=1 -XX:+UseSerialGC' logging=-Djava.util.logging.config.file=logging.properties
"$1" $quick $logging -cp "$2" kafka.tools.StorageTool format --standalone -t RWJiIGNvbXBhdGliaWxpdA -c server.properties &&
echo $$ >pid &&
exec "$1" ${KAFKA_JVM_PERFORMANCE_OPTS:-$quick} $logging -Xms512m -Xmx2g -cp "$2" kafka.Kafka server.properties
`

// Kafka starts Apache Kafka as one node in KRaft mode, until the test ends, and returns its
// address. jars is the directory of its libraries. Each setting is a line of
// server.properties; the others have Kafka's defaults, as far as one node allows. Its JVM
// is set to start quickly, unless KAFKA_JVM_PERFORMANCE_OPTS has other options.
func Kafka(t testing.TB, jars string, settings ...string) (addr string) {
	t.Helper()
	return StartKafka(t, jars, settings...).Addr
}

// KafkaServer is a running Kafka, for those who measure it.
type KafkaServer struct {
	Addr, DataDir string
	PID           int
	// StartTime is what it took from the start of its JVM until it answered.
	StartTime time.Duration
}

// StartKafka is [Kafka] with more than the address.
func StartKafka(t testing.TB, jars string, settings ...string) KafkaServer {
	t.Helper()
	s := startKafkaWith(t, jars, func(string) string { return "" }, settings)
	path := filepath.Join(s.dir, "pid")
	text, readErr := os.ReadFile(path)
	info, statErr := os.Stat(path)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err = cmp.Or(readErr, statErr, err); err != nil {
		t.Fatalf("find Kafka's process: %v", err)
	}
	return KafkaServer{Addr: s.addr, DataDir: filepath.Join(s.dir, "data"), PID: pid, StartTime: time.Since(info.ModTime())}
}

// KafkaWithSCRAM is [Kafka] with a second listener, at which one user can log in with either
// SCRAM mechanism.
func KafkaWithSCRAM(t testing.TB, jars, user, password string, settings ...string) (addr, saslAddr string) {
	t.Helper()
	const module = ".sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;"
	addr = startKafkaWith(t, jars, func(host string) string {
		port, _ := freePort(host) // as for the controller's
		saslAddr = net.JoinHostPort(host, port)
		return ",SASL_PLAINTEXT://" + saslAddr
	}, append([]string{
		"listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT",
		"sasl.enabled.mechanisms=SCRAM-SHA-256,SCRAM-SHA-512",
		"listener.name.sasl_plaintext.scram-sha-256" + module,
		"listener.name.sasl_plaintext.scram-sha-512" + module,
	}, settings...)).addr
	client, err := kgo.NewClient(kgo.SeedBrokers(addr))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512} {
		altered, err := kadm.NewClient(client).AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{
			{User: user, Mechanism: mechanism, Iterations: 4096, Password: password},
		})
		if err = errors.Join(err, altered.Error()); err != nil {
			t.Fatalf("add a user to Kafka: %v", err)
		}
	}
	return addr, saslAddr
}

// startKafkaWith appends the result of moreListeners to the setting listeners.
func startKafkaWith(t testing.TB, jars string, moreListeners func(host string) string, settings []string) *server {
	t.Helper()
	java := Program(t, "java")
	if _, err := os.Stat(jars); err != nil {
		t.Fatalf("find Kafka's jars: %v", err)
	}
	return startOwn(t, serverSpec{
		name:       "kafka",
		stopSignal: "KILL",
		command: func(dir, host, port string) []string {
			controllerPort, _ := freePort(host) // without one the broker exits, and is started again
			controller := net.JoinHostPort(host, controllerPort)
			properties := append([]string{
				"process.roles=broker,controller",
				"node.id=1",
				"log.dirs=" + filepath.Join(dir, "data"),
				fmt.Sprintf("listeners=PLAINTEXT://%s,CONTROLLER://%s", net.JoinHostPort(host, port), controller) + moreListeners(host),
				"controller.listener.names=CONTROLLER",
				"controller.quorum.bootstrap.servers=" + controller,
				"offsets.topic.replication.factor=1",
				"transaction.state.log.replication.factor=1",
				"transaction.state.log.min.isr=1",
				"share.coordinator.state.topic.replication.factor=1",
				"share.coordinator.state.topic.min.isr=1",
			}, settings...)
			return []string{"/bin/sh", "-c", startKafka, "kafka", java, filepath.Join(jars, "*"), strings.Join(properties, "\n")}
		},
		probe: func(ctx context.Context, _, addr string) error {
			client, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.RequestRetries(0))
			if err != nil {
				return err
			}
			defer client.Close()
			brokers, err := kadm.NewClient(client).ListBrokers(ctx)
			if err == nil && len(brokers) == 0 {
				return fmt.Errorf("%s lists no broker yet", addr)
			}
			return err
		},
	})
}
