// Ownstore runs Ebb's scheduler, retention and cleaner over a metadata store that
// is not Ebb's, as the author of another broker would. It links no database
// driver, cloud SDK or Kafka library.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"time"

	"github.com/ebbstream/ebb/jobs/cleaner"
	"github.com/ebbstream/ebb/jobs/retention"
	"github.com/ebbstream/ebb/objectstore"
	"github.com/ebbstream/ebb/objectstore/dirstore"
	"github.com/ebbstream/ebb/scheduler"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	dir, err := os.MkdirTemp("", "ebb-ownstore-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	objects, err := dirstore.Open(dir)
	if err != nil {
		return err
	}
	index := newIndex(0) // nobody reads here, so a dead object needs no grace
	clicks, orders := index.createLog(time.Hour), index.createLog(time.Hour)
	if err := fill(ctx, index, objects, clicks, orders); err != nil {
		return err
	}
	if err := list(ctx, objects, "written:"); err != nil {
		return err
	}

	jobs, err := newJobs(index, objects)
	if err != nil {
		return err
	}
	jobs.Start()
	defer func() {
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		err = errors.Join(err, jobs.Shutdown(grace))
	}()

	index.setRetention(clicks, 0)
	if err := errors.Join(catchUp(ctx, jobs), list(ctx, objects, "clicks expired:")); err != nil {
		return err
	}
	index.setRetention(orders, 0)
	return errors.Join(catchUp(ctx, jobs), list(ctx, objects, "orders expired:"))
}

func newJobs(index *index, objects cleaner.Deleter) (*scheduler.Scheduler, error) {
	trim, err := retention.New(index, retention.Config{})
	if err != nil {
		return nil, err
	}
	clean, err := cleaner.New(index, objects, cleaner.Config{})
	if err != nil {
		return nil, err
	}
	return scheduler.New(scheduler.Config{}, trim.Spec(), clean.Spec())
}

// fill writes an object for each log, one for both, and one whose writer crashes.
func fill(ctx context.Context, index *index, objects objectstore.Store, clicks, orders retention.LogID) error {
	batch := []byte("some records")
	for key, logs := range map[string][]retention.LogID{"clicks": {clicks}, "orders": {orders}, "both": {clicks, orders}} {
		if err := write(ctx, index, objects, key, batch, logs); err != nil {
			return err
		}
	}
	index.reserve("orphan", 0)
	return objects.Put(ctx, "orphan", batch)
}

// write stores an object that holds the batch once for each log.
func write(ctx context.Context, index *index, objects objectstore.Store, key string, batch []byte, logs []retention.LogID) error {
	const ttl = 15 * time.Minute
	ctx, cancel := context.WithTimeout(ctx, ttl/2)
	defer cancel()
	index.reserve(key, ttl)
	if err := objects.Put(ctx, key, slices.Repeat(batch, len(logs))); err != nil {
		index.abandon(key, ttl/2)
		return err
	}
	return index.commit(key, int64(len(batch)), logs...)
}

// catchUp does at once what the next ticks would do.
func catchUp(ctx context.Context, jobs *scheduler.Scheduler) error {
	for _, name := range []string{"retention", "cleaner"} {
		for more := true; more; {
			result, err := jobs.RunNow(ctx, name)
			if err != nil {
				return fmt.Errorf("run %s: %w", name, err)
			}
			more = result.More
		}
	}
	return nil
}

func list(ctx context.Context, objects objectstore.Store, title string) error {
	var keys []string
	for info, err := range objects.List(ctx, "") {
		if err != nil {
			return err
		}
		keys = append(keys, info.Key)
	}
	slices.Sort(keys)
	fmt.Println(title, keys)
	return nil
}
