package reader

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/ebbstream/ebb/internal/batch"
	"github.com/ebbstream/ebb/internal/meta"
)

// Request is a fetch. Its limits mean what they do in Kafka (KIP-74): the first batch of the
// first range that has one is served whole, whatever its size, and all others only if they
// fit both their range's MaxBytes and the request's.
type Request struct {
	Ranges             []meta.Range
	MinBytes, MaxBytes int
	MaxWait            time.Duration // for MinBytes to gather
	Reserve            ReserveFunc   // nil leaves only the limits above
	LeaderEpoch        int32         // is set on every batch
}

// Result is the outcome for one range. It has records or an error, never both.
type Result struct {
	Bounds  meta.Bounds
	Records batch.Run // refers to the cache, and pins whole objects while it is kept
	// Err wraps [ErrCorrupt], [meta.ErrUnknownLog] or
	// [meta.ErrOffsetOutOfRange], or else means that storage is unavailable.
	Err error
}

// Fetch returns one result per range.
func (r *Reader) Fetch(ctx context.Context, req Request) []Result {
	if len(req.Ranges) == 0 {
		return nil
	}
	req = req.limitedTo(r.config.MaxResponseBytes)
	for lookups := 1; ; lookups++ {
		results, moved, sent := r.fetchOnce(ctx, req), false, false
		for i, result := range results {
			if errors.Is(result.Err, errMoved) {
				results[i].Err, moved = nil, true // at worst the client asks again
			}
			sent = sent || len(result.Records) > 0
		}
		if !moved || sent || lookups == maxLookups {
			return results
		}
		req.MaxWait = 0
	}
}

func (r *Reader) fetchOnce(ctx context.Context, req Request) []Result {
	spans, err := r.await(ctx, req)
	if err != nil {
		return slices.Repeat([]Result{{Err: err}}, len(req.Ranges))
	}

	loads, counts := r.startLoads(ctx, &req, spans)
	results := make([]Result, len(spans))
	sent := 0
	for i, span := range spans {
		result := Result{Bounds: span.Bounds, Err: span.Err}
		if counts[i] > 0 {
			rng := req.Ranges[i]
			rng.MaxBytes = min(rng.MaxBytes, req.MaxBytes-sent)
			result = r.serve(ctx, rng, span.Bounds, loads[:counts[i]], sent == 0)
		}
		for j := range result.Records {
			result.Records[j].Stamp.LeaderEpoch = req.LeaderEpoch
		}
		results[i], loads = result, loads[counts[i]:]
		sent += result.Records.Size()
	}
	return results
}

func (req Request) limitedTo(maxBytes int) Request {
	req.MaxBytes = max(min(req.MaxBytes, maxBytes), 0)
	req.MinBytes = min(req.MinBytes, max(req.MaxBytes, 1))
	req.Ranges = slices.Clone(req.Ranges)
	for i := range req.Ranges {
		req.Ranges[i].MaxBytes = max(min(req.Ranges[i].MaxBytes, req.MaxBytes), 0)
		req.Ranges[i].AheadBytes = min(aheadFetches*req.Ranges[i].MaxBytes, maxAheadBytes/len(req.Ranges))
	}
	return req
}

// await locates the ranges, and again after each change to one of their logs,
// until the fetch should be answered.
func (r *Reader) await(ctx context.Context, req Request) ([]meta.Span, error) {
	// Watch before the first lookup, so that no commit falls between the two.
	w := r.watcher.watch(req.Ranges)
	defer r.watcher.forget(w)
	timeout := time.NewTimer(req.MaxWait)
	defer timeout.Stop()
	for deadline := time.Now().Add(req.MaxWait); ; {
		spans, err := r.config.Logs.Locate(ctx, req.Ranges)
		if err != nil {
			return nil, err
		}
		if isReady(req, spans) || !time.Now().Before(deadline) {
			return spans, nil
		}
		r.watcher.park(w, spans)
		select {
		case <-w.woken:
		case <-timeout.C:
			return spans, nil
		case <-r.drained:
			return spans, nil
		case <-ctx.Done():
			return spans, nil
		}
	}
}

// isReady reports whether a fetch has nothing to gain by waiting.
func isReady(req Request, spans []meta.Span) bool {
	available := 0
	for i, span := range spans {
		if span.Err != nil {
			return true
		}
		if n := len(span.Extents); n > 0 && span.Extents[n-1].LastOffset+1 < span.Bounds.End {
			return true // the log already holds more than one response can
		}
		for _, e := range span.Extents {
			available += bytesFrom(e, req.Ranges[i].Offset)
		}
	}
	return available >= req.MinBytes
}

// serve builds the result for one range. If a read fails after some batches were
// found, they are served, and the next fetch meets the failure.
func (r *Reader) serve(ctx context.Context, rng meta.Range, bounds meta.Bounds, loads []*load, mustProgress bool) Result {
	var (
		chosen batch.Run
		size   int
	)
	for b, err := range r.batches(ctx, loads, rng.Offset) {
		if err != nil && size == 0 {
			moved, err := r.classify(ctx, rng.Offset, err)
			if errors.Is(err, meta.ErrOffsetOutOfRange) {
				bounds = moved
			}
			return Result{Bounds: bounds, Err: err}
		}
		if err != nil || (size+b.Size() > rng.MaxBytes && (size > 0 || !mustProgress)) {
			break
		}
		chosen = append(chosen, b)
		size += b.Size()
	}
	return Result{Bounds: bounds, Records: chosen}
}

// batches yields what the loads hold, from the batch that has the offset from in
// it. It ends after the first error.
func (r *Reader) batches(ctx context.Context, loads []*load, from int64) iter.Seq2[batch.Stamped, error] {
	return func(yield func(batch.Stamped, error) bool) {
		for _, l := range loads {
			data, err := r.deduplicated(ctx, l)
			stamp := batch.Stamp{
				BaseOffset:    l.extent.FirstOffset,
				LogAppendTime: l.extent.LogAppendTime,
				AppendTime:    l.extent.AppendTime,
			}
			for b := range batch.All(data) {
				next := stamp.BaseOffset + int64(b.Count())
				if next > from && !yield(batch.Stamped{Batch: b, Stamp: stamp}, nil) {
					return
				}
				stamp.BaseOffset = next
			}
			if err != nil {
				yield(batch.Stamped{}, err)
				return
			}
		}
	}
}
