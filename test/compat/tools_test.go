package compat

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// toolClasses has the main class of each script kafka-NAME.sh, below org.apache.kafka.tools.
var toolClasses = map[string]string{
	"acls":                "AclCommand",
	"broker-api-versions": "BrokerApiVersionsCommand",
	"cluster":             "ClusterTool",
	"configs":             "ConfigCommand",
	"console-consumer":    "consumer.ConsoleConsumer",
	"console-producer":    "ConsoleProducer",
	"consumer-groups":     "consumer.group.ConsumerGroupCommand",
	"consumer-perf-test":  "ConsumerPerformance",
	"delete-records":      "DeleteRecordsCommand",
	"e2e-latency":         "EndToEndLatency",
	"features":            "FeatureCommand",
	"get-offsets":         "GetOffsetShell",
	"groups":              "GroupsCommand",
	"leader-election":     "LeaderElectionCommand",
	"log-dirs":            "LogDirsCommand",
	"producer-perf-test":  "ProducerPerformance",
	"reassign-partitions": "reassign.ReassignPartitionsCommand",
	"share-groups":        "consumer.group.ShareGroupCommand",
	"topics":              "TopicCommand",
	"transactions":        "TransactionsCommand",
	"verifiable-consumer": "VerifiableConsumer",
	"verifiable-producer": "VerifiableProducer",
}

// startTool starts a line such as "topics --list" against a broker.
func startTool(t *testing.T, broker, line, input string) *harness.Process {
	t.Helper()
	words := strings.Fields(line)
	name, args, bootstrap := words[0], words[1:], []string{"--bootstrap-server", broker}
	if name == "cluster" { // whose subcommands each have the option
		args = slices.Concat(args, bootstrap)
	} else {
		args = slices.Concat(bootstrap, args)
	}
	java := javaMain(t, filepath.Join(installedAt(t, "EBB_COMPAT_JARS"), "*"), "org.apache.kafka.tools."+toolClasses[name])
	java.Args = append(java.Args, args...)
	return java.WithInput(input).Start(t)
}

// toolFile returns the path of a new file for a tool to read.
func toolFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "input")
	harness.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// toolStep is one call of a tool. It must print the same for Kafka as for Ebb, and exit alike.
type toolStep struct {
	line, input string
	// want is a part of what it prints, with one space between words. If it is empty, the
	// tool must print nothing.
	want string
	// refused, if set, must be in either output, in place of the comparison: the two brokers
	// give the same error in words of their own.
	refused string
	exit    int
	// compare picks what is compared of an output, if not all of it.
	compare func(output string) string
}

// without leaves out of the comparison what matches pattern.
func without(pattern string) func(string) string {
	return func(output string) string { return regexp.MustCompile(pattern).ReplaceAllString(output, "") }
}

// only compares just what matches pattern.
func only(pattern string) func(string) string {
	return func(output string) string {
		return strings.Join(regexp.MustCompile(pattern).FindAllString(output, -1), "\n")
	}
}

// inAnyOrder compares the lines as a set.
func inAnyOrder(output string) string {
	return strings.Join(slices.Sorted(strings.SplitSeq(output, "\n")), "\n")
}

// toolDifferences is what no step compares.
var toolDifferences = regexp.MustCompile(strings.Join([]string{
	`127\.0\.0\.\d+(:\d+)?`,
	`TopicId: \S+`,
	`-[0-9a-f]{8}-[0-9a-f-]{27}`, `-[A-Z2-7]{26}`, // of a classic member's id
	`[\w-]{22} +/`, // one that the member chose, before its host
	// Ebb has no eligible leader replicas (KIP-966), so the tool prints N/A for them. For their
	// sake Kafka sets a cluster default.
	` N/A`,
	`min\.insync\.replicas=1( sensitive.*\n|,)?`,
	// Ebb lists a default under its cluster key. Kafka lists none where that key has no default.
	`(, )?DEFAULT_CONFIG:log\.retention\.ms=604800000`,
}, "|"))

// toolBrokers is one node of Kafka and one of Ebb, both with the id 1.
type toolBrokers struct {
	t     *testing.T
	kafka string
	ebb   *harness.Broker
}

func startToolBrokers(t *testing.T, kafkaSettings ...string) toolBrokers {
	onlyInCompat(t)
	t.Parallel()
	kafka := testenv.Kafka(t, installedAt(t, "EBB_COMPAT_JARS"), append(kafkaSettings, "group.initial.rebalance.delay.ms=0")...)
	return toolBrokers{t, kafka, harness.EmbeddedStack(t).Start("--broker-id=1", "--group-initial-delay=1ms")}
}

func (b toolBrokers) start(line, input string) (kafka, ebb *harness.Process) {
	b.t.Helper()
	return startTool(b.t, b.kafka, line, input), startTool(b.t, b.ebb.Kafka, line, input)
}

// run runs a script. Each step is a subtest, so that a failure shows only that step's errors.
func (b toolBrokers) run(script ...toolStep) {
	b.t.Helper()
	for _, step := range script {
		b.t.Run(strings.Fields(step.line)[0], func(t *testing.T) {
			t.Log(step.line)
			kafka, ebb := toolBrokers{t, b.kafka, b.ebb}.start(step.line, step.input)
			got, want := step.result(ebb), step.result(kafka)
			switch {
			case got != want:
				t.Errorf("for Ebb it printed:\n%s\nand for Kafka:\n%s", got, want)
			case step.want == "":
				harness.WantEqual(t, "output", got, "")
			default:
				harness.WantText(t, got, step.want)
			}
		})
	}
}

// result waits for the tool, and returns what is compared of its output.
func (s toolStep) result(p *harness.Process) string {
	p.T.Helper()
	p.T.Cleanup(func() {
		if p.T.Failed() {
			p.T.Logf("standard output:\n%s", &p.Stdout)
		}
	})
	p.WantExit(s.exit)
	if s.refused != "" {
		harness.WantText(p.T, p.Stdout.String()+p.Stderr.String(), s.refused)
		return ""
	}
	output := singleSpaced(toolDifferences.ReplaceAllString(p.Stdout.String(), ""))
	if s.compare != nil {
		output = singleSpaced(s.compare(output))
	}
	return output
}

// singleSpaced drops empty lines and the padding of columns.
func singleSpaced(text string) string {
	var lines []string
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) > 0 {
			lines = append(lines, strings.Join(words, " "))
		}
	}
	return strings.Join(lines, "\n")
}
