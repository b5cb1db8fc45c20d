package simulation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
)

const (
	longestUndo      = 2 * time.Minute
	longestErasure   = 3 * time.Minute
	longestRetention = 3 * time.Minute
)

// The operator does one thing at a time.
type operator struct {
	names     int
	backup    *backup
	restoring bool
	unknown   map[string]bool // the keys that a restore has left in the store
}

const operation = "an operation"

func (s *simulation) operate(b *broker) {
	topics := s.model.topicsThatExist()
	switch {
	case s.isRunning(operation):
	case len(topics) < 2 || len(topics) < 4 && s.chance(0.2):
		s.createTopic(b)
	case s.chance(0.04):
		s.backUpOrRestore()
	default:
		oneOf(s, s.configure, s.configure, s.configure, s.trim, s.trim, s.undoTrims, s.undoTrims, s.cancel, s.deleteTopic, s.undoDeletion)(b, oneOf(s, topics...))
	}
}

// ask has a broker carry an operation out, which may be refused for some reasons.
func (s *simulation) ask(b *broker, what string, work func(context.Context) error, then func(error), refusals ...error) {
	s.tracef("the operator asks to %s", what)
	s.start(operation, b.process, func(ctx context.Context) func() {
		err := work(ctx)
		return func() {
			s.mustBeAFault(err, refusals...)
			then(err)
		}
	})
}

func (s *simulation) drawSettings() []string {
	in := func(d time.Duration) string { return fmt.Sprint(d.Milliseconds()) }
	return []string{
		"retention.ms=" + oneOf(s, "-1", "-1", "30000", in(longestRetention)),
		"retention.bytes=" + oneOf(s, "-1", "-1", "2000"),
		"retention.erase.ms=" + oneOf(s, "1000", in(longestErasure)),
		"retention.undo.ms=" + oneOf(s, "0", "30000", in(longestUndo)),
		"cleanup.policy=" + oneOf(s, "delete", "delete", "compact", "compact,delete"),
		"delete.retention.ms=" + oneOf(s, "0", "60000"),
		"min.compaction.lag.ms=" + oneOf(s, "0", "0", "40000"),
		"min.cleanable.dirty.ratio=" + oneOf(s, "0", "0.5"),
		"message.timestamp.type=" + oneOf(s, "CreateTime", "LogAppendTime"),
	}
}

func (s *simulation) createTopic(b *broker) {
	s.operator.names++
	spec := meta.NewTopic{Name: fmt.Sprint("t", s.operator.names), Partitions: oneOf(s, 1, 2), Settings: map[string]string{
		"dedupe.enable": oneOf(s, "true", "false"), "dedupe.retention": dedupeRetention.String(), "delay.enable": oneOf(s, "true", "false"),
	}}
	for _, setting := range s.drawSettings() {
		key, value, _ := strings.Cut(setting, "=")
		spec.Settings[key] = value
	}
	s.ask(b, fmt.Sprintf("create %+v", spec), func(ctx context.Context) error {
		_, err := b.plane.Topics.Create(ctx, spec)
		return err
	}, func(error) {})
}

// configure sets a key of a topic, or has the topic inherit it, or sets it for the cluster.
func (s *simulation) configure(b *broker, t *topic) {
	key, value, _ := strings.Cut(oneOf(s, s.drawSettings()...), "=")
	policy, change := meta.Policy{Topic: t.ID}, settings.Change{Key: key, Value: value}
	if s.chance(0.3) {
		policy = meta.Policy{Prefix: "t"}
	} else if s.chance(0.2) && key != "retention.erase.ms" { // whose default is longer than a run
		change = settings.Change{Key: key, Op: settings.Delete}
	}
	s.ask(b, fmt.Sprintf("change %+v of %+v", change, policy), func(ctx context.Context) error {
		return b.plane.Topics.Configure(ctx, policy, meta.Update{Changes: []settings.Change{change}})
	}, func(err error) {
		if err == nil {
			s.counts["policy changes"]++
		}
	})
}

func (s *simulation) trim(b *broker, t *topic) {
	l := oneOf(s, t.logs...)
	before := min(l.bounds.Start+oneOf[int64](s, 1, 2, 7), l.bounds.End)
	l.mayTrimTo = before
	s.ask(b, fmt.Sprintf("trim %v before %d", l, before), func(ctx context.Context) error {
		_, err := b.plane.Logs.DeleteRecords(ctx, l.id, before)
		return err
	}, func(err error) {
		if l.mayTrimTo = 0; err == nil && l.bounds.Start < before {
			s.failf("the trim of %v is acknowledged, and its start is %d", l, l.bounds.Start)
		}
	}, meta.ErrCompactOnly)
}

// undoTrims must bring back every trim that is within its wait, if the policy keeps all.
func (s *simulation) undoTrims(b *broker, t *topic) {
	if logs := slices.DeleteFunc(s.model.logsThatExist(), func(l *log) bool { return l.undoableStart() == l.bounds.Start }); len(logs) > 0 {
		t = oneOf(s, logs...).topic
	}
	keepsAll := t.Settings.CompactOnly || t.Settings.RetentionMs == settings.NoLimit && t.Settings.RetentionBytes == settings.NoLimit
	for _, l := range t.logs {
		l.mayUndo = true
	}
	s.ask(b, "undo the trims of "+t.Name, func(ctx context.Context) error {
		_, err := b.plane.Undo.Trims(ctx, t.ID, false)
		return err
	}, func(err error) {
		if err == nil {
			s.counts["undos of trims"]++
		}
		isAnswered := err == nil || errors.Is(err, meta.ErrNothingToUndo) || errors.Is(err, meta.ErrNotRetained)
		for _, l := range t.logs {
			if l.mayUndo = false; isAnswered && keepsAll && l.undoableStart() < l.bounds.Start {
				s.failf("the start of %v is %d after an undo, and was %d within the wait", l, l.bounds.Start, l.undoableStart())
			}
		}
	}, meta.ErrNothingToUndo, meta.ErrNotRetained)
}

// cancel drops all of a topic's records that wait.
func (s *simulation) cancel(b *broker, t *topic) {
	waiting := s.listWaiting(t)
	for _, l := range t.logs {
		for _, r := range l.waiting {
			r.mayBeDropped = true
		}
	}
	s.ask(b, "cancel the delayed records of "+t.Name, func(ctx context.Context) error {
		_, err := b.plane.Delayed.Cancel(ctx, waiting)
		return err
	}, func(error) {})
}

func (s *simulation) deleteTopic(b *broker, t *topic) {
	t.mayBeDeleted = true
	s.ask(b, "delete "+t.Name, func(ctx context.Context) error { return b.plane.Topics.Delete(ctx, t.ID) }, func(err error) {
		if t.mayBeDeleted = false; err == nil && t.exists() {
			s.failf("the deletion of %s is acknowledged, and it exists", t.Name)
		}
	})
}

// undoDeletion must succeed within the wait. It takes the topic that was deleted last.
func (s *simulation) undoDeletion(b *broker, _ *topic) {
	t := slices.MaxFunc(s.model.topics, func(a, b *topic) int { return a.deletedAt.Compare(b.deletedAt) })
	if t.exists() {
		return
	}
	t.mayReturn = true
	undo := meta.TopicUndo{Name: t.Name, ID: t.ID}
	s.ask(b, "bring back "+t.Name, func(ctx context.Context) error {
		_, err := b.plane.Undo.Topic(ctx, undo)
		return err
	}, func(err error) {
		t.mayReturn = false
		if err == nil {
			s.counts["undos of deletions"]++
		}
		if !t.exists() && (err == nil || errors.Is(err, meta.ErrNothingToUndo) && time.Now().Before(t.undoableTill)) {
			s.failf("%s has not come back within its wait: %v", t.Name, err)
		}
	}, meta.ErrNothingToUndo)
}
