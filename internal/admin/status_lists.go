package admin

import (
	"context"
	"net/http"

	"github.com/ebbstream/ebb/internal/catalog"
	"github.com/ebbstream/ebb/internal/groups"
	"github.com/ebbstream/ebb/internal/reports"
)

// TopicStatus is a row of GET /v1/status/topics, which ranks topics by their bytes.
type TopicStatus struct {
	Name       string          `json:"name"`
	Partitions int             `json:"partitions"`
	Records    int64           `json:"records"`
	Bytes      int64           `json:"bytes"`
	Delayed    int64           `json:"delayed_records"`     // which the other figures leave out
	Retention  *TopicRetention `json:"retention,omitempty"` // absent if the topic has just been deleted
}

// TopicRetention is what a topic keeps. A limit of -1 is none.
type TopicRetention struct {
	Ms       int64 `json:"ms"`
	Bytes    int64 `json:"bytes"` // per partition
	Consumed bool  `json:"consumed"`
}

// GroupStatus is a row of GET /v1/status/groups, which ranks groups by their lag.
type GroupStatus struct {
	Name       string `json:"name"`
	HasMembers bool   `json:"has_members"`
	Partitions int    `json:"partitions"` // in which it has an offset
	Lag        int64  `json:"lag"`        // unread records in all partitions of its topics
}

func surveyTopics(source *reports.Reports) *survey[reports.TopicSize] {
	return newSurvey(source.TopicSizes, func(t reports.TopicSize) (string, int64) { return t.Name, t.Bytes })
}

func surveyGroups(source *reports.Reports) *survey[reports.GroupLag] {
	step := func(ctx context.Context, after int64, limit int) ([]reports.GroupLag, int64, error) {
		return source.GroupLags(ctx, after, limit, groups.SubscribedTopics)
	}
	return newSurvey(step, func(g reports.GroupLag) (string, int64) { return g.Name, g.Lag })
}

func (b *backend) largestTopics(r *http.Request, _ none) (Ranking[TopicStatus], error) {
	sizes, page, err := b.topicSurvey.page(r)
	if err != nil {
		return Ranking[TopicStatus]{}, err
	}
	refs := make([]catalog.Ref, len(sizes))
	for i, size := range sizes {
		refs[i].Name = size.Name
	}
	topics, err := b.Catalog.Find(r.Context(), refs)
	rows := make([]TopicStatus, len(sizes))
	for i, size := range sizes {
		rows[i] = TopicStatus{Name: size.Name, Partitions: size.Partitions, Records: size.Records, Bytes: size.Bytes, Delayed: size.Delayed}
		if t := topics[i]; t != nil {
			rows[i].Retention = &TopicRetention{t.Settings.RetentionMs, t.Settings.RetentionBytes, t.Settings.Consumed.Enable}
		}
	}
	return Ranking[TopicStatus]{page, rows}, err
}

func (b *backend) slowestGroups(r *http.Request, _ none) (Ranking[GroupStatus], error) {
	lags, page, err := b.groupSurvey.page(r)
	rows := make([]GroupStatus, len(lags))
	for i, lag := range lags {
		rows[i] = GroupStatus(lag)
	}
	return Ranking[GroupStatus]{page, rows}, err
}
