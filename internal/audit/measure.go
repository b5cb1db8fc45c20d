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
	objectsPerRun    = 100_000
	maxPinningTopics = 20
)

// MeasureConfig describes a call of [Measure]. The first three fields are required.
type MeasureConfig struct {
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
func Measure(ctx context.Context, s MeasureConfig) (adminapi.TopicStorage, error) {
	s.Sample, s.objects = cmp.Or(s.Sample, adminapi.DefaultSample), cmp.Or(s.objects, 10_000_000)
	s.sections, s.logs, s.rows = cmp.Or(s.sections, 500_000), cmp.Or(s.logs, 10_000), cmp.Or(s.rows, 1_000_000)
	m := &measure{MeasureConfig: s, result: adminapi.TopicStorage{PinnedBy: []adminapi.PinningTopic{}}, logsSeen: map[topicPartition]*logUsage{}}
	var err error
	if m.ids, err = m.Index.topicIDs(ctx, s.Topic); err != nil {
		return adminapi.TopicStorage{}, err
	}
	sample, err := m.drawSample(ctx)
	if err == nil {
		err = m.readFooters(ctx, sample)
	}
	if err == nil {
		err = m.findLive(ctx)
	}
	if err != nil {
		return adminapi.TopicStorage{}, err
	}
	m.sum()
	return m.result, nil
}

// measure is the state of one call to Measure.
type measure struct {
	MeasureConfig
	ids      map[meta.UUID]bool // of the topics that have the name now
	result   adminapi.TopicStorage
	sampled  [][]*sectionUsage // the sections of each sampled object that has one of the topic
	logsSeen map[topicPartition]*logUsage
}

// sectionUsage is the bytes of one partition in one object, and how many of them are live.
type sectionUsage struct {
	log        *logUsage
	size, live int64
}

// drawSample returns objects in random order, so that any prefix is an unbiased sample.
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
		run, err = m.Index.sampleObjects(ctx, run.Next, int(min(objectsPerRun, m.objects)), oneIn)
		if err != nil {
			return nil, err
		}
		sample = append(sample, run.Objects...)
		m.result.Covered += run.Of
	}
	m.result.Objects = m.result.Covered
	if run.Next != 0 {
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
			} else if slices.ContainsFunc(footers[i], func(s objectfile.Section) bool { return m.nameOf(s.Partition) == m.Topic }) {
				m.addFooter(o.ID, footers[i])
				sections += len(footers[i])
			}
		}
		m.result.Sampled += len(some)
		if sections >= m.sections || len(m.logsSeen) >= m.logs {
			break
		}
	}

	rows, err := m.Index.findObjects(ctx, absent)
	for _, row := range rows {
		if row.Refs > 0 { // the cleaner may have deleted the others
			m.result.Unreadable++
		}
	}
	return err
}

// nameOf allows for an undo, which may have given the topic another name than its footers have.
func (m *measure) nameOf(p objectfile.Partition) string {
	if m.ids[p.TopicID] {
		return m.Topic
	}
	return p.Topic
}

func (m *measure) addFooter(id meta.ObjectID, footer []objectfile.Section) {
	usage := make([]*sectionUsage, len(footer))
	for i, section := range footer {
		p := topicPartition{Topic: section.Partition.TopicID, Index: section.Partition.Index}
		log := m.logsSeen[p]
		if log == nil {
			log = &logUsage{topic: m.nameOf(section.Partition), usage: map[meta.ObjectID]*sectionUsage{}}
			m.logsSeen[p] = log
		}
		usage[i] = &sectionUsage{log: log, size: section.Size()}
		log.usage[id] = usage[i]
	}
	m.sampled = append(m.sampled, usage)
}

// sum adds the sample up, and scales it to the objects that it stands for.
func (m *measure) sum() {
	r, pinned := &m.result, map[string]int64{}
	for _, usage := range m.sampled {
		var dead int64
		liveTopics := map[string]bool{}
		for _, s := range usage {
			if s.log.topic == m.Topic {
				dead += max(s.size-s.live, 0)
			}
			if s.live > 0 {
				liveTopics[s.log.topic] = true
			}
		}
		own := liveTopics[m.Topic]
		delete(liveTopics, m.Topic)
		switch {
		case dead == 0:
		case len(liveTopics) > 0:
			r.PinnedBytes, r.PinnedObjects = r.PinnedBytes+dead, r.PinnedObjects+1
			for topic := range liveTopics {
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
	for _, topic := range topics[:min(len(topics), maxPinningTopics)] {
		r.PinnedBy = append(r.PinnedBy, adminapi.PinningTopic{Topic: topic, Bytes: scale(pinned[topic])})
	}
	r.OtherPinners, r.Seen = len(topics)-len(r.PinnedBy), len(m.sampled)
	r.Exact = int64(r.Sampled) == r.Objects && r.Unreadable == 0 && r.PartialLogs == 0
}
