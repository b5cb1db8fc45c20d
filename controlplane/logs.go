package controlplane

import (
	"context"
	"errors"
	"fmt"

	"github.com/ebbstream/ebb/internal/catalog"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
)

// Errors of the calls that name a log.
var (
	ErrLogExists        = errors.New("the log exists")
	ErrUnknownLog       = errors.New("there is no such log")
	ErrOffsetOutOfRange = errors.New("the offset is out of range")
)

// Log is a log's name and policy.
type Log struct {
	Name   string
	Policy Policy
}

// CreateLog creates an empty log, or gives [ErrLogExists]. A name is 1 to 249 ASCII
// letters, digits, '.', '_' and '-'. There can be a million logs.
func (c *ControlPlane) CreateLog(ctx context.Context, name string, policy Policy) (err error) {
	defer wrap(&err, "create", name)
	values, err := policy.settings()
	if err := errors.Join(err, c.fence.Writable()); err != nil {
		return err
	}
	// A log is a topic of one partition.
	_, err = c.store.Topics.Create(ctx, meta.NewTopic{Name: name, Partitions: 1, Settings: values})
	return err
}

// Logs lists the logs, by name.
func (c *ControlPlane) Logs(ctx context.Context) ([]Log, error) {
	topics, err := c.store.Topics.List(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the logs: %w", err)
	}
	logs := make([]Log, len(topics))
	for i, topic := range topics {
		logs[i] = Log{Name: topic.Name, Policy: policyOf(topic.Settings)}
	}
	return logs, nil
}

// SetPolicy replaces a log's policy. Once it returns, nothing is trimmed by the old one.
func (c *ControlPlane) SetPolicy(ctx context.Context, name string, policy Policy) (err error) {
	defer wrap(&err, "set the policy of", name)
	values, err := policy.settings()
	if err != nil {
		return err
	}
	var update meta.Update
	for key, value := range values {
		update.Changes = append(update.Changes, settings.Change{Key: key, Value: value})
	}
	return c.change(ctx, name, func(topic *meta.Topic) error {
		return c.store.Topics.Configure(ctx, meta.Policy{Topic: topic.ID}, update)
	})
}

// Trim moves a log's start up to the offset before, whatever its policy. A start never
// moves back. An offset that is negative or past the end gives [ErrOffsetOutOfRange].
func (c *ControlPlane) Trim(ctx context.Context, name string, before int64) (err error) {
	defer wrap(&err, "trim", name)
	return c.change(ctx, name, func(topic *meta.Topic) error {
		if before >= 0 { // to DeleteRecords, -1 is the end
			_, err = c.store.Logs.DeleteRecords(ctx, topic.Logs[0], before)
		}
		if before < 0 || errors.Is(err, meta.ErrOffsetOutOfRange) {
			return fmt.Errorf("%w: got %d", ErrOffsetOutOfRange, before)
		}
		return err
	})
}

// DeleteLog deletes a log, and frees its name at once. The jobs then delete its objects.
func (c *ControlPlane) DeleteLog(ctx context.Context, name string) (err error) {
	defer wrap(&err, "delete", name)
	return c.change(ctx, name, func(topic *meta.Topic) error {
		defer c.sweep(ctx)
		return c.store.Topics.Delete(ctx, topic.ID)
	})
}

// change is use for a call that writes.
func (c *ControlPlane) change(ctx context.Context, name string, write func(*meta.Topic) error) error {
	if err := c.fence.Writable(); err != nil {
		return err
	}
	return c.use(ctx, name, write)
}

// use calls do with the topic of a log.
func (c *ControlPlane) use(ctx context.Context, name string, do func(*meta.Topic) error) error {
	topics, epoch, err := c.find(ctx, []catalog.Ref{{Name: name}})
	switch {
	case err != nil:
		return err
	case topics[0] == nil:
		return ErrUnknownLog
	}
	err = do(topics[0])
	if c.store.Cluster.LeaderEpoch() != epoch { // the ids may have been given out again
		return errFailedOver
	}
	return err
}

// find returns the topic of each ref or nil, and the leader epoch in which their ids hold.
func (c *ControlPlane) find(ctx context.Context, refs []catalog.Ref) (topics []*meta.Topic, epoch int32, err error) {
	epoch = c.store.Cluster.LeaderEpoch()
	if err := c.catalog.Refresh(ctx); err != nil {
		return nil, 0, err
	}
	topics, err = c.catalog.Find(ctx, refs)
	return topics, epoch, err
}

var errFailedOver = errors.New("the database has failed over meanwhile")

// wrap puts the operation and the log before *err, in this package's terms.
func wrap(err *error, verb, log string) {
	switch {
	case *err == nil:
		return
	case errors.Is(*err, meta.ErrTopicExists):
		*err = ErrLogExists
	case errors.Is(*err, meta.ErrUnknownTopic), errors.Is(*err, meta.ErrUnknownLog):
		*err = ErrUnknownLog
	case errors.Is(*err, meta.ErrEpochEnded):
		*err = errFailedOver
	case errors.Is(*err, meta.ErrInvalidTopicName):
		*err = errors.New("want a name of 1 to 249 ASCII letters, digits, '.', '_' and '-', other than '.' and '..'")
	}
	*err = fmt.Errorf("%s log %.250q: %w", verb, log, *err)
}
