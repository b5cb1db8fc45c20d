package main

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/broker"
	"github.com/ebbstream/ebb/scheduler"
)

// statements sends a record for each of these accounts, which are sorted. Its cursor is the
// last account that has had one. After a crash that account's successor may get two.
type statements []string

func (accounts statements) Run(ctx context.Context, cycle *scheduler.Cycle) (result scheduler.Result, err error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(broker.FromContext(ctx).Addr()), kgo.DefaultProduceTopic("statements"), kgo.AllowAutoTopicCreation())
	if err != nil {
		return result, err
	}
	defer client.Close()

	done := string(cycle.Cursor())
	for _, account := range accounts {
		if account <= done {
			continue
		}
		if result.More = cycle.ShouldYield(); result.More {
			break
		}
		if err := client.ProduceSync(ctx, kgo.KeyStringRecord(account, cycle.Tick().Format(time.DateOnly))).FirstErr(); err != nil {
			return result, fmt.Errorf("send the statement of %s: %w", account, err)
		}
		if err := cycle.SaveCursor(ctx, []byte(account)); err != nil {
			return result, err
		}
		result.Items++
	}
	return result, nil
}
