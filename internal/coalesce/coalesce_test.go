package coalesce

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// slowQuery answers with the number of its run, after a second.
func slowQuery(batches *[][]int, err error) *Query[int, int] {
	return New(func(ctx context.Context, args []int) (int, error) {
		*batches = append(*batches, slices.Sorted(slices.Values(args)))
		select {
		case <-time.After(time.Second):
			return len(*batches), err
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	})
}

func TestCallersShareTheNextRunAndNeverOneThatHasBegun(t *testing.T) {
	for _, wantErr := range []error{nil, errors.New("down")} {
		synctest.Test(t, func(t *testing.T) {
			var batches [][]int
			q := slowQuery(&batches, wantErr)
			var callers sync.WaitGroup
			for arg, wantRun := range []int{1, 2, 2, 2} {
				callers.Go(func() {
					if run, err := q.Do(t.Context(), arg); run != wantRun || !errors.Is(err, wantErr) {
						t.Errorf("caller %d got run %d and %v, want %d and %v", arg, run, err, wantRun, wantErr)
					}
				})
				synctest.Wait()
			}
			callers.Wait()
			if want := [][]int{{0}, {1, 2, 3}}; !slices.EqualFunc(batches, want, slices.Equal) {
				t.Errorf("got the batches %v, want %v", batches, want)
			}
		})
	}
}

func TestACancelledCallerFailsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var batches [][]int
		q := slowQuery(&batches, nil)
		var callers sync.WaitGroup
		// The second caller runs the batch that it shares with the last two, and gives up halfway.
		for arg, timeout := range []time.Duration{time.Hour, 1500 * time.Millisecond, time.Millisecond, time.Hour} {
			callers.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), timeout)
				defer cancel()
				if _, err := q.Do(ctx, arg); (err == nil) != (timeout == time.Hour) {
					t.Errorf("the caller with a timeout of %v got the error %v", timeout, err)
				}
			})
			synctest.Wait()
		}
		callers.Wait()
		if last := batches[len(batches)-1]; !slices.Equal(last, []int{3}) {
			t.Errorf("got the batches %v, want the last caller's repeated", batches)
		}
	})
}
