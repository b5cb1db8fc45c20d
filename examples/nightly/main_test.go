package main

import (
	"context"
	"strings"
	"sync"
	"testing"

	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// spanNames is a tracer that keeps only the names of its spans.
type spanNames struct {
	noop.Tracer
	names sync.Map
}

func (s *spanNames) Start(ctx context.Context, name string, options ...trace.SpanStartOption) (context.Context, trace.Span) {
	s.names.Store(name, true)
	return s.Tracer.Start(ctx, name, options...)
}

func TestProgramSendsEachStatementAndTracesItsOwnJobAndABuiltInOne(t *testing.T) {
	var (
		out   strings.Builder
		spans spanNames
	)
	if err := run(t.Context(), &spans, &out); err != nil || out.String() != "statements sent: 3\n" {
		t.Errorf("the program printed %q, and returned %v", &out, err)
	}
	for _, job := range []string{jobName, "delivery"} {
		if _, ok := spans.names.Load(job); !ok {
			t.Errorf("%s has no span", job)
		}
	}
}
