package testenv

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// startKafka formats the directory and starts the broker. Its arguments are java, the class
// path and the text of server.properties.
const startKafka = `
printf '%s\n' "$3" >server.properties
"$1" -XX:TieredStopAtLevel=1 -cp "$2" kafka.tools.StorageTool format --standalone -t RWJiIGNvbXBhdGliaWxpdA -c server.properties &&
exec "$1" -Xmx2g -XX:+UseSerialGC -cp "$2" kafka.Kafka server.properties
`

// Kafka starts Apache Kafka as one node in KRaft mode, until the test ends, and returns its
// address. jars is the directory of its libraries. Each setting is a line of
// server.properties; the others have Kafka's defaults, as far as one node allows.
func Kafka(t testing.TB, jars string, settings ...string) (addr string) {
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
				fmt.Sprintf("listeners=PLAINTEXT://%s,CONTROLLER://%s", net.JoinHostPort(host, port), controller),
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
	}).addr
}
