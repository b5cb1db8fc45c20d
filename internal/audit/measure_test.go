package audit

import (
	"reflect"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/adminapi"
)

func (r *rig) measure(s MeasureConfig) adminapi.TopicStorage {
	r.t.Helper()
	s.Index, s.Store = r.index(), r.store
	storage, err := Measure(r.t.Context(), s)
	r.ok(err)
	return storage
}

// expectClicks checks the dead bytes of the topic "clicks".
func (r *rig) expectClicks(pinned, own, leaving int64, by ...adminapi.PinningTopic) {
	r.t.Helper()
	s := r.measure(MeasureConfig{Topic: "clicks"})
	if !s.Exact || s.PinnedBytes != pinned || s.OwnBytes != own || s.LeavingBytes != leaving || !reflect.DeepEqual(s.PinnedBy, append([]adminapi.PinningTopic{}, by...)) {
		r.t.Errorf("got %+v, want %d pinned by %v, %d own and %d leaving", s, pinned, by, own, leaving)
	}
}

func TestDeadBytesAreTracedToWhatPinsThem(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		clicks, audit, mail := r.topic("clicks", 2), r.topic("audit", 1), r.topic("mail", 1)
		r.write(to(clicks, 0), to(clicks, 0), to(audit, 0))
		r.write(to(clicks, 0), to(audit, 0), to(mail, 0).after(time.Hour))
		r.write(to(clicks, 0), to(clicks, 1))
		r.write(to(clicks, 0), to(mail, 0))
		r.write(to(clicks, 0), to(audit, 0))
		r.expectClicks(0, 0, 0)

		r.trim(clicks, 0, 11) // inside the last extent
		r.trim(mail, 0, -1)
		for range 2 { // the purge changes nothing
			r.expectClicks(3*batchSize, batchSize, batchSize, adminapi.PinningTopic{Topic: "audit", Bytes: 3 * batchSize}, adminapi.PinningTopic{Topic: "mail", Bytes: batchSize})
			r.purge(100)
		}
		r.clean()

		r.ok(r.plane.Topics.Delete(t.Context(), clicks.ID))
		r.purge(100)
		r.clean()
		r.expectClicks(4*batchSize, 0, 0, adminapi.PinningTopic{Topic: "audit", Bytes: 4 * batchSize}, adminapi.PinningTopic{Topic: "mail", Bytes: batchSize})
		r.write(to(r.topic("clicks", 1), 0), to(audit, 0))
		r.trim(audit, 0, -1)
		r.expectClicks(batchSize, 0, 3*batchSize, adminapi.PinningTopic{Topic: "mail", Bytes: batchSize})
	})
}

func TestAPartialMeasurementIsNotReportedAsExact(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		clicks, audit := r.topic("clicks", 1), r.topic("audit", 1)
		var last string
		for range 64 {
			last = r.write(to(clicks, 0), to(audit, 0))
		}
		r.trim(clicks, 0, 2*40)
		if s := r.measure(MeasureConfig{Topic: "clicks", rows: 10}); s.Exact || s.PartialLogs != 2 || s.PinnedBytes != 40*batchSize {
			t.Errorf("from the logs' beginnings: %+v", s)
		}
		if s := r.measure(MeasureConfig{Topic: "clicks", objects: 16}); s.Exact || s.Covered != 16 || s.Objects != 64 || s.PinnedBytes != 16*batchSize {
			t.Errorf("from the oldest objects: %+v", s)
		}

		r.trim(clicks, 0, -1) // so that every sample gives the same estimate
		for _, config := range []MeasureConfig{{Topic: "clicks", Sample: 32}, {Topic: "clicks", sections: 1}} {
			if s := r.measure(config); s.Exact || s.Sampled >= 64 || s.PinnedObjects != 64 || s.PinnedBy[0].Bytes != 64*batchSize {
				t.Errorf("from a sample: %+v", s)
			}
		}
		r.remove(last)
		if s := r.measure(MeasureConfig{Topic: "clicks"}); s.Exact || s.Unreadable != 1 {
			t.Errorf("with an object missing: %+v", s)
		}
	})
}
