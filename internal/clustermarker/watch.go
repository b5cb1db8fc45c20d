package clustermarker

import (
	"time"
)

// A watch decides, from readings of the marker and the database, whether the
// database owns the store. Only the brokers of the owner write the marker and
// delete objects. It does no I/O.
//
// A lease is no proof of a peer: a fresh dump has those of the original.
type watch struct {
	marker marker        // as last read or written
	db     DatabaseState // as last read
	since  time.Time     // from when the marker has been seen to stay the same

	owner bool
	// hasOwned says that the broker has been the owner while the marker had its database's
	// epoch. Before that, the database may be a copy, and after it only fail over.
	hasOwned bool
	// began is the database's generation when the broker last had no proof. Those of
	// a copy raise it no further, so only the original sees a later one in the marker.
	began int64
	// rival says that another database has written the marker meanwhile.
	rival bool
}

// observe takes in a reading, and returns an error if the two do not belong together.
func (w *watch) observe(m marker, db DatabaseState, now time.Time) error {
	first := w.since.IsZero()
	failedOver := w.db.Timeline != "" && db.Timeline != w.db.Timeline
	if err := w.check(m, db, failedOver); err != nil {
		w.restart(max(db.Generation, w.db.Generation), now)
		return err
	}

	generation, ours := m.writtenAt(db)
	switch moved := m != w.marker; {
	case first || failedOver: // the former primary may still have brokers
		w.restart(db.Generation, now)
	case moved && !ours:
		w.restart(db.Generation, now)
		w.rival = true
	case moved:
		w.since = now
	}
	w.marker, w.db = m, db

	if ours && (generation > w.began || m.Closed && db.Closed) || now.Sub(w.since) >= w.length() {
		w.owner, w.rival = true, false
	}
	w.hasOwned = w.hasOwned || w.owner && m.Epoch == db.LeaderEpoch
	return nil
}

func (w *watch) check(m marker, db DatabaseState, failedOver bool) error {
	if err := m.checkCluster(db.ClusterID); err != nil {
		return err
	}
	if !failedOver && db.Generation < w.db.Generation { // as after a snapshot of its disk was put back
		return errBehind("generation %d, after it had reached %d", db.Generation, w.db.Generation)
	}
	return m.checkHistory(db)
}

func (w *watch) restart(generation int64, now time.Time) {
	w.owner, w.began, w.since = false, generation, now
}

// interrupt notes a failed reading. The same outage may keep the owner from writing,
// so the time up to here proves nothing.
func (w *watch) interrupt(now time.Time) {
	if !w.owner {
		w.since = now
	}
}

// length is how long the marker must stay the same.
func (w *watch) length() time.Duration {
	switch {
	case w.rival || w.marker.mayRestLong():
		return longWatchTime
	case !w.hasOwned && w.marker.Epoch != w.db.LeaderEpoch:
		return movedWatchTime
	}
	return watchTime
}

// mayDelete has a database that has moved write the marker first. A store that refuses
// writes keeps the marker still whether or not the original runs.
func (w *watch) mayDelete() bool { return w.owner && w.hasOwned }

// writeIsDue reports whether this broker should write the marker now. The last
// writer's time comes first, so one broker tends to keep the task.
func (w *watch) writeIsDue(now time.Time) bool {
	return w.owner && (w.marker.Closed || w.db.Wanted || now.Sub(w.since) >= period-probeInterval/2)
}

// next is the marker for a new token. Its trailing token never moves back.
func (w *watch) next(issued IssuedToken) marker {
	m := w.marker
	m.Epoch, m.Latest, m.Closed, m.Mixed = w.db.LeaderEpoch, issued.Value, issued.Closed, issued.Mixed
	trailing := issued.Trailing
	if issued.Closed { // nobody would write it later, and every backup must be behind a closed marker
		trailing = issued.Token
	}
	if trailing.Generation >= m.Generation && trailing.Value != "" {
		m.Generation, m.Token = trailing.Generation, trailing.Value
	}
	return m
}
