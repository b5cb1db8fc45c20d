package fence

import (
	"context"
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

// findLostUploads queues for deletion the objects whose rows a failover lost, until ctx
// ends. It is not a job, because a listing can't stop at a safe point and resume later.
func (f *Fence) findLostUploads(ctx context.Context) {
	index := audit.NewIndex(f.config.ControlPlane.DB, f.config.ControlPlane.Cluster.ID())
	for {
		select {
		case <-time.After(lostUploadsPoll):
			f.queueLostUploads(ctx, index)
		case <-ctx.Done():
			return
		}
	}
}

func (f *Fence) queueLostUploads(ctx context.Context, index *audit.Index) {
	if owns, _ := f.guard.Owns(ctx); !owns { // the guard reports why
		return
	}
	claiming, endClaim := context.WithTimeout(ctx, lostUploadsPoll)
	defer endClaim()
	lost, due, _ := index.ClaimLostUploads(claiming, listingLease) // package membership reports an outage
	if !due {
		return
	}
	listing, endListing := context.WithTimeout(ctx, listingLease)
	defer endListing()
	queued, err := audit.QueueLostUploads(listing, index, f.config.Objects, lost)
	switch {
	case err == nil:
		f.config.Logger.Info("queued for deletion the uploads that a failover lost", "objects", queued)
	case ctx.Err() == nil:
		f.config.Logger.Warn("could not look for the uploads that a failover lost", "error", err, "again_in", listingLease)
	}
}
