package metastore

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/jobs/retention"
)

const anHour = "3600000"

func TestRetentionCountsFromTheAppendWhateverRecordsAreStamped(t *testing.T) {
	onBothEngines(t, func(_ *testing.T, r *rig) {
		logs := r.topic("t", 3, "retention.ms", anHour).Logs
		for i, stamp := range []int64{time.Now().UnixMicro(), time.Date(1990, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli(), -1} {
			b := plain(logs[i], 1)
			b.MaxTime = stamp
			r.write(b)
		}
		r.advance(59 * time.Minute)
		r.trimDue()
		for _, log := range logs {
			r.expectBounds(log, 0, 1)
		}
		r.advance(time.Minute)
		r.trimDue()
		for _, log := range logs {
			r.expectBounds(log, 1, 1)
		}
	})
}

func TestAnExtentExpiresToTheMillisecond(t *testing.T) {
	m := extentInfo{appendedAt: 5000}
	at := func(now int64) bool { return rule{limits: limits{ms: 1000, bytes: -1}, now: now}.drops(m) }
	if at(5999) || !at(6000) {
		t.Errorf("dropped at 5999: %t, at 6000: %t", at(5999), at(6000))
	}
}

func TestOnlyTopicsWithoutTheirOwnLimitFollowTheCluster(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		unlimited := r.topic("unlimited", 1, "retention.ms", "-1").Logs[0]
		longest := r.topic("longest", 1, "retention.ms", strconv.FormatInt(math.MaxInt64, 10)).Logs[0]
		unset := r.topic("unset", 1).Logs[0]
		r.write(plain(unlimited, 1), plain(longest, 1), plain(unset, 1))
		r.trimDue()

		r.set(meta.Policy{}, "log.retention.ms", "1000")
		r.advance(time.Second)
		if got := r.trimDue(); got != (retention.Trimmed{ByTime: 1000}) {
			t.Errorf("trimmed %+v", got)
		}
		r.expectBounds(unlimited, 0, 1)
		r.expectBounds(longest, 0, 1)
		r.expectBounds(unset, 1, 1)

		r.advance(100 * 365 * 24 * time.Hour)
		if due := r.due(); len(due) > 0 {
			t.Errorf("logs %v are due with nothing that can expire", due)
		}
	})
}

func TestSizeLimitNeverTrimsBelowItselfAndAppliesAgain(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		log := r.topic("t", 1, "retention.bytes", "3500").Logs[0]
		for range 10 {
			r.write(plain(log, 1))
		}
		if got := r.trimDue(); got != (retention.Trimmed{BySize: 6000}) {
			t.Errorf("trimmed %+v", got)
		}
		r.expectBounds(log, 6, 10)
		r.purgeAll()
		if r.count("extents") != 4 {
			t.Errorf("%d extents remain, want 4", r.count("extents"))
		}

		small := plain(log, 1)
		small.Size = 499
		r.write(small)
		if len(r.due()) > 0 {
			t.Error("the log is due although no extent can go")
		}
		small.Size = 1
		r.write(small)
		r.trimDue()
		r.expectBounds(log, 7, 12)
	})
}

func TestAnEmptiedLogKeepsItsOffsets(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		log := r.topic("t", 1, "retention.ms", anHour).Logs[0]
		r.write(plain(log, 10))
		r.trimDue()
		r.advance(time.Hour)
		r.trimDue()
		r.collect()
		r.expectBounds(log, 10, 10)
		if got := r.write(plain(log, 1)).Outcomes[0]; got.Offset != 10 || got.LogStart != 10 {
			t.Errorf("the next record got %+v", got)
		}
	})
}

func TestTrimsOfOneLogKeepTheMinimumIntervalUnlessThePolicyChanges(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		topic := r.topic("t", 1, "retention.bytes", "1000")
		log := topic.Logs[0]
		overfillAndTrim := func() {
			r.write(plain(log, 1))
			r.write(plain(log, 1))
			_, err := r.Retention.Trim(t.Context(), []meta.LogID{log}, time.Hour)
			r.ok(err)
		}
		overfillAndTrim()
		r.expectBounds(log, 1, 2)
		overfillAndTrim()
		r.expectBounds(log, 1, 4)

		r.advance(time.Hour)
		overfillAndTrim()
		r.expectBounds(log, 5, 6)

		r.set(meta.Policy{Topic: topic.ID}, "retention.bytes", "0")
		r.trimDue()
		r.expectBounds(log, 6, 6)
	})
}

func TestRetentionRaisedDuringASearchIsObeyed(t *testing.T) {
	onBothEngines(t, func(_ *testing.T, r *rig) {
		topic := r.topic("t", 1, "retention.ms", "1000")
		r.write(plain(topic.Logs[0], 5))
		r.advance(time.Second)
		peer := r.peer()
		r.at("trim searched", func() { peer.set(meta.Policy{Topic: topic.ID}, "retention.ms", anHour) })

		r.trimDue()
		r.trimDue()
		r.expectBounds(topic.Logs[0], 0, 5)
		r.advance(time.Hour)
		r.trimDue()
		r.expectBounds(topic.Logs[0], 5, 5)
	})
}

// A trim that has read the policy for the last time must hold the change back.
func TestAPolicyChangeWaitsForATrimThatIsWriting(t *testing.T) {
	t.Parallel()
	r := openRig(t, testenv.Postgres(t))
	topic := r.topic("t", 1, "retention.ms", "0")
	r.write(plain(topic.Logs[0], 5))

	changed := make(chan error, 1)
	r.at("trim locked", func() {
		go func() {
			changed <- r.Topics.Configure(t.Context(), meta.Policy{Topic: topic.ID}, meta.Update{Replace: true})
		}()
		testenv.Eventually(t, "the change to wait or return", func() bool { return len(changed) > 0 || r.lockWaiters() > 0 })
		if len(changed) > 0 {
			t.Error("the change was acknowledged while a trim was about to act on the old value")
		}
	})
	r.trimDue()
	r.ok(<-changed)
}

func (r *rig) lockWaiters() int {
	return r.count(`pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`)
}

func TestRecordsCommittedDuringASearchStayAndExpireInTheirTurn(t *testing.T) {
	onBothEngines(t, func(_ *testing.T, r *rig) {
		log := r.topic("t", 1, "retention.ms", anHour).Logs[0]
		r.write(plain(log, 5))
		r.advance(time.Hour)
		r.at("trim searched", func() { r.write(plain(log, 2)) })

		r.trimDue()
		r.expectBounds(log, 5, 7)
		r.advance(time.Hour)
		r.trimDue()
		r.expectBounds(log, 7, 7)
	})
}

func TestAStartThatMovedDuringASearchDoesNotMoveBack(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		log := r.topic("t", 1, "retention.ms", anHour).Logs[0]
		r.write(plain(log, 5))
		r.advance(time.Hour)
		r.write(plain(log, 5))
		r.at("trim searched", func() {
			_, err := r.Logs.DeleteRecords(t.Context(), log, 8)
			r.ok(err)
		})
		r.trimDue()
		r.expectBounds(log, 8, 10)
	})
}

func TestALogIsTrimmedByOneBrokerAtATime(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		log := r.topic("t", 1, "retention.ms", "0").Logs[0]
		r.write(plain(log, 1))
		peer := r.peer()
		r.at("trim searched", func() {
			if got := peer.trimDue(); got != (retention.Trimmed{}) {
				t.Errorf("the peer trimmed %+v of a claimed log", got)
			}
		})
		if got := r.trimDue(); got.ByTime != 1000 {
			t.Errorf("trimmed %+v", got)
		}
	})
}

func TestTheSearchFindsEveryBoundary(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		id := r.topic("t", 1).Logs[0]
		random := rand.New(rand.NewPCG(1, 2))
		batches := make([]meta.Batch, 60)
		for i := range batches {
			// Every other batch is stamped differently, so that each is an extent.
			batches[i] = plain(id, 1+random.Int32N(1<<random.IntN(16)))
			batches[i].LogAppendTime = i%2 == 0
		}
		extents := r.write(batches...).Extents

		r.ok(r.db.Do(t.Context(), sqldb.Read, func(tx *sqldb.Tx) error {
			logs := readLogs(tx, id)
			r.ok(tx.Send())
			for _, together := range []int{1, 3, len(extents) + 1} {
				var searches []*search
				for kept := range len(extents) + 1 {
					searches = append(searches, newSearch(logs[id], limits{ms: -1, bytes: int64(kept) * 1000}, 0))
				}
				for some := range slices.Chunk(searches, together) {
					r.ok(runSearches(tx, some...))
				}
				for kept, s := range searches {
					if dropped := extents[:len(extents)-kept]; (s.boundary == nil) != (len(dropped) == 0) ||
						s.boundary != nil && s.boundary.lastOffset != dropped[len(dropped)-1].LastOffset {
						t.Errorf("keeping %d extents, %d searches together: boundary %+v", kept, together, s.boundary)
					}
				}
			}
			return nil
		}))
	})
}

func TestATrimLocksNoLogWhileItWaitsAndMissesNone(t *testing.T) {
	t.Parallel()
	r := openRig(t, testenv.Postgres(t))
	logs := r.topic("t", 3, "retention.ms", "0").Logs
	r.write(plain(logs[0], 1), plain(logs[1], 1), plain(logs[2], 1))

	done := make(chan error, 1)
	r.ok(r.db.Do(t.Context(), sqldb.Write, func(tx *sqldb.Tx) error {
		lockLogs(tx, logs[1])
		r.ok(tx.Send())
		go func() {
			_, err := r.Retention.Trim(t.Context(), logs, 0)
			done <- err
		}()
		testenv.Eventually(t, "the trim to wait", func() bool { return r.lockWaiters() > 0 })
		r.write(plain(logs[0], 1), plain(logs[2], 1))
		r.expectBounds(logs[0], 1, 2)
		r.expectBounds(logs[2], 1, 2)
		return nil
	}))
	r.ok(<-done)
	r.expectBounds(logs[1], 1, 1)
}

func TestLogsThatAreTrimmedTogetherFollowTheirOwnPolicies(t *testing.T) {
	onBothEngines(t, func(_ *testing.T, r *rig) {
		r.set(meta.Policy{Prefix: "acme."}, "retention.bytes", "3000")
		tenant, own := r.topic("acme.a", 1).Logs[0], r.topic("acme.b", 1, "retention.bytes", "5000").Logs[0]
		plain, raised := r.topic("plain", 1).Logs[0], r.topic("raised", 1, "retention.bytes", "0")
		r.fill(10, tenant, own, plain, raised.Logs[0])
		peer := r.peer()
		r.at("trim searched", func() { peer.set(meta.Policy{Topic: raised.ID}, "retention.bytes", "-1") })

		r.trimDue()
		r.expectBounds(tenant, 7, 10)
		r.expectBounds(own, 5, 10)
		r.expectBounds(plain, 0, 10)
		r.expectBounds(raised.Logs[0], 0, 10)
	})
}

func TestAPolicyChangeMakesItsLogsDueInChunks(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		tenant := slices.Concat(r.topic("acme.a", 4).Logs, r.topic("acme.b", 3).Logs)
		other := r.topic("other", 2).Logs
		r.topic("acme.empty", 2)
		r.fill(1, append(other, tenant...)...)
		r.trimDue()

		r.set(meta.Policy{Prefix: "acme."}, "retention.ms", "0")
		more, err := r.Retention.MarkDue(t.Context(), 3)
		r.ok(err)
		backlog, err := r.Retention.Due(t.Context(), 2, 0)
		r.ok(err)
		if !more || !backlog.More || len(backlog.Logs) != 2 || r.count("logs WHERE due_at <= now_ms()") != 3 {
			t.Errorf("after a chunk of three: more %t, backlog %+v", more, backlog)
		}
		if due := slices.Sorted(slices.Values(r.due())); !slices.Equal(due, tenant) {
			t.Errorf("due: %v, want %v", due, tenant)
		}
		r.trimDue()
		r.expectBounds(tenant[6], 1, 1)
		r.expectBounds(other[0], 0, 1)
	})
}

func TestTheBacklogIsOldestFirstAndAPostponedLogLeavesIt(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		logs := r.topic("t", 2).Logs
		r.write(plain(logs[1], 1))
		r.advance(time.Hour)
		r.write(plain(logs[0], 1))
		backlog, err := r.Retention.Due(t.Context(), 2, 0)
		r.ok(err)
		if !slices.Equal(backlog.Logs, []meta.LogID{logs[1], logs[0]}) || backlog.Lag < time.Hour || backlog.More {
			t.Errorf("backlog %+v", backlog)
		}

		r.ok(r.Retention.Postpone(t.Context(), logs[1], time.Hour))
		if due := r.due(); !slices.Equal(due, logs[:1]) {
			t.Errorf("due after postponing: %v", due)
		}
		r.advance(time.Hour)
		if len(r.due()) != 2 {
			t.Error("the postponed log did not come back")
		}
	})
}

func TestNothingIsDeletedByAgeWhileTheClocksDiffer(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		log := r.topic("t", 1, "retention.ms", anHour, "retention.bytes", "2000").Logs[0]
		for range 3 {
			r.write(plain(log, 1))
		}
		r.reserve()
		r.db.AdvanceClock(48 * time.Hour)

		trimmed, err := r.Retention.Trim(t.Context(), []meta.LogID{log}, time.Minute)
		if !slices.Equal(trimmed, []retention.Trimmed{{Log: log, BySize: 1000}}) || !errors.Is(err, meta.ErrClockSkew) {
			t.Errorf("Trim = %+v, %v", trimmed, err)
		}
		if claim, err := r.Objects.Claim(t.Context(), 10, testLease); len(claim.Objects) > 0 || !errors.Is(err, meta.ErrClockSkew) {
			t.Errorf("Claim = %+v, %v", claim, err)
		}
		if n := r.count("objects WHERE state = 'condemned'"); n > 0 {
			t.Errorf("%d objects were condemned", n)
		}

		r.ahead.Add(int64(48 * time.Hour))
		r.advance(time.Minute)
		r.trimDue()
		r.expectBounds(log, 3, 3)
	})
}
