// Package intake applies a topic's dedupe and delay settings to the batches of
// producers.
//
// It takes two passes over a batch. [Parse] refuses bad headers and measures,
// and keeps nothing. [Batch.Split] makes what is stored, which can be much larger
// than a compressed batch was, so the writer finds memory for it in between.
package intake

import (
	"crypto/sha256"
	"fmt"
	"math"
	"time"

	"github.com/ebbstream/ebb/internal/batch"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
)

// Batch is a valid batch, and what its topic makes of its records' headers. With
// only the embedded batch set, it makes nothing of them.
type Batch struct {
	batch.Batch
	// Conditionals counts the records that have an id or a delay.
	Conditionals int
	// RebuiltBytes is about the most that [Batch.Split] makes: the size of all the
	// records, uncompressed, if any is delayed.
	RebuiltBytes int
	// IgnoredDelays counts the delay headers that the topic does not honour.
	IgnoredDelays int

	rules rules
}

// Parse validates the records of one partition in a Produce request.
func Parse(records []byte, topic settings.Values, now time.Time) (Batch, error) {
	b := Batch{rules: rules{dedupe: topic.Dedupe, delay: topic.Delay, now: now.UnixMilli()}}
	var (
		size    int
		delayed bool
		err     error
	)
	b.Batch, err = batch.Inspect(records, topic.MaxMessageBytes, func(r batch.Record) error {
		h, err := b.rules.read(r)
		if err != nil {
			return fmt.Errorf("%w: record %d %w", batch.ErrInvalid, r.OffsetDelta, err)
		}
		if h.id != nil || h.delayed {
			b.Conditionals++
		}
		size, delayed = size+r.Size(), delayed || h.delayed
		if h.ignoredDelay {
			b.IgnoredDelays++
		}
		return nil
	})
	if delayed {
		b.RebuiltBytes = size
	}
	return b, err
}

// Parts is a batch as it is stored.
type Parts struct {
	// Prompt holds the records that are not delayed. Its size is 0 if there are none.
	Prompt batch.Batch
	// Delayed has a batch for each conditional record with a delay, in the same order.
	Delayed []batch.Batch
	// Conditionals lack the positions of their delays.
	Conditionals []meta.ConditionalRecord
	MaxTime      int64 // of the records that are not conditional
	DedupeMs     int64
}

// Split gives each delayed record a batch of its own, less its delay header.
func (b Batch) Split() (Parts, error) {
	parts := Parts{Prompt: b.Batch, MaxTime: b.MaxTime(), DedupeMs: b.rules.dedupe.RetentionMs}
	if b.Conditionals == 0 {
		return parts, nil
	}
	if b.RebuiltBytes > 0 {
		defer batch.BeginRebuild()()
	}
	parts.Conditionals, parts.MaxTime = make([]meta.ConditionalRecord, 0, b.Conditionals), math.MinInt64
	var prompt, single batch.Builder
	for r, err := range b.Records() {
		if err != nil {
			return Parts{}, err
		}
		h, _ := b.rules.read(r) // Parse has refused a bad one
		conditional := meta.ConditionalRecord{Record: r.OffsetDelta - int32(len(parts.Delayed)), Time: r.Time, HasID: h.id != nil}
		if conditional.HasID {
			sum := sha256.Sum256(h.id)
			conditional.ID = meta.DedupeID(sum[:])
		}
		if h.delayed {
			single.Add(r, DelayHeader, DeliverAtHeader)
			own := single.Finish(b.Codec())
			parts.Delayed = append(parts.Delayed, own)
			conditional.Delay = &meta.Delay{Due: h.due, Size: int32(own.Size()), KeyHash: meta.HashKey(r.Key)}
		} else if b.RebuiltBytes > 0 {
			prompt.Add(r)
		}
		if conditional.HasID || h.delayed {
			parts.Conditionals = append(parts.Conditionals, conditional)
		} else {
			parts.MaxTime = max(parts.MaxTime, r.Time)
		}
	}
	switch {
	case prompt.Len() > 0:
		parts.Prompt = prompt.Finish(b.Codec())
	case len(parts.Delayed) > 0:
		parts.Prompt = batch.Batch{}
	}
	return parts, nil
}
