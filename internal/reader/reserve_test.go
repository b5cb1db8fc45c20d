package reader

import (
	"context"
	"testing"
)

func TestFetchLoadsAndSendsNoMoreThanItReserved(t *testing.T) {
	withRig(t, Config{}, func(t *testing.T, r *rig) {
		for range 5 {
			r.write(0, pairs(1)...)
		}
		req := r.from(0)
		req.Reserve = func(_ context.Context, least, most int) (int, error) {
			if least != pairSize || most != 5*pairSize {
				t.Errorf("asked for %d to %d bytes", least, most)
			}
			return 3*pairSize - 1, nil
		}
		r.wantRecords(r.fetch(req)[0], 0, 4)
		r.wantCount("bytes read", &r.gotBytes, 2*pairSize)

		req.Reserve = func(context.Context, int, int) (int, error) { return 0, context.DeadlineExceeded }
		result := r.fetch(req)[0]
		r.wantRecords(result, 0, 0)
		if result.Bounds.End != 10 {
			t.Errorf("a fetch without memory is told of the bounds %+v", result.Bounds)
		}
	})
}
