package admin

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/ebbstream/ebb/internal/audit"
	"github.com/ebbstream/ebb/internal/meta"
)

const explainedPerPage = 500

func explainRoutes() []route {
	return []route{
		handle("GET /v1/explain/{topic}", (*backend).explainTopic),
		handle("GET /v1/explain/{topic}/storage", (*backend).explainStorage),
	}
}

// Explanation answers GET /v1/explain/{topic}?from=PARTITION.
type Explanation struct {
	Topic      string               `json:"topic"`
	Now        time.Time            `json:"now,omitzero"` // by the control plane's clock
	Settings   []ExplainedSetting   `json:"settings"`
	Partitions []ExplainedPartition `json:"partitions"`
	Next       int                  `json:"next,omitempty"` // the from of the next page, if there is one
}

// ExplainedSetting is a retention setting, with the place that it comes from.
type ExplainedSetting struct {
	Key    string `json:"key"`
	Value  string `json:"value"`
	Source string `json:"source"` // topic, prefix, cluster or default
	Prefix string `json:"prefix,omitempty"`
}

// ExplainedPartition tells what keeps a partition's oldest record. It goes as soon
// as any of ExpiresAt, GrowthBytes and Reader lets it.
type ExplainedPartition struct {
	Partition int         `json:"partition"`
	Start     int64       `json:"start"`
	End       int64       `json:"end"`
	Bytes     int64       `json:"bytes"`
	Delayed   int64       `json:"delayed"` // records that wait for their time
	KeptBy    meta.Keeper `json:"kept_by"`

	AppendedAt  time.Time      `json:"appended_at,omitzero"`
	ExpiresAt   time.Time      `json:"expires_at,omitzero"`
	GrowthBytes int64          `json:"growth_bytes,omitempty"` // to be written before the size limit lets it go
	Reader      *SlowestReader `json:"reader,omitempty"`
	Overdue     *OverdueTrim   `json:"overdue,omitempty"`
}

// SlowestReader is the group that has read least, of those that count.
type SlowestReader struct {
	Group  string `json:"group"`
	Offset int64  `json:"offset"`
}

// OverdueTrim is what retention will delete when it comes to a partition.
type OverdueTrim struct {
	By      string    `json:"by"` // time, size or consumed
	Records int64     `json:"records"`
	Bytes   int64     `json:"bytes"`
	DueAt   time.Time `json:"due_at,omitzero"` // absent while a changed setting is being applied
}

func (b *backend) explainTopic(r *http.Request, _ none) (Explanation, error) {
	name := r.PathValue("topic")
	if err := meta.CheckTopicName(name); err != nil {
		return Explanation{}, err
	}
	topics, err := b.ControlPlane.Topics.Find(r.Context(), []string{name}, nil)
	if err != nil {
		return Explanation{}, err
	}
	if len(topics) == 0 {
		return Explanation{}, fmt.Errorf("%w: %s", meta.ErrUnknownTopic, name)
	}
	topic := topics[0]
	from, err := queryNumber(r, "from", 0, 0, len(topic.Logs)-1)
	if err != nil {
		return Explanation{}, err
	}
	to := min(from+explainedPerPage, len(topic.Logs))
	keepings, err := b.ControlPlane.Retention.Explain(r.Context(), topic, topic.Logs[from:to])
	if err != nil {
		return Explanation{}, err
	}

	out := Explanation{Topic: name, Now: explainedTime(keepings[0].Now), Next: to % len(topic.Logs)}
	for _, e := range topic.Layers.DescribeTopic() {
		if strings.HasPrefix(e.Key, "retention.") {
			out.Settings = append(out.Settings, ExplainedSetting{e.Key, e.Value, e.Source.String(), e.Chain[0].Prefix})
		}
	}
	for i, k := range keepings {
		out.Partitions = append(out.Partitions, explainPartition(from+i, k))
	}
	return out, nil
}

func explainPartition(partition int, k meta.Keeping) ExplainedPartition {
	p := ExplainedPartition{
		Partition: partition, Start: k.Start, End: k.End, Bytes: k.Bytes, Delayed: k.Delayed, KeptBy: k.Keeper,
		AppendedAt: explainedTime(k.AppendedAt), ExpiresAt: explainedTime(k.ExpiresAt), GrowthBytes: k.Growth,
	}
	if k.Group != "" {
		p.Reader = &SlowestReader{k.Group, k.GroupOffset}
	}
	if k.Keeper == meta.KeptOverdue {
		p.Overdue = &OverdueTrim{k.OverdueBy, k.OverdueRecords, k.OverdueBytes, explainedTime(k.TrimDueAt)}
	}
	return p
}

// explainedTime takes 0 for no time, and stops at the last one that JSON can hold.
func explainedTime(ms int64) time.Time {
	if ms == 0 {
		return time.Time{}
	}
	return time.UnixMilli(min(ms, time.Date(9999, 12, 31, 0, 0, 0, 0, time.UTC).UnixMilli())).UTC()
}

// explainStorage answers for a topic that does not exist too: it may have.
func (b *backend) explainStorage(r *http.Request, _ none) (audit.Storage, error) {
	name := r.PathValue("topic")
	if err := meta.CheckTopicName(name); err != nil {
		return audit.Storage{}, err
	}
	sample, err := queryNumber(r, "sample", 0, 1, audit.MaxSample)
	if err != nil {
		return audit.Storage{}, err
	}
	return audit.Measure(r.Context(), audit.Survey{Index: b.ControlPlane.Index, Store: b.Objects, Topic: name, Sample: sample})
}
