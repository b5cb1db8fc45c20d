package torture

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

type topicPartition struct {
	topic     string
	partition int32
}

type position struct {
	topicPartition
	offset int64
}

func (p position) String() string { return fmt.Sprintf("%s/%d@%d", p.topic, p.partition, p.offset) }

// written is a record that a producer has sent. Its name is unique.
type written struct {
	name             string
	topic            string
	partition        int32
	producer, serial int
	id               string // for dedupe
	delay            time.Duration
	sent             time.Time

	acknowledged bool
	offset       int64 // -1 if the broker withheld a record of its batch
}

// firstRead is the first read of an offset.
type firstRead struct {
	name  string
	at    time.Time
	final bool // whether the last, cold reader has seen it too
}

type observedStart struct {
	position
	at time.Time
}

// retentionSpan is a value of retention.ms, and the times between which it may
// hold. The end is zero until a later change is acknowledged, and for good if its
// own was not: such a request may take effect at any time.
type retentionSpan struct {
	retention    time.Duration
	acknowledged bool
	asked, until time.Time
}

// history is all that the clients know. It is safe for concurrent use.
type history struct {
	mu         sync.Mutex
	written    map[string]*written
	seen       map[position]*firstRead
	starts     []observedStart          // in order, by one observer
	start, end map[topicPartition]int64 // the latest start, and the end after all writes
	retentions []*retentionSpan
	findings   []string
}

func newHistory() *history {
	return &history{
		written: make(map[string]*written), seen: make(map[position]*firstRead), start: make(map[topicPartition]int64), end: make(map[topicPartition]int64),
	}
}

func (h *history) locked(do func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
}

func (h *history) addViolation(format string, args ...any) {
	h.locked(func() { h.addViolationLocked(format, args...) })
}

func (h *history) addViolationLocked(format string, args ...any) {
	h.findings = append(h.findings, fmt.Sprintf(format, args...))
}

func (h *history) send(w written) (acknowledge func(offset int64, err error)) {
	h.locked(func() { h.written[w.name] = &w })
	return func(offset int64, err error) {
		h.locked(func() {
			if w.acknowledged, w.offset = err == nil, offset; err != nil {
				h.addViolationLocked("the producer of %s got an error: %v", w.name, err)
			}
		})
	}
}

func (h *history) see(p position, name string) {
	h.locked(func() {
		first := cmp.Or(h.seen[p], &firstRead{name: name, at: time.Now()})
		if first.name != name {
			h.addViolationLocked("%v was %s and is now %s", p, first.name, name)
		}
		h.seen[p], first.final = first, len(h.end) > 0
	})
}

func (h *history) seeStart(p position) {
	h.locked(func() {
		if p.offset < h.start[p.topicPartition] {
			h.addViolationLocked("the start moved back from %d to %v", h.start[p.topicPartition], p)
		} else if p.offset > h.start[p.topicPartition] {
			h.start[p.topicPartition], h.starts = p.offset, append(h.starts, observedStart{p, time.Now()})
		}
	})
}

func (h *history) askRetention(retention time.Duration) (answered func(ok bool)) {
	span := &retentionSpan{retention: retention, asked: time.Now()}
	h.locked(func() { h.retentions = append(h.retentions, span) })
	return func(ok bool) {
		h.locked(func() {
			for _, earlier := range h.retentions {
				if ok && earlier.acknowledged && earlier.until.IsZero() {
					earlier.until = time.Now()
				}
			}
			span.acknowledged = ok
		})
	}
}

// trimmed reports whether a start of the topic has moved.
func (h *history) trimmed(topic string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.ContainsFunc(h.starts, func(start observedStart) bool { return start.topic == topic })
}

// close notes where a partition ends. Reads from here on are the final ones.
func (h *history) close(end position) { h.locked(func() { h.end[end.topicPartition] = end.offset }) }

// reread reports whether the final reads have reached every end.
func (h *history) reread() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	for p, end := range h.end {
		if last := h.seen[position{p, end - 1}]; end > h.start[p] && (last == nil || !last.final) {
			return false
		}
	}
	return true
}

func (h *history) summary() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return fmt.Sprintf("%d writes, %d reads and %d trims", len(h.written), len(h.seen), len(h.starts))
}

// violations judges the history once it is complete.
func (h *history) violations() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	places := h.checkReads()
	h.checkWrites(places)
	h.checkStarts()
	return h.findings
}

// checkReads finds gaps, records that nobody sent, duplicates, disorder and early
// deliveries. It returns where each record was read.
func (h *history) checkReads() map[string]position {
	for p, end := range h.end {
		for offset := h.start[p]; offset < end; offset++ {
			if s := h.seen[position{p, offset}]; s == nil || !s.final {
				h.addViolationLocked("%v lies between its partition's start and end, and can't be read", position{p, offset})
				break
			}
		}
	}

	type source struct {
		topicPartition
		producer int
	}
	places, ids, serials := make(map[string]position), make(map[string]position), make(map[source]int)
	for _, p := range slices.SortedFunc(maps.Keys(h.seen), func(a, b position) int { return cmp.Compare(a.offset, b.offset) }) {
		s := h.seen[p]
		w := h.written[s.name]
		if w == nil || p.topicPartition != (topicPartition{w.topic, w.partition}) {
			h.addViolationLocked("%v is %q, which nobody wrote there", p, s.name)
			continue
		}
		if other, twice := places[w.name]; twice {
			h.addViolationLocked("%s is at both %v and %v", w.name, other, p)
		}
		if other, twice := ids[w.id]; twice && w.id != "" {
			h.addViolationLocked("the id %s is at both %v and %v", w.id, other, p)
		}
		places[w.name], ids[w.id] = p, p
		if early := w.sent.Add(w.delay).Sub(s.at); early > time.Millisecond { // the broker's times have no finer unit
			h.addViolationLocked("%s was read %v early", w.name, early)
		}
		if from := (source{p.topicPartition, w.producer}); w.topic != laterTopic {
			if w.serial < serials[from] {
				h.addViolationLocked("%s at %v follows its producer's record %d", w.name, p, serials[from])
			}
			serials[from] = w.serial
		}
	}
	return places
}

// checkWrites finds acknowledged records that were lost or moved.
func (h *history) checkWrites(places map[string]position) {
	ids := make(map[string]bool)
	for name := range places {
		ids[h.written[name].id] = true
	}
	for _, w := range h.written {
		told := position{topicPartition{w.topic, w.partition}, w.offset}
		switch at, read := places[w.name]; {
		case !w.acknowledged:
		case w.offset < 0 && w.topic != uniqueTopic && w.topic != laterTopic:
			h.addViolationLocked("%s was acknowledged without an offset", w.name)
		case read && w.offset >= 0 && at != told:
			h.addViolationLocked("%s was acknowledged at %v and read at %v", w.name, told, at)
		case read:
		case w.id != "" && w.offset < 0 && ids[w.id]: // a duplicate
		case w.topic == shortTopic && w.offset < h.start[told.topicPartition] && h.seen[told] == nil: // for checkStarts to judge
		default:
			h.addViolationLocked("%s was acknowledged at %v and never read", w.name, told)
		}
	}
}

// checkStarts finds records that left their log too soon.
func (h *history) checkStarts() {
	acknowledged := make(map[position]*written)
	for _, w := range h.written {
		acknowledged[position{topicPartition{w.topic, w.partition}, w.offset}] = w
	}
	for _, start := range h.starts {
		last := position{start.topicPartition, start.offset - 1}
		switch w, s := acknowledged[last], h.seen[last]; {
		case start.topic == queueTopic && s != nil && s.at.Before(start.at):
		case start.topic == shortTopic && w != nil && h.mayHaveExpired(w, start.at):
		default:
			h.addViolationLocked("%v was deleted before its time", last)
		}
	}
}

func (h *history) mayHaveExpired(w *written, by time.Time) bool {
	return slices.ContainsFunc(h.retentions, func(span *retentionSpan) bool {
		expiry := w.sent.Add(span.retention - time.Millisecond)
		return span.asked.Before(by) && expiry.Before(by) && (span.until.IsZero() || expiry.Before(span.until))
	})
}
