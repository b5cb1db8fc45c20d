package kafka

import (
	"context"

	"github.com/ebbstream/ebb/internal/acl"
	"github.com/ebbstream/ebb/internal/auth"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/quota"
)

// ControlPlane is what a [Server] needs of the like-named parts of [metastore.Store], and of [auth.Store].
type ControlPlane struct {
	Cluster interface {
		LeaderEpoch() int32
		NewProducerID(ctx context.Context) (int64, error)
	}
	Topics interface {
		Create(ctx context.Context, spec meta.NewTopic) (meta.Topic, error)
		Grow(ctx context.Context, id meta.TopicID, partitions int, dryRun bool) error
		Delete(ctx context.Context, id meta.TopicID) error
		SetReplicationFactor(ctx context.Context, id meta.TopicID, factor int16) error
		InternalInUse(ctx context.Context) ([]string, error)
		Configure(ctx context.Context, policy meta.Policy, update meta.Update) error
	}
	Logs interface {
		Bounds(ctx context.Context, ids []meta.LogID) (map[meta.LogID]meta.Bounds, error)
		DeleteRecords(ctx context.Context, id meta.LogID, before int64) (start int64, err error)
		EpochEnds(ctx context.Context, asked []meta.LogEpoch) (map[meta.LogEpoch]int64, error)
		OffsetByAppendTime(ctx context.Context, id meta.LogID, q meta.AppendTimeQuery) (int64, error)
	}
	Transactions interface {
		List(ctx context.Context, onlyOpen bool, after string, limit int) (page []meta.Transaction, now int64, err error)
		Describe(ctx context.Context, id string) (meta.DescribedTransaction, error)
		Producers(ctx context.Context, log meta.LogID, limit int) ([]meta.ActiveProducer, error)
	}
	Groups interface {
		Offsets(ctx context.Context, group string, ids []meta.LogID) (map[meta.LogID]meta.Offset, error)
		AllOffsets(ctx context.Context, group string) ([]meta.PartitionOffset, error)
	}
	Access interface {
		AddRules(ctx context.Context, rules []acl.Rule) error
		DeleteRules(ctx context.Context, rules []acl.Rule) error
		SetQuota(ctx context.Context, change quota.Change) (before, after quota.Rates, err error)
		SetCredentials(ctx context.Context, name string, credentials map[auth.Mechanism]auth.Credential) error
	}
}
