package metastore

import (
	"slices"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
)

func TestAnObjectThatWasUploadedTwiceIsDeletedOnceNoUploadCanFinish(t *testing.T) {
	for name, tt := range map[string]struct {
		beforeClaim, beforeConfirm time.Duration
		again                      bool
	}{
		"deleted within the TTL":                 {0, 0, true},
		"deleted within it, and confirmed after": {0, testTTL, true},
		"deleted after it":                       {testTTL, 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			onBothEngines(t, func(t *testing.T, r *rig) {
				topic, object := r.topic("orders", 1), r.reserve()
				r.ok(r.Objects.AllowSecondUpload(t.Context(), object.Key))
				batches := []meta.Batch{plain(topic.Logs[0], 1)}
				_, err := r.Objects.Commit(t.Context(), object, layOut(batches), batches)
				r.ok(err)
				r.ok(r.Topics.Delete(t.Context(), topic.ID))
				r.purgeAll()
				r.exec(`UPDATE objects SET delete_after = now_ms()`)

				r.advance(tt.beforeClaim)
				keys := r.claim()
				if !slices.Equal(keys, []string{object.Key}) {
					t.Fatalf("claimed %q, want the object", keys)
				}
				r.advance(tt.beforeConfirm)
				r.ok(r.Objects.Confirm(t.Context(), keys))
				if tt.beforeConfirm == 0 && len(r.claim()) > 0 {
					t.Error("the object is due again at once")
				}
				if n := r.count("objects WHERE erase_by IS NOT NULL OR size > 0"); n > 0 {
					t.Error("the deleted object still has a size or an erasure deadline")
				}

				r.advance(testTTL)
				keys = r.claim()
				if again := slices.Equal(keys, []string{object.Key}); again != tt.again {
					t.Errorf("claimed %q after the TTL; want the object again: %v", keys, tt.again)
				}
				r.ok(r.Objects.Confirm(t.Context(), keys))
				r.expectNoTopicLeft()
				if n := r.count("objects"); n > 0 {
					t.Errorf("%d objects are left", n)
				}
			})
		})
	}
}

func TestASecondUploadNeedsAReservationAndFormatLevel2(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		claimed := r.reserve()
		r.advance(testTTL)
		r.claim()
		for _, key := range []string{claimed.Key, "ebb-cluster.json"} {
			if r.Objects.AllowSecondUpload(t.Context(), key) == nil {
				t.Errorf("%s may be uploaded twice", key)
			}
		}
		reserved := r.reserve()
		r.exec(`UPDATE cluster SET format_level = 1`)
		if r.Objects.AllowSecondUpload(t.Context(), reserved.Key) == nil {
			t.Error("an object may be uploaded twice while release 1 can delete it")
		}
	})
}
