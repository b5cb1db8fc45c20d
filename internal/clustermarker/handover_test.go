package clustermarker

import (
	"context"
	"testing"
	"time"
)

func (b broker) leave() {
	b.db.change(func() { b.db.brokers-- })
	b.HandOver(b.db.t.Context(), time.Second)
}

func TestAHandOverMakesThePeerAnOwnerAndIsTheLastWrite(t *testing.T) {
	newCluster(t, func(t *testing.T, d *database) {
		leaving, staying := d.start(), d.start()
		_, before := d.store.snapshot()
		leaving.leave()
		_, handedOver := d.store.snapshot()
		leaving.Close(t.Context())
		if _, closed := d.store.snapshot(); handedOver != before+1 || closed != handedOver {
			t.Errorf("%d writes in the hand-over and %d in Close, want 1 and 0", handedOver-before, closed-handedOver)
		}
		if took := staying.timeToOwn(); took > probeInterval {
			t.Errorf("the peer may delete after %v", took)
		}
	})
}

func TestBrokersThatStopTogetherCloseTheMarkerAfterTheirHandOvers(t *testing.T) {
	newCluster(t, func(t *testing.T, d *database) {
		first, second := d.start(), d.start()
		first.leave()
		second.leave()
		first.Close(t.Context())
		second.Close(t.Context())
		if took := d.start().timeToOwn(); took != 0 {
			t.Errorf("the next broker may delete after %v", took)
		}
	})
}

func TestCloseWritesTheMarkerIfTheHandOverFailed(t *testing.T) {
	newCluster(t, func(t *testing.T, d *database) {
		leaving := d.start()
		d.start()
		_, before := d.store.snapshot()
		d.store.change(func() { d.store.full = true })
		leaving.leave()
		d.store.change(func() { d.store.full = false })
		_, handedOver := d.store.snapshot()
		leaving.Close(t.Context())
		if _, closed := d.store.snapshot(); handedOver != before || closed != before+1 {
			t.Errorf("%d writes in the hand-over and %d in Close, want 0 and 1", handedOver-before, closed-handedOver)
		}
	})
}

// slowBucket answers no read.
type slowBucket struct{ *bucket }

func (slowBucket) Get(ctx context.Context, _ string, _, _ int64) ([]byte, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestASlowHandOverIsNoOutageOfTheStore(t *testing.T) {
	newCluster(t, func(t *testing.T, d *database) {
		b, began := d.start(), time.Now()
		b.config.Store = slowBucket{d.store}
		b.leave()
		if took := time.Since(began); took != time.Second {
			t.Errorf("the hand-over took %v, want its timeout", took)
		}
		ok(t, b.Ready())
	})
}
