// Logstore appends its arguments to a log in S3, and expires them until it is interrupted.
//
//	DATABASE=postgres://localhost/logs BUCKET=s3://bucket/logs logstore one two
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"time"

	"github.com/ebbstream/ebb/controlplane"
	"github.com/ebbstream/ebb/jobs/cleaner"
	"github.com/ebbstream/ebb/jobs/retention"
	"github.com/ebbstream/ebb/objectstore/s3store"
	"github.com/ebbstream/ebb/scheduler"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	store := must(s3store.Open(ctx, os.Getenv("BUCKET")))
	index := must(controlplane.Open(ctx, controlplane.Config{URL: os.Getenv("DATABASE"), Store: store, CleanerGrace: time.Second}))
	defer index.Close()
	trim := must(retention.New(index.Retention(), retention.Config{Rest: time.Second}))
	clean := must(cleaner.New(index.DeleteQueue(), store, cleaner.Config{}))
	jobs := must(scheduler.New(scheduler.Config{}, trim.Spec(), clean.Spec()))
	jobs.Start()
	defer func() { must(0, jobs.Shutdown(context.Background())) }()

	if err := index.CreateLog(ctx, "lines", controlplane.Policy{MaxAge: 2 * time.Second}); !errors.Is(err, controlplane.ErrLogExists) {
		must(0, err)
	}
	for _, line := range os.Args[1:] {
		data, object := []byte(line+"\n"), must(index.Reserve(ctx))
		upload, cancel := context.WithDeadline(ctx, object.Deadline)
		if err := store.Put(upload, object.Key, data); err != nil {
			must(0, errors.Join(err, index.Abandon(ctx, object.Key)))
		}
		cancel()
		size := int64(len(data))
		appended := must(index.Commit(ctx, object.Key, size, controlplane.Batch{Log: "lines", Size: size, Records: 1}))[0]
		fmt.Println("offset", must(appended.Offset, appended.Err), "is in", object.Key)
	}
	<-ctx.Done()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
