package broker

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/ebbstream/ebb/internal/audit"
)

const (
	// lostUploadsPoll is how often a broker looks whether a failover's listing is due.
	lostUploadsPoll = 5 * time.Second
	// listingLease bounds a listing, and is the time after which one that failed is repeated.
	listingLease = 6 * time.Hour
)

// findLostUploads hands the cleaner the objects whose rows a failover lost, until
// the result is closed. It is no job, as a listing can't stop at a safe point and
// go on later.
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
	lost, due, _ := s.auditIndex().ClaimLostUploads(claiming, listingLease) // the membership reports an outage
	if !due {
		return
	}
	listing, endListing := context.WithTimeout(ctx, listingLease)
	defer endListing()
	switch queued, err := audit.QueueLostUploads(listing, s.auditIndex(), s.objects, lost); {
	case err == nil:
		logger.Info("queued for deletion the uploads that a failover lost", "objects", queued)
	case ctx.Err() == nil:
		logger.Warn("could not look for the uploads that a failover lost", "error", err, "again_in", listingLease)
	}
}
