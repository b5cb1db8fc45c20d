package main

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/ebbstream/ebb/scheduler"
)

// traced makes a span of each cycle. The built-in jobs have eight a second, so sample them.
func traced(tracer trace.Tracer) scheduler.HookFunc {
	return func(ctx context.Context, cycle *scheduler.Cycle, job scheduler.Job) (scheduler.Result, error) {
		ctx, span := tracer.Start(ctx, cycle.Name())
		defer span.End()
		result, err := job.Run(ctx, cycle)
		span.SetAttributes(attribute.Int("items", result.Items), attribute.Bool("more", result.More))
		if err != nil {
			span.SetStatus(codes.Error, err.Error())
		}
		return result, err
	}
}
