package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ebbstream/ebb/internal/units"
)

// unknownSize is shown to a user who may not describe the cluster, which Kafka's API for sizes needs.
const unknownSize = -1

func formatKnownSize(bytes int64) string {
	if bytes == unknownSize {
		return "-"
	}
	return units.FormatSize(bytes)
}

type topicSummary struct {
	Name       string `json:"name"`
	Partitions int    `json:"partitions"`
	Records    int64  `json:"records"`
	Bytes      int64  `json:"bytes"`
}

type topicDescription struct {
	Name       string             `json:"name"`
	Partitions []partitionSummary `json:"partitions"`
	Settings   map[string]setting `json:"settings"`
}

type partitionSummary struct {
	Partition int32 `json:"partition"`
	Start     int64 `json:"start"`
	End       int64 `json:"end"` // the offset of the next record
	Records   int64 `json:"records"`
	Bytes     int64 `json:"bytes"`
}

type topicListCmd struct{}

// Run lists the topics by name.
func (*topicListCmd) Run(ctx context.Context, con *console, parent *topicCmd) error {
	return parent.do(ctx, con, func(ctx context.Context, c *client) error {
		topics, err := c.summarizeTopics(ctx)
		if err != nil {
			return fmt.Errorf("list topics: %w", err)
		}
		if parent.JSON {
			return writeJSON(con.out, topics)
		}
		if len(topics) == 0 {
			con.notef("No topics yet. To create one: %s", c.suggest("topic", "create", "greetings"))
			return nil
		}
		rows := [][]string{{"TOPIC", "PARTITIONS", "RECORDS", "SIZE"}}
		for _, t := range topics {
			rows = append(rows, []string{t.Name, formatInt(t.Partitions), formatInt(t.Records), formatKnownSize(t.Bytes)})
		}
		return con.table(rows)
	})
}

func (c *client) summarizeTopics(ctx context.Context) ([]topicSummary, error) {
	starts, err := c.admin.ListStartOffsets(ctx)
	if err != nil {
		return nil, err
	}
	ends, err := c.admin.ListEndOffsets(ctx)
	if err != nil {
		return nil, err
	}
	sizeOf, err := c.partitionSizes(ctx, nil)
	if err != nil {
		return nil, err
	}
	topics := []topicSummary{}
	for _, name := range slices.Sorted(maps.Keys(starts)) {
		topic := topicSummary{Name: name, Partitions: len(starts[name])}
		for partition, start := range starts[name] {
			end := ends[name][partition]
			err = errors.Join(err, start.Err, end.Err)
			topic.Records += end.Offset - start.Offset
			topic.Bytes = max(topic.Bytes+sizeOf(topicPartition{name, partition}), unknownSize)
		}
		switch {
		case len(ends[name]) == 0 || errors.Is(err, kerr.UnknownTopicOrPartition):
			err = nil // deleted meanwhile
		case err != nil:
			return nil, fmt.Errorf("topic %q: %w", name, err)
		default:
			topics = append(topics, topic)
		}
	}
	return topics, nil
}

type topicPartition struct {
	topic     string
	partition int32
}

// partitionSizes reads the bytes in the given partitions, or in all for nil.
func (c *client) partitionSizes(ctx context.Context, partitions kadm.TopicsSet) (func(topicPartition) int64, error) {
	brokers, err := c.admin.DescribeAllLogDirs(ctx, partitions)
	sizes := map[topicPartition]int64{}
	for _, dirs := range brokers {
		err = errors.Join(err, dirs.Error())
		// Several brokers may report the same partition.
		dirs.EachPartition(func(p kadm.DescribedLogDirPartition) {
			key := topicPartition{p.Topic, p.Partition}
			sizes[key] = max(sizes[key], p.Size)
		})
	}
	switch {
	case isAuthorizationError(err):
		return func(topicPartition) int64 { return unknownSize }, nil
	case err != nil:
		return nil, fmt.Errorf("read sizes: %w", err)
	}
	return func(p topicPartition) int64 { return sizes[p] }, nil
}

type topicDescribeCmd struct {
	Topic string `arg:"" help:"Topic to describe."`
	All   bool   `help:"Also show Kafka's other settings that are at their defaults. JSON always has them."`
}

// Run prints the topic's partitions, then its settings.
func (cmd *topicDescribeCmd) Run(ctx context.Context, con *console, parent *topicCmd) error {
	return parent.do(ctx, con, func(ctx context.Context, c *client) error {
		topic, err := c.describeTopic(ctx, cmd.Topic)
		if err != nil {
			return err
		}
		if parent.JSON {
			return writeJSON(con.out, topic)
		}
		rows := [][]string{{"PARTITION", "START", "END", "RECORDS", "SIZE"}}
		for _, p := range topic.Partitions {
			rows = append(rows, []string{formatInt(p.Partition), formatInt(p.Start), formatInt(p.End), formatInt(p.Records), formatKnownSize(p.Bytes)})
		}
		rows = append(rows, nil, []string{"SETTING", "VALUE", "SOURCE"})
		for _, key := range slices.Sorted(maps.Keys(topic.Settings)) {
			if s := topic.Settings[key]; cmd.All || s.Source != "default" || isEssential(key) {
				rows = append(rows, []string{key, annotate(key, s.Value), s.Source})
			}
		}
		return con.table(rows)
	})
}

func (c *client) describeTopic(ctx context.Context, name string) (topicDescription, error) {
	topic := topicDescription{Name: name}
	starts, ends, err := c.bounds(ctx, name, nil)
	if err != nil {
		return topic, err
	}
	var partitions kadm.TopicsSet
	partitions.Add(name, ends.partitions()...)
	sizeOf, err := c.partitionSizes(ctx, partitions)
	if err != nil {
		return topic, err
	}
	for _, p := range ends.partitions() {
		topic.Partitions = append(topic.Partitions, partitionSummary{p, starts[p], ends[p], ends[p] - starts[p], sizeOf(topicPartition{name, p})})
	}
	if topic.Settings, err = c.topicSettings(ctx, name); isAuthorizationError(err) {
		c.con.notef("The settings are left out: they need the right describe-configs on the topic.")
		return topic, nil
	}
	return topic, err
}
