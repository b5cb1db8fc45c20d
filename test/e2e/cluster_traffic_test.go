package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/testenv"
)

// The traffic of a cluster test runs on one topic. Each producer numbers its
// records from 0 in each partition, so that a reader can tell what it missed.
const (
	trafficTopic      = "traffic"
	trafficPartitions = 6
	trafficTick       = 50 * time.Millisecond // between two records of a producer in a partition
)

// producerPartition is the records of one producer in one partition.
type producerPartition struct {
	producer  string
	partition int32
}

// tally is what an application has seen of the traffic.
type tally struct {
	t    testing.TB
	name string
	// repeats allows what at-least-once allows: a record again, but none skipped.
	repeats bool

	mu      sync.Mutex
	next    map[producerPartition]int // the number of the first record not yet seen
	seenAt  map[int32]time.Time
	longest time.Duration // between two records of a partition
	faults  []error
}

func newTally(t testing.TB, name string, repeats bool) *tally {
	return &tally{t: t, name: name, repeats: repeats, next: map[producerPartition]int{}, seenAt: map[int32]time.Time{}}
}

func trafficValue(producer string, number int) []byte { return fmt.Append(nil, producer, " ", number) }

// see takes in a record that was acknowledged or read.
func (y *tally) see(partition int32, value []byte) {
	l, number := producerPartition{partition: partition}, 0
	if _, err := fmt.Sscan(string(value), &l.producer, &number); err != nil {
		y.fault(fmt.Errorf("the record %q: %w", value, err))
		return
	}
	y.mu.Lock()
	defer y.mu.Unlock()
	if want := y.next[l]; number > want || number < want && !y.repeats {
		y.faults = append(y.faults, fmt.Errorf("%+v: record %d came in place of %d", l, number, want))
	}
	y.next[l] = max(y.next[l], number+1)
	if last, ok := y.seenAt[partition]; ok {
		y.longest = max(y.longest, time.Since(last))
	}
	y.seenAt[partition] = time.Now()
}

func (y *tally) fault(err error) {
	y.mu.Lock()
	defer y.mu.Unlock()
	y.faults = append(y.faults, err)
}

// position returns how far each producer and partition has come, and ends the test after a fault.
func (y *tally) position() map[producerPartition]int {
	y.t.Helper()
	y.mu.Lock()
	defer y.mu.Unlock()
	if len(y.faults) > 0 {
		y.t.Fatalf("%s met %d faults, beginning with:\n%v", y.name, len(y.faults), errors.Join(y.faults[:min(len(y.faults), 5)]...))
	}
	return maps.Clone(y.next)
}

// longestPause is the longest time in which some partition brought no record.
func (y *tally) longestPause() time.Duration {
	y.mu.Lock()
	defer y.mu.Unlock()
	return y.longest
}

// awaitPosition waits until each producer and partition has come as far as in want.
func (y *tally) awaitPosition(want map[producerPartition]int) {
	y.t.Helper()
	testenv.Eventually(y.t, y.name+" to catch up", func() bool {
		got := y.position()
		for l, n := range want {
			if got[l] < n {
				return false
			}
		}
		return true
	})
}

// steadyProducer writes to every partition at each tick, until it is stopped.
type steadyProducer struct {
	*tally        // of acknowledgements
	stop   func() // waits for what is on its way

	id   string
	sent int // to each partition; guarded by mu
}

// startSteadyProducer calls send with the value of each round, and flush at the stop.
func startSteadyProducer(t testing.TB, id string, send func(p *steadyProducer, value []byte), flush func()) *steadyProducer {
	p := &steadyProducer{tally: newTally(t, "the producer "+id, false), id: id}
	stop := untilStopped(t, func(ctx context.Context) {
		for ticks := time.Tick(trafficTick); ctx.Err() == nil; <-ticks {
			p.mu.Lock()
			value := trafficValue(id, p.sent)
			p.sent++
			p.mu.Unlock()
			send(p, value)
		}
	})
	p.stop = func() {
		stop()
		flush()
	}
	return p
}

// goal is the position after all that was sent so far, and so many rounds more.
func (p *steadyProducer) goal(more int) map[producerPartition]int {
	p.mu.Lock()
	defer p.mu.Unlock()
	goal := map[producerPartition]int{}
	for partition := range int32(trafficPartitions) {
		goal[producerPartition{p.id, partition}] = p.sent + more
	}
	return goal
}

// awaitFlow waits until a record that is yet to be sent, of each producer and in
// each partition, has been acknowledged and has reached each reader.
func awaitFlow(producers []*steadyProducer, readers ...*tally) {
	goals := make([]map[producerPartition]int, len(producers))
	for i, p := range producers {
		goals[i] = p.goal(1)
	}
	awaitGoals(producers, goals, readers)
}

// endTraffic stops the producers, and waits until all that they sent has been
// acknowledged and has reached each reader.
func endTraffic(producers []*steadyProducer, readers ...*tally) {
	goals := make([]map[producerPartition]int, len(producers))
	for i, p := range producers {
		p.stop()
		goals[i] = p.goal(0)
	}
	awaitGoals(producers, goals, readers)
}

func awaitGoals(producers []*steadyProducer, goals []map[producerPartition]int, readers []*tally) {
	for i, p := range producers {
		p.awaitPosition(goals[i])
	}
	for _, goal := range goals {
		for _, r := range readers {
			r.awaitPosition(goal)
		}
	}
}
