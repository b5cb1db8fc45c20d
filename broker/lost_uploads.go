package broker

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/ebbstream/ebb/internal/audit"
)

const (
	// lostUploadsPoll is how often a broker checks whether the store must be listed after a
	// failover.
	lostUploadsPoll = 5 * time.Second
	// listingLease bounds a listing, and is the time after which one that failed is repeated.
	listingLease = 6 * time.Hour
)

// findLostUploads queues for deletion the objects whose rows a failover lost, until the
// result is closed. It is not a job, because a listing can't stop at a safe point and
// resume later.
func (s *stores) findLostUploads(logger *slog.Logger) closeFunc {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case <-time.After(lostUploadsPoll):
			case <-ctx.Done():
				return
			}
			s.queueLostUploads(ctx, logger)
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

func (s *stores) queueLostUploads(ctx context.Context, logger *slog.Logger) {
	if owns, _ := s.guard.Owns(ctx); !owns { // the guard reports why
		return
	}
	claiming, endClaim := context.WithTimeout(ctx, lostUploadsPoll)
	defer endClaim()
	lost, due, _ := s.auditIndex().ClaimLostUploads(claiming, listingLease) // package membership reports an outage
	if !due {
		return
	}
	listing, endListing := context.WithTimeout(ctx, listingLease)
	defer endListing()
	queued, err := audit.QueueLostUploads(listing, s.auditIndex(), s.objects, lost)
	switch {
	case err == nil:
		logger.Info("queued for deletion the uploads that a failover lost", "objects", queued)
	case ctx.Err() == nil:
		logger.Warn("could not look for the uploads that a failover lost", "error", err, "again_in", listingLease)
	}
}
