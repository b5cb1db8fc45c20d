package audit

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/objectfile"
	"github.com/ebbstream/ebb/internal/reports"
	"github.com/ebbstream/ebb/objectstore"
)

const (
	objectsPerRun = 100_000
	maxPinners    = 20
)

// The admin API sends the report of [Measure] unchanged, so adminapi defines it.
type (
	// Storage tells where a topic's dead bytes are.
	Storage = adminapi.TopicStorage
	// Pinner is a topic that keeps another's dead bytes in the store.
	Pinner = adminapi.PinningTopic
)

// Survey describes a call of [Measure]. The first three fields are required.
type Survey struct {
	Index *Index
	Store Store
	// Topic is a name, and stands for deleted topics of that name too.
	Topic string
	// Sample is about how many footers to read if the cluster has more objects.
	Sample int

	// These bound the work. Only tests set them.
	objects  int64 // rows from which the sample is drawn
	sections int   // of footers, in memory
	logs     int   // that are looked at
	rows     int   // of extents, and again of delayed records
}

// Measure finds a topic's dead bytes. A purged extent leaves no row, so it reads
// whose batches an object has from the footer, and takes away those that the logs
// of those partitions still refer to.
func Measure(ctx context.Context, s Survey) (Storage, error) {
	s.Sample, s.objects = cmp.Or(s.Sample, adminapi.DefaultSample), cmp.Or(s.objects, 10_000_000)
	s.sections, s.logs, s.rows = cmp.Or(s.sections, 500_000), cmp.Or(s.logs, 10_000), cmp.Or(s.rows, 1_000_000)
	m := &measure{Survey: s, result: Storage{PinnedBy: []Pinner{}}, logsSeen: map[topicPartition]*logUse{}}
	sample, err := m.drawSample(ctx)
	if err == nil {
		err = m.readFooters(ctx, sample)
	}
	if err == nil {
		err = m.findLive(ctx)
	}
	if err != nil {
		return Storage{}, err
	}
	m.sum()
	return m.result, nil
}

// measure is the state of one call to Measure.
type measure struct {
	Survey
	result   Storage
	shared   [][]*share // the sections of each sampled object that has one of the topic
	logsSeen map[topicPartition]*logUse
}

// share is the batches of one partition in one object.
type share struct {
	log        *logUse
	size, live int64
}

// drawSample returns objects in random order, so that any prefix is a fair sample.
func (m *measure) drawSample(ctx context.Context) ([]objectRow, error) {
	totals, err := reports.New(m.Index.db).Totals(ctx)
	if err != nil {
		return nil, err
	}
	oneIn := max(min(totals.Objects, m.objects)-1, 0)/int64(m.Sample) + 1
	var sample []objectRow
	run := objectSample{Next: 1}
	// The last condition guards against a total that is wrong.
	for run.Next != 0 && m.result.Covered < m.objects && len(sample) <= 2*adminapi.MaxSample {
		if run, err = m.Index.sampleObjects(ctx, run.Next, int(min(objectsPerRun, m.objects)), oneIn); err != nil {
			return nil, err
		}
		sample = append(sample, run.Objects...)
		m.result.Covered += run.Of
	}
	if m.result.Objects = m.result.Covered; run.Next != 0 {
		m.result.Objects = max(totals.Objects, m.result.Covered)
	}
	slices.SortFunc(sample, func(a, b objectRow) int { return cmp.Compare(a.Nonce, b.Nonce) })
	return sample[:min(len(sample), 2*m.Sample)], nil
}

func (m *measure) readFooters(ctx context.Context, sample []objectRow) error {
	var (
		sections int
		absent   []meta.ObjectID
	)
	for some := range slices.Chunk(sample, 2*smallGets) {
		footers, failures := make([][]objectfile.Section, len(some)), make([]error, len(some))
		err := inParallel(ctx, smallGets, some, func(ctx context.Context, i int, o objectRow) error {
			footers[i], failures[i] = objectfile.ReadFooter(int(o.Size), func(offset, length int64) ([]byte, error) {
				return m.Store.Get(ctx, m.Index.cluster.KeyOf(o.ObjectName), offset, length)
			})
			if errors.Is(failures[i], objectstore.ErrNotFound) || errors.Is(failures[i], objectfile.ErrDamaged) {
				return nil
			}
			return failures[i]
		})
		if err != nil {
			return err
		}
		for i, o := range some {
			if failures[i] != nil {
				absent = append(absent, o.ID)
			} else if slices.ContainsFunc(footers[i], func(s objectfile.Section) bool { return s.Partition.Topic == m.Topic }) {
				m.keep(o.ID, footers[i])
				sections += len(footers[i])
			}
		}
		if m.result.Sampled += len(some); sections >= m.sections || len(m.logsSeen) >= m.logs {
			break
		}
	}

	rows, err := m.Index.findObjects(ctx, absent)
	for _, row := range rows {
		if row.Refs > 0 { // the others are the cleaner's work
			m.result.Unreadable++
		}
	}
	return err
}

func (m *measure) keep(id meta.ObjectID, footer []objectfile.Section) {
	shares := make([]*share, len(footer))
	for i, section := range footer {
		p := topicPartition{Topic: section.Partition.TopicID, Index: section.Partition.Index}
		log := m.logsSeen[p]
		if log == nil {
			log = &logUse{topic: section.Partition.Topic, shares: map[meta.ObjectID]*share{}}
			m.logsSeen[p] = log
		}
		shares[i] = &share{log: log}
		for _, place := range section.Batches {
			shares[i].size += int64(place.Size)
		}
		log.shares[id] = shares[i]
	}
	m.shared = append(m.shared, shares)
}

// sum adds the sample up, and scales it to the objects that it stands for.
func (m *measure) sum() {
	r, pinned := &m.result, map[string]int64{}
	for _, shares := range m.shared {
		var dead int64
		holders := map[string]bool{}
		for _, s := range shares {
			if s.log.topic == m.Topic {
				dead += max(s.size-s.live, 0)
			}
			if s.live > 0 {
				holders[s.log.topic] = true
			}
		}
		own := holders[m.Topic]
		switch delete(holders, m.Topic); {
		case dead == 0:
		case len(holders) > 0:
			r.PinnedBytes, r.PinnedObjects = r.PinnedBytes+dead, r.PinnedObjects+1
			for topic := range holders {
				pinned[topic] += dead
			}
		case own:
			r.OwnBytes += dead
		default:
			r.LeavingBytes += dead
		}
	}

	scale := func(n int64) int64 {
		return int64(math.Round(float64(n) * float64(r.Covered) / float64(max(r.Sampled, 1))))
	}
	r.PinnedBytes, r.PinnedObjects, r.OwnBytes, r.LeavingBytes = scale(r.PinnedBytes), scale(r.PinnedObjects), scale(r.OwnBytes), scale(r.LeavingBytes)
	topics := slices.SortedFunc(maps.Keys(pinned), func(a, b string) int { return cmp.Or(cmp.Compare(pinned[b], pinned[a]), strings.Compare(a, b)) })
	for _, topic := range topics[:min(len(topics), maxPinners)] {
		r.PinnedBy = append(r.PinnedBy, Pinner{Topic: topic, Bytes: scale(pinned[topic])})
	}
	r.OtherPinners, r.Seen = len(topics)-len(r.PinnedBy), len(m.shared)
	r.Exact = int64(r.Sampled) == r.Objects && r.Unreadable == 0 && r.PartialLogs == 0
}
