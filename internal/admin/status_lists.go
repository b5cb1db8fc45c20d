package admin

import (
	"context"
	"net/http"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/catalog"
	"github.com/ebbstream/ebb/internal/groups"
	"github.com/ebbstream/ebb/internal/reports"
)

func newTopicRanker(source *reports.Reports) *ranker[reports.TopicSize] {
	return newRanker(source.TopicSizes, func(t reports.TopicSize) (string, int64) { return t.Name, t.Bytes })
}

func newGroupRanker(source *reports.Reports) *ranker[reports.GroupLag] {
	step := func(ctx context.Context, after int64, limit int) ([]reports.GroupLag, int64, error) {
		return source.GroupLags(ctx, after, limit, groups.SubscribedTopics)
	}
	return newRanker(step, func(g reports.GroupLag) (string, int64) { return g.Name, g.Lag })
}

func (b *backend) largestTopics(r *http.Request, _ adminapi.Empty) (adminapi.Ranking[adminapi.TopicStatus], error) {
	sizes, page, err := b.topicRanker.page(r)
	if err != nil {
		return adminapi.Ranking[adminapi.TopicStatus]{}, err
	}
	refs := make([]catalog.Ref, len(sizes))
	for i, size := range sizes {
		refs[i].Name = size.Name
	}
	topics, err := b.Catalog.Find(r.Context(), refs)
	rows := make([]adminapi.TopicStatus, len(sizes))
	for i, size := range sizes {
		rows[i] = adminapi.TopicStatus{Name: size.Name, Partitions: size.Partitions, Records: size.Records, Bytes: size.Bytes, Delayed: size.Delayed}
		if t := topics[i]; t != nil {
			rows[i].Retention = &adminapi.TopicRetention{
				Ms: t.Settings.RetentionMs, Bytes: t.Settings.RetentionBytes, Consumed: t.Settings.Consumed.Enable, Compacted: t.Settings.Compaction.Enable,
			}
		}
	}
	return adminapi.Ranking[adminapi.TopicStatus]{RankingPage: page, Rows: rows}, err
}

func (b *backend) slowestGroups(r *http.Request, _ adminapi.Empty) (adminapi.Ranking[adminapi.GroupStatus], error) {
	lags, page, err := b.groupRanker.page(r)
	rows := make([]adminapi.GroupStatus, len(lags))
	for i, lag := range lags {
		rows[i] = adminapi.GroupStatus(lag)
	}
	return adminapi.Ranking[adminapi.GroupStatus]{RankingPage: page, Rows: rows}, err
}
