package broker

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ebbstream/ebb/internal/audit"
	"github.com/ebbstream/ebb/internal/catalog"
	"github.com/ebbstream/ebb/internal/clustermarker"
	"github.com/ebbstream/ebb/internal/metastore"
	"github.com/ebbstream/ebb/internal/reports"
	"github.com/ebbstream/ebb/internal/storemetrics"
	"github.com/ebbstream/ebb/objectstore"
	"github.com/ebbstream/ebb/objectstore/s3store"
)

// stores is the state that clients and jobs share.
type stores struct {
	controlPlane *metastore.Store
	objects      objectstore.Store
	guard        *clustermarker.Guard
	catalog      *catalog.Catalog

	owned         []io.Closer   // in the order in which they were opened
	markerTimeout time.Duration // how long close may spend on the cluster marker
}

// closeFunc is a closer that can't fail.
type closeFunc func()

func (f closeFunc) Close() error {
	f()
	return nil
}

// lockDataDir makes this process the only user of the data directory, if the
// broker needs one.
func (s *stores) lockDataDir(config Config) error {
	if !config.location().Embedded() {
		return nil
	}
	lock, err := config.location().Lock()
	if err != nil {
		return err
	}
	s.owned = append(s.owned, lock)
	return nil
}

func (s *stores) open(ctx context.Context, config Config, metrics prometheus.Registerer) (err error) {
	s.controlPlane, err = metastore.Open(ctx, metastore.Config{
		DSN: config.location().DSN(), ProducerExpiry: config.ProducerExpiry, CleanerGrace: config.CleanerGrace,
		OffsetsExpiry: config.OffsetsExpiry, Registerer: metrics,
	})
	if err != nil {
		return err
	}
	s.owned, s.catalog = append(s.owned, s.controlPlane), catalog.New(s.controlPlane.Topics)

	if err := s.openObjects(ctx, config); err != nil {
		return err
	}
	bucket, isBucket := s.objects.(*s3store.Store)
	if s.objects, err = storemetrics.Measure(s.objects, metrics); err != nil {
		return err
	}
	if err := s.openGuard(ctx, config); err != nil {
		return err
	}
	if isBucket {
		warnOfVersioning(ctx, bucket, config.Logger)
	}
	totals, err := storemetrics.WatchTotals(ctx, reports.New(s.controlPlane.DB), metrics)
	if err != nil {
		return err
	}
	s.owned = append(s.owned, totals)
	return nil
}

// openGuard checks that the database owns the object store, and keeps checking. The order
// matters: a database that is refused gets no leader epoch, and one that is accepted has
// its epoch before the cluster marker is written.
func (s *stores) openGuard(ctx context.Context, config Config) (err error) {
	s.guard, err = clustermarker.Open(ctx, clustermarker.Config{
		Tokens: clustermarker.NewTokens(s.controlPlane.DB), Store: s.objects, ReadOnly: config.ReadOnly, Logger: config.Logger,
	})
	if err != nil {
		return err
	}
	follower, err := s.controlPlane.Cluster.FollowFailovers(ctx, metastore.FailoverConfig{
		UploadTTL: config.UploadTTL, Admit: s.guard.Admit, Forget: s.catalog.Invalidate, Logger: config.Logger,
	})
	if err != nil {
		return err
	}
	s.owned = append(s.owned, follower)
	if err := s.guard.Start(ctx); err != nil {
		return err
	}
	s.owned = append(s.owned, closeFunc(s.closeGuard))
	if !config.location().Embedded() { // SQLite does not fail over
		s.owned = append(s.owned, s.findLostUploads(config.Logger))
	}
	return nil
}

func (s *stores) closeGuard() {
	ctx, cancel := context.WithTimeout(context.Background(), s.markerTimeout)
	defer cancel()
	s.guard.Close(ctx)
}

func (s *stores) openObjects(ctx context.Context, config Config) (err error) {
	if config.Store != nil {
		s.objects = config.Store
		return nil
	}
	s.objects, err = config.location().OpenObjects(ctx)
	if closer, ok := s.objects.(io.Closer); ok {
		s.owned = append(s.owned, closer)
	}
	return err
}

func (s *stores) close(markerTimeout time.Duration) error {
	s.markerTimeout = markerTimeout
	var err error
	for _, closer := range slices.Backward(s.owned) {
		err = errors.Join(err, closer.Close())
	}
	return err
}

func (s *stores) auditIndex() *audit.Index {
	return audit.NewIndex(s.controlPlane.DB, s.controlPlane.Cluster.ID())
}
