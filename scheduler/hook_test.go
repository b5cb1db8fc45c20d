package scheduler_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/ebbstream/ebb/scheduler"
)

type spanKey struct{}

func TestHookWrapsEachCycleAndDecidesItsResult(t *testing.T) {
	var trace []string
	refusal := errors.New("not today")
	hook := func(ctx context.Context, cycle *scheduler.Cycle, job scheduler.Job) (scheduler.Result, error) {
		defer func() { trace = append(trace, "end "+cycle.Name()) }()
		if cycle.Name() == "refused" {
			return scheduler.Result{}, refusal
		}
		return job.Run(context.WithValue(ctx, spanKey{}, "span of "+cycle.Name()), cycle)
	}
	traced := func(ctx context.Context, _ *scheduler.Cycle) (scheduler.Result, error) {
		trace = append(trace, fmt.Sprint(ctx.Value(spanKey{})))
		return scheduler.Result{Items: 3}, nil
	}
	h := newHarnessWith(t, scheduler.Config{Hook: scheduler.HookFunc(hook)},
		every(ms, "a", traced), every(ms, "refused", traced), every(ms, "panics", panics))

	if result, err := h.RunNow(t.Context(), "a"); err != nil || result.Items != 3 {
		t.Errorf("got %+v, %v; want the job's result", result, err)
	}
	if _, err := h.RunNow(t.Context(), "refused"); !errors.Is(err, refusal) {
		t.Errorf("got %v, want the hook's error", err)
	}
	_, _ = h.RunNow(t.Context(), "panics") // counted below
	h.expectCycles("refused", map[string]float64{"error": 1})
	h.expectCycles("panics", map[string]float64{"panic": 1})
	if want := []string{"span of a", "end a", "end refused", "end panics"}; !slices.Equal(trace, want) {
		t.Errorf("traced %q, want %q", trace, want)
	}
}
