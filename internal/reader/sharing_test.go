package reader

import (
	"slices"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/meta"
)

func TestFetchesThatComeDuringALookupShareTheNext(t *testing.T) {
	withRig(t, Config{}, func(t *testing.T, r *rig) {
		r.write(0, pairs(1)...)
		release := make(chan struct{})
		r.afterLocate = func() error { <-release; return nil }
		var answers []<-chan []Result
		for range maxLookupCalls {
			answers = append(answers, r.begin(t.Context(), r.from(0)))
		}
		r.write(0, pairs(1)...)
		for range 100 {
			answers = append(answers, r.begin(t.Context(), r.from(0)))
		}
		close(release)
		for _, answer := range answers[maxLookupCalls:] {
			r.wantRecords((<-answer)[0], 0, 4)
		}
		r.wantCount("calls", &r.locateCalls, maxLookupCalls+1)
	})
}

// widen gives the topic more partitions.
func (r *rig) widen(partitions int) {
	var err error
	r.topic, err = r.plane.Topics.Create(r.t.Context(), meta.NewTopic{Name: "wide", Partitions: partitions, ReplicationFactor: 1})
	r.must(err)
}

// fetchAlone reads one pair of records of a partition, as a consumer that has no other.
func (r *rig) fetchAlone(partition int, offset int64) {
	r.t.Helper()
	req := r.from()
	req.Ranges = []meta.Range{{Log: r.topic.Logs[partition], Offset: offset, MaxBytes: plenty}}
	r.wantRecords(r.fetch(req)[0], offset, offset+2)
}

func TestConsumersOfOnePartitionEachShareOneGetOfAnObject(t *testing.T) {
	const partitions, objects = 20, 6
	withRig(t, Config{}, func(_ *testing.T, r *rig) {
		r.widen(partitions)
		for object := range int64(objects) {
			r.writeAll(slices.Repeat([][]kmsg.RecordBatch{pairs(1)}, partitions)...)
			for i := range partitions {
				r.fetchAlone((i+int(object))%partitions, 2*object)
			}
		}
		r.wantCount("GETs", &r.gets, objects+1) // the first consumer of the first object reads only its own

		// One that is left alone reads one more object whole.
		for object := range int64(3) {
			r.writeAll(slices.Repeat([][]kmsg.RecordBatch{pairs(1)}, partitions)...)
			r.gotBytes.Store(0)
			if r.fetchAlone(0, 2*(objects+object)); object > 0 {
				r.wantCount("bytes read", &r.gotBytes, pairSize)
			}
		}
	})
}

func TestAFewConsumersDoNotReadALargeObjectWhole(t *testing.T) {
	withRig(t, Config{}, func(_ *testing.T, r *rig) {
		for object := range int64(3) {
			r.writeAll(pairs(1), slices.Repeat(bulk(), 3), pairs(1))
			r.fetchAlone(0, 2*object)
			r.fetchAlone(2, 2*object)
		}
		r.wantCount("bytes read", &r.gotBytes, 6*pairSize)
	})
}

func TestAReplayOfAThinPartitionReadsAheadInParallel(t *testing.T) {
	const ahead = maxGets/2 + 10
	withRig(t, Config{}, func(t *testing.T, r *rig) {
		for range minBulkExtents + ahead {
			r.write(0, pairs(1)...)
		}
		req, release := r.from(0), make(chan struct{})
		req.Ranges[0].MaxBytes, r.beforeGet = minBulkExtents*pairSize, holdUntil(release)
		answer := r.begin(t.Context(), req)
		r.wantCount("GETs at once", &r.gets, minBulkExtents+maxGets/2)
		close(release)
		r.wantRecords((<-answer)[0], 0, 2*minBulkExtents)
		synctest.Wait()
		r.wantCount("GETs", &r.gets, minBulkExtents+ahead)
	})
}
