package metastore

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
)

func TestATopicReadsBackAsItWasCreated(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		r.set(meta.Policy{}, "num.partitions", "3")
		r.set(meta.Policy{Prefix: "acme"}, "retention.bytes", "5")
		r.set(meta.Policy{Prefix: "acme.o"}, "retention.bytes", "6")
		orders := r.topic("acme.orders", 0, "retention.ms", "7", "message.format.version", `'; "\ é`)
		other := r.topic("Other", 1)
		if s := orders.Settings; len(orders.Logs) != 3 || s.RetentionMs != 7 || s.RetentionBytes != 6 {
			t.Errorf("created %+v", orders)
		}

		found, err := r.peer().Topics.Find(t.Context(), []string{"acme.orders", "absent", "bad\x00name"}, []meta.UUID{orders.UUID, {1}})
		if err != nil || !reflect.DeepEqual(found, []meta.Topic{orders}) {
			t.Errorf("FindTopics = %+v, %v; want %+v", found, err, orders)
		}
		all, err := r.Topics.List(t.Context())
		if err != nil || len(all) != 2 || all[0].UUID != other.UUID || all[0].Settings.RetentionBytes != settings.NoLimit {
			t.Errorf("Topics = %+v, %v", all, err)
		}
	})
}

func TestBadTopicsAreRefusedAndStoreNothing(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		r.topic("taken", 1)
		for _, c := range []struct {
			spec meta.NewTopic
			want error
		}{
			{meta.NewTopic{Name: "taken"}, meta.ErrTopicExists},
			{meta.NewTopic{Name: ".."}, meta.ErrInvalidTopicName},
			{meta.NewTopic{Name: "a b"}, meta.ErrInvalidTopicName},
			{meta.NewTopic{Name: strings.Repeat("a", 250)}, meta.ErrInvalidTopicName},
			{meta.NewTopic{Name: "t", Partitions: -2}, meta.ErrInvalidPartitions},
			{meta.NewTopic{Name: "t", Partitions: settings.MaxPartitions + 1}, meta.ErrInvalidPartitions},
			{meta.NewTopic{Name: "t", Settings: map[string]string{"retention.ms": "soon"}}, settings.ErrInvalid},
			{meta.NewTopic{Name: "t", DryRun: true}, nil},
		} {
			if _, err := r.Topics.Create(t.Context(), c.spec); !errors.Is(err, c.want) {
				t.Errorf("%.30s: %v, want %v", c.spec.Name, err, c.want)
			}
		}
		r.exec(`UPDATE cluster SET partitions = $1`, maxClusterPartitions)
		if _, err := r.Topics.Create(t.Context(), meta.NewTopic{Name: "t"}); !errors.Is(err, meta.ErrInvalidPartitions) {
			t.Errorf("in a full cluster: %v", err)
		}
		if r.count("topics") != 1 || r.count("logs") != 1 {
			t.Error("a refused topic left rows")
		}
	})
}

func TestATopicOnlyGrowsAndKeepsItsLogs(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		topic := r.topic("t", 2)
		r.ok(r.Topics.Grow(t.Context(), topic.ID, 9, true))
		r.ok(r.Topics.Grow(t.Context(), topic.ID, 4, false))
		if err := r.Topics.Grow(t.Context(), topic.ID, 4, false); !errors.Is(err, meta.ErrInvalidPartitions) {
			t.Errorf("growing to the same count: %v", err)
		}
		if err := r.Topics.Grow(t.Context(), topic.ID+1, 4, false); !errors.Is(err, meta.ErrUnknownTopic) {
			t.Errorf("growing an unknown topic: %v", err)
		}
		all, err := r.Topics.List(t.Context())
		if err != nil || len(all[0].Logs) != 4 || !slices.Equal(all[0].Logs[:2], topic.Logs) {
			t.Fatalf("Topics = %+v, %v", all, err)
		}
		r.expectOutcome(plain(all[0].Logs[3], 1), 0, nil)
	})
}

func TestEachRealChangeRaisesTheCatalogVersion(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		var last int64
		expect := func(what string, raised bool) {
			t.Helper()
			version, err := r.Topics.CatalogVersion(t.Context())
			if err != nil || version > last != raised {
				t.Errorf("%s: version %d after %d, %v", what, version, last, err)
			}
			last = version
		}
		policy := meta.Policy{Topic: r.topic("t", 1).ID}
		expect("create", true)
		r.set(policy, "retention.ms", "5")
		expect("set", true)
		r.set(policy, "retention.ms", "5")
		expect("set to the same", false)
		r.ok(r.Topics.Configure(t.Context(), policy, meta.Update{Replace: true, DryRun: true}))
		expect("dry run", false)
		r.ok(r.Topics.Configure(t.Context(), policy, meta.Update{Replace: true}))
		expect("replace", true)
		r.ok(r.Topics.Grow(t.Context(), policy.Topic, 2, false))
		expect("grow", true)
		r.ok(r.Topics.Delete(t.Context(), policy.Topic))
		expect("delete", true)
	})
}
