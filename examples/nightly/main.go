// Nightly runs a job once a night in a whole cluster of embedded brokers. The job goes on
// from its cursor after a restart, and writes to its own broker. Every cycle is traced with
// OpenTelemetry. The program runs the job once, without waiting for the night, and exits.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/robfig/cron/v3"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/trace"

	"github.com/ebbstream/ebb/broker"
	"github.com/ebbstream/ebb/scheduler"
)

const jobName = "shop.statements"

func main() {
	if err := run(context.Background(), otel.Tracer("nightly"), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, tracer trace.Tracer, out io.Writer) (err error) {
	dir, err := os.MkdirTemp("", "ebb-nightly-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	nightly, err := cron.ParseStandard("CRON_TZ=UTC 30 2 * * *")
	if err != nil {
		return err
	}
	b, err := broker.Start(ctx, broker.Config{
		Listen: "127.0.0.1:0", HTTP: "127.0.0.1:0", DataDir: dir, JobHook: traced(tracer),
		ExtraJobs: []scheduler.Spec{{
			Name: jobName, Job: statements{"account-1", "account-2", "account-3"}, Schedule: nightly, Singleton: true, CatchUp: true,
		}},
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Shutdown()) }()

	result, err := b.RunJob(ctx, jobName)
	fmt.Fprintln(out, "statements sent:", result.Items)
	return err
}
