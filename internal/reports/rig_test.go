package reports

import (
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/membership"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/metastore"
	"github.com/ebbstream/ebb/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// rig fills a store for the reports on it, and fails the test at an error.
type rig struct {
	*metastore.Store
	*Reports
	t *testing.T
}

func onBothEngines(t *testing.T, test func(t *testing.T, r *rig)) {
	testenv.OnBothEngines(t, func(t *testing.T, dsn string) {
		store, err := metastore.Open(t.Context(), metastore.Config{DSN: dsn})
		if err != nil {
			t.Fatal(err)
		}
		defer store.Close()
		test(t, &rig{store, New(store.DB), t})
	})
}

func (r *rig) ok(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) topic(name string, partitions int) meta.Topic {
	topic, err := r.Topics.Create(r.t.Context(), meta.NewTopic{Name: name, Partitions: partitions})
	r.ok(err)
	return topic
}

// plain is a batch of 1,000 bytes from a producer that is not idempotent.
func plain(log meta.LogID, records int32) meta.Batch {
	return meta.Batch{Log: log, Size: 1000, Records: records, ProducerID: -1}
}

// write commits batches as one object.
func (r *rig) write(batches ...meta.Batch) {
	var size int32
	for i := range batches {
		batches[i].Position = size
		size += batches[i].Size
	}
	object, err := r.Objects.Reserve(r.t.Context(), time.Hour)
	r.ok(err)
	_, err = r.Objects.Commit(r.t.Context(), object, int(size), batches)
	r.ok(err)
}

// groups creates empty groups, which one broker coordinates.
func (r *rig) groups(names ...string) (claims []meta.GroupClaim) {
	broker, err := membership.NewLeases(r.DB).Join(r.t.Context(), meta.Broker{ID: 1}, time.Hour)
	r.ok(err)
	for _, name := range names {
		claim, _, err := r.Groups.Claim(r.t.Context(), name, meta.Claimant{
			Incarnation: broker.Incarnation, Placement: membership.Coordinator, Create: true,
		})
		r.ok(err)
		claims = append(claims, claim)
	}
	return claims
}

func (r *rig) commitOffset(group meta.GroupClaim, log meta.LogID, next int64) {
	_, err := r.Groups.CommitOffsets(r.t.Context(), group, map[meta.LogID]meta.Offset{log: {Next: next}})
	r.ok(err)
}
