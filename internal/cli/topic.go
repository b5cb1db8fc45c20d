package cli

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
)

// clusterDefault leaves a partition count or a replication factor to the cluster.
const clusterDefault = -1

type topicCmd struct {
	List     topicListCmd     `cmd:"" help:"List topics with their sizes."`
	Create   topicCreateCmd   `cmd:"" help:"Create a topic."`
	Describe topicDescribeCmd `cmd:"" help:"Show a topic's partitions, offsets, sizes and settings."`
	Alter    topicAlterCmd    `cmd:"" help:"Change a topic's settings, or add partitions."`
	Delete   topicDeleteCmd   `cmd:"" help:"Delete topics with all their records."`
	Trim     topicTrimCmd     `cmd:"" help:"Delete a topic's oldest records."`

	jsonFlag
	clientFlags
}

// confirm reports what became of a topic: "created", "altered" and so on.
func (t *topicCmd) confirm(con *console, topic, result, detail string) error {
	if t.JSON {
		return writeJSON(con.out, map[string]string{"name": topic, "result": result})
	}
	return con.printf("Topic %s %s%s.", topic, result, detail)
}

// topicPreview is the result of a dry run.
type topicPreview struct {
	Name   string `json:"name"`
	Result string `json:"result"` // would_delete, would_alter or absent
	loss
}

type topicCreateCmd struct {
	Topic       string `arg:"" help:"Name of the new topic."`
	Partitions  count  `example:"16" placeholder:"N" help:"Number of partitions (default: the cluster's num.partitions)."`
	Set         []pair `sep:"none" example:"retention.ms=7d" placeholder:"KEY=VALUE" help:"A setting, such as retention.ms=7d or retention.bytes=1GiB. Repeat it for more."`
	IfNotExists bool   `help:"Succeed, changing nothing, if the topic exists."`
}

// Run creates the topic.
func (cmd *topicCreateCmd) Run(ctx context.Context, con *console, parent *topicCmd) error {
	partitions := int32(clusterDefault)
	if cmd.Partitions > 0 {
		partitions = int32(cmd.Partitions)
	}
	if err := checkKeysDiffer(cmd.Set, nil); err != nil {
		return err
	}
	settings := map[string]*string{}
	for _, setting := range cmd.Set {
		settings[setting.key] = new(plainValue(setting))
	}
	return parent.do(ctx, con, func(ctx context.Context, c *client) error {
		created, err := c.admin.CreateTopic(ctx, partitions, clusterDefault, settings, cmd.Topic)
		if cmd.IfNotExists && errors.Is(err, kerr.TopicAlreadyExists) {
			return parent.confirm(con, cmd.Topic, "exists", " already")
		}
		if err != nil {
			return wrapOperation("create topic", cmd.Topic, c.topicError(cmd.Topic, err, created.ErrMessage))
		}
		if created.NumPartitions < 0 { // the user may not see its settings
			return parent.confirm(con, cmd.Topic, "created", "")
		}
		return parent.confirm(con, cmd.Topic, "created", " with "+plural(created.NumPartitions, "partition"))
	})
}
