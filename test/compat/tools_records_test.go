package compat

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

// verifiableEvents renders the events of the verifiable consumer, less how the records were
// split among polls.
func verifiableEvents(output string) string {
	var (
		events    []string
		committed = map[string]int64{}
	)
	for line := range strings.Lines(output) {
		var event struct {
			Name, Value string
			Success     bool
			Offsets     []struct {
				Topic             string
				Partition, Offset int64
			}
		}
		switch err := json.Unmarshal([]byte(line), &event); {
		case err != nil:
			events = append(events, line)
		case event.Name == "offsets_committed" && event.Success:
			for _, o := range event.Offsets {
				committed[fmt.Sprint(o.Topic, "-", o.Partition)] = o.Offset
			}
		case event.Name == "record_data":
			events = append(events, event.Value)
		case event.Name != "records_consumed":
			events = append(events, event.Name)
		}
	}
	return fmt.Sprint(events, committed)
}

func TestCompatToolsWriteReadAndDeleteRecords(t *testing.T) {
	b := startToolBrokers(t)
	deletion := func(offset int) string {
		return "delete-records --offset-json-file " + toolFile(t, fmt.Sprintf(`{"version":1,"partitions":[{"topic":"orders","partition":0,"offset":%d}]}`, offset))
	}
	const (
		printAll = " --formatter-property print.key=true --formatter-property print.headers=true --formatter-property print.offset=true"
		logDirs  = "log-dirs --describe --broker-list 1 --topic-list orders"
	)
	b.run([]toolStep{
		{line: "topics --create --topic orders --config retention.ms=-1", want: "Created topic orders."},
		{line: "topics --create --topic idle --partitions 2", want: "Created topic idle."},
		{
			line:    "verifiable-producer --topic orders --max-messages 5 --acks -1 --message-create-time 1700000000000",
			compare: only(`"name":"\w+"|"(value|offset|sent|acked)":[^,}]+`), want: `"acked":5`,
		},
		{
			line:  "console-producer --topic orders --sync --compression-codec zstd --reader-property parse.key=true --reader-property parse.headers=true",
			input: "h:1\ta\tone\nh:2\tb\ttwo\n",
		},
		{line: "console-consumer --topic orders --partition 0 --offset 5 --max-messages 2" + printAll, want: "Offset:5 h:1 a one\nOffset:6 h:2 b two"},
		{line: "console-consumer --include ord.* --from-beginning --max-messages 7 --isolation-level read_committed", want: "0\n1\n2\n3\n4\none\ntwo"},
		{line: "console-consumer --topic __consumer_offsets --partition 0 --offset latest --timeout-ms 1000", refused: "Processed a total of 0 messages"},
		{line: "console-producer --topic __consumer_offsets --sync", input: "value\n", exit: 1, refused: "InvalidTopicException"},
		{line: "topics --list", want: "__consumer_offsets\nidle\norders"},
		{line: "topics --list --exclude-internal", want: "idle\norders"},
		{
			line: "topics --describe --topic __consumer_offsets", want: "PartitionCount: 50",
			// The tool prints settings in the order of a hash table of all that the broker has.
			compare: func(output string) string {
				return inAnyOrder(strings.NewReplacer("Configs: ", "\n", ",", "\n").Replace(output))
			},
		},

		{line: logDirs, compare: without(`"logDir":"[^"]+"|"size":[1-9]\d*`), want: `{"partition":"orders-0",,"offsetLag":0,"isFuture":false}`},
		{line: deletion(2), want: "partition: orders-0 low_watermark: 2"},
		{line: deletion(8), refused: "OffsetOutOfRangeException"},
		{line: "get-offsets --exclude-internal-topics", want: "idle:0:0\nidle:1:0\norders:0:7"},
		{line: "get-offsets --topic-partitions orders:0,idle:1 --time earliest", want: "idle:1:0\norders:0:2"},
		{line: "get-offsets --topic orders --time max-timestamp", want: "orders:0:6"},
		{line: "get-offsets --topic orders --time 1750000000000", want: "orders:0:5"},
		{line: "get-offsets --topic orders --time 9000000000000"},
		{line: "get-offsets --topic orders --time earliest-local", want: "orders:0:2"},
		{line: "get-offsets --topic orders --time latest-tiered"},
		{line: "get-offsets --topic orders --time earliest-pending-upload"},
		{line: "get-offsets --topic missing", exit: 1, refused: "Could not match any topic-partitions"},
		{line: deletion(-1), want: "partition: orders-0 low_watermark: 7"},
	}...)
}

func TestCompatToolsMeasurePerformance(t *testing.T) {
	b := startToolBrokers(t)
	b.run([]toolStep{
		{line: "topics --create --topic load --partitions 4", want: "Created topic load."},
		{
			line:    "producer-perf-test --topic load --num-records 20000 --record-size 512 --throughput -1 --command-property acks=all",
			compare: only(`20000 records sent|99\.9th|Exception`), want: "20000 records sent\n99.9th",
		},
		{line: "consumer-perf-test --topic load --num-records 20000 --hide-header --timeout 60000", compare: only(`, (9\.7656|20000),`), want: ", 9.7656,\n, 20000,"},
		{line: "e2e-latency --topic load --num-records 20 --producer-acks all --record-size 100", compare: without(`[\d.]+`), want: "Percentiles:"},
	}...)
}
