package cleaner

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"time"
)

// batch is the objects of one delete call, and what became of them.
type batch struct {
	objects  []Object
	leaseEnd time.Time // no later than the end of their lease
	isRetry  bool      // their last delete failed

	took       time.Duration    // by the delete call
	refused    map[string]error // keys that may still exist, though the call succeeded
	deleteErr  error
	cancelled  bool // the delete was cut short by a shutdown, and not by the store
	confirmErr error
	panicked   string // value and stack
}

// run is process for a goroutine of its own, where a panic would end the program.
func (b *batch) run(ctx context.Context, queue Queue, deleter Deleter) {
	returned := false // recover does not show runtime.Goexit
	defer func() {
		if value := recover(); value != nil {
			b.panicked = fmt.Sprintf("%v\n\n%s", value, debug.Stack())
		} else if !returned {
			b.panicked = fmt.Sprintf("runtime.Goexit was called\n\n%s", debug.Stack())
		}
	}()
	b.process(ctx, queue, deleter)
	returned = true
}

// process deletes the objects and confirms those that are gone. There is no safe
// point in between.
func (b *batch) process(ctx context.Context, queue Queue, deleter Deleter) {
	if err := b.delete(ctx, deleter); err != nil {
		b.deleteErr = err
		b.cancelled = errors.Is(ctx.Err(), context.Canceled)
		return
	}
	gone := slices.DeleteFunc(keysOf(b.objects), func(key string) bool {
		_, refused := b.refused[key]
		return refused
	})
	if len(gone) == 0 {
		return
	}
	if err := b.confirm(ctx, queue, gone); err != nil {
		b.confirmErr = fmt.Errorf("confirm %d deleted objects: %w", len(gone), err)
	}
}

// confirm refuses a claim that has outlived its lease, as in a frozen process. A
// key may since have been uploaded late, and claimed by a cleaner whose delete failed.
func (b *batch) confirm(ctx context.Context, queue Queue, keys []string) error {
	if !time.Now().Before(b.leaseEnd) {
		return errors.New("their lease has run out")
	}
	ctx, cancel := context.WithDeadline(ctx, b.leaseEnd)
	defer cancel()
	return queue.Confirm(ctx, keys)
}

func (b *batch) delete(ctx context.Context, deleter Deleter) (err error) {
	ctx, cancel := context.WithTimeout(ctx, deleteTimeout)
	defer cancel()
	start := time.Now()
	b.refused, err = deleter.Delete(ctx, keysOf(b.objects))
	b.took = time.Since(start)
	if err != nil {
		return err
	}
	return b.checkRefused()
}

// checkRefused fails if the deleter has named a key that it was not given. It may mean one
// that it was given, as with a prefix, so none of them is known to be gone.
func (b *batch) checkRefused() error {
	unknown := maps.Clone(b.refused)
	for _, object := range b.objects {
		delete(unknown, object.Key)
	}
	if len(unknown) > 0 {
		return fmt.Errorf("the deleter reports a failure for the key %.200q, which it was not given", slices.Min(slices.Collect(maps.Keys(unknown))))
	}
	return nil
}

func keysOf(objects []Object) []string {
	keys := make([]string, len(objects))
	for i, object := range objects {
		keys[i] = object.Key
	}
	return keys
}
