package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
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

type topicAlterCmd struct {
	Topic      string   `arg:"" help:"Topic to change."`
	Partitions count    `example:"16" placeholder:"N" help:"New number of partitions. It can only grow."`
	Set        []pair   `sep:"none" example:"retention.ms=7d" placeholder:"KEY=VALUE" help:"A setting, such as retention.ms=7d or retention.bytes=1GiB. Repeat it for more."`
	Unset      []string `placeholder:"KEY" help:"Settings to inherit again."`
}

// Run checks the new partition count before it changes a setting, so that a
// refusal of either leaves the topic as it was.
func (cmd *topicAlterCmd) Run(ctx context.Context, con *console, parent *topicCmd) error {
	if cmd.Partitions == 0 && len(cmd.Set)+len(cmd.Unset) == 0 {
		return usagef("nothing to change: give --set, --unset or --partitions; for example --set retention.ms=7d")
	}
	if err := checkKeysDiffer(cmd.Set, cmd.Unset); err != nil {
		return err
	}
	return parent.do(ctx, con, func(ctx context.Context, c *client) error {
		partitions, err := c.countPartitions(ctx, cmd.Topic, false)
		if err != nil {
			return err
		}
		grows := cmd.Partitions > 0 && int(cmd.Partitions) != partitions
		if grows {
			err = cmd.grow(ctx, c, c.admin.ValidateUpdatePartitions)
		}
		if err == nil {
			err = cmd.configure(ctx, c)
		}
		if err == nil && grows {
			err = cmd.grow(ctx, c, c.admin.UpdatePartitions)
		}
		if err != nil {
			return wrapOperation("alter topic", cmd.Topic, err)
		}
		return parent.confirm(con, cmd.Topic, "altered", "")
	})
}

func (cmd *topicAlterCmd) grow(ctx context.Context, c *client, update func(context.Context, int, ...string) (kadm.CreatePartitionsResponses, error)) error {
	responses, err := update(ctx, int(cmd.Partitions), cmd.Topic)
	if err != nil {
		return err
	}
	response, err := responses.On(cmd.Topic, nil)
	if err != nil {
		return err
	}
	return c.topicError(cmd.Topic, response.Err, response.ErrMessage)
}

func (cmd *topicAlterCmd) configure(ctx context.Context, c *client) error {
	var changes []kadm.AlterConfig
	for _, setting := range cmd.Set {
		changes = append(changes, kadm.AlterConfig{Op: kadm.SetConfig, Name: setting.key, Value: new(plainValue(setting))})
	}
	for _, key := range cmd.Unset {
		changes = append(changes, kadm.AlterConfig{Op: kadm.DeleteConfig, Name: strings.TrimSpace(key)})
	}
	if len(changes) == 0 {
		return nil
	}
	responses, err := c.admin.AlterTopicConfigs(ctx, changes, cmd.Topic)
	if err != nil {
		return err
	}
	response, err := responses.On(cmd.Topic, nil)
	if err != nil {
		return err
	}
	return c.topicError(cmd.Topic, response.Err, response.ErrMessage)
}

type topicDeleteCmd struct {
	Topics   []string `arg:"" name:"topic" help:"Topics to delete."`
	IfExists bool     `help:"Succeed if a topic does not exist."`
}

// Run deletes each topic that it can.
func (cmd *topicDeleteCmd) Run(ctx context.Context, con *console, parent *topicCmd) error {
	return parent.do(ctx, con, func(ctx context.Context, c *client) error {
		var failed error
		for _, topic := range cmd.Topics {
			deleted, err := c.admin.DeleteTopic(ctx, topic)
			switch {
			case err == nil:
				err = parent.confirm(con, topic, "deleted", "")
			case cmd.IfExists && errors.Is(err, kerr.UnknownTopicOrPartition):
				err = parent.confirm(con, topic, "absent", " already")
			default:
				err = wrapOperation("delete topic", topic, c.topicError(topic, err, deleted.ErrMessage))
			}
			failed = errors.Join(failed, err)
		}
		return failed
	})
}
