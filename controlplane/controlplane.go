package controlplane

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/ebbstream/ebb/internal/catalog"
	"github.com/ebbstream/ebb/internal/clustermarker"
	"github.com/ebbstream/ebb/internal/datadir"
	"github.com/ebbstream/ebb/internal/fence"
	"github.com/ebbstream/ebb/internal/membership"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/metastore"
	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/objectstore"
)

const (
	closeTimeout = 2 * time.Second
	// sweepLimit is far above the rows that one call can have left.
	sweepLimit = 1000
)

// ErrMismatch means that the database and the object store do not belong together, or no
// longer do.
var ErrMismatch = clustermarker.ErrMismatch

// Config describes a [ControlPlane]. It needs Store, and one of URL and DataDir.
type Config struct {
	// URL is the postgres:// URL of a database, which any number of processes may share.
	URL string
	// DataDir is the directory of a SQLite database, which one process uses at a time.
	DataDir string

	// Store is where the objects are. Give it a bucket or a prefix of its own. The control
	// plane does not close it.
	Store objectstore.Store

	// UploadTTL is the age at which an uncommitted object is deleted. Default: 15 min.
	UploadTTL time.Duration
	// CleanerGrace is how long an object outlives its last record, for reads in flight.
	// Default: 1 min.
	CleanerGrace time.Duration
	// MergeDelay is the age at which the merger, if it runs, first joins small extents.
	// Default: 5 min.
	MergeDelay time.Duration

	// Logger hears of outages and failovers. Default: slog.Default().
	Logger *slog.Logger
}

func (c Config) check() error {
	badDelay := meta.CheckMergeDelay(c.MergeDelay)
	switch {
	case (c.URL == "") == (c.DataDir == ""):
		return errors.New("give either a URL, for PostgreSQL, or a DataDir, for SQLite")
	case c.Store == nil:
		return errors.New("the Store is nil")
	case c.UploadTTL < time.Millisecond:
		return fmt.Errorf("the UploadTTL of %v must be 1ms or more", c.UploadTTL)
	case c.CleanerGrace < 0:
		return fmt.Errorf("the CleanerGrace of %v must be positive", c.CleanerGrace)
	case badDelay != nil:
		return fmt.Errorf("the MergeDelay of %w", badDelay)
	case c.URL != "":
		return sqldb.CheckURL(c.URL)
	}
	return nil
}

// ControlPlane is an open index. It is safe for concurrent use, and each call sees every
// change that any process had made before it.
type ControlPlane struct {
	config Config
	close  func() error

	// In the order in which they are opened. Each is nil until then.
	lock    io.Closer // of DataDir
	store   *metastore.Store
	catalog *catalog.Catalog
	fence   *fence.Fence
	member  *membership.Member // so that the last process to close knows that it is
}

// Open connects to the database, creates or migrates its tables, and checks that it
// belongs to the object store. It refuses the database of an Ebb broker. ctx bounds only
// that. The caller must call [ControlPlane.Close].
func Open(ctx context.Context, config Config) (*ControlPlane, error) {
	config.UploadTTL = cmp.Or(config.UploadTTL, meta.DefaultUploadTTL)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	if err := config.check(); err != nil {
		return nil, fmt.Errorf("controlplane: %w", err)
	}
	c := &ControlPlane{config: config}
	c.close = sync.OnceValue(c.closeParts)
	if err := c.open(ctx); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *ControlPlane) open(ctx context.Context) (err error) {
	dsn := c.config.URL
	if dir := c.config.DataDir; dir != "" {
		if c.lock, err = datadir.Lock(dir); err != nil {
			return err
		}
		dsn = datadir.Database(dir)
	}
	c.store, err = metastore.Open(ctx, metastore.Config{
		DSN: dsn, Kind: metastore.Library, CleanerGrace: c.config.CleanerGrace, MergeDelay: c.config.MergeDelay, Logger: c.config.Logger,
	})
	if err != nil {
		return err
	}
	c.catalog = catalog.New(c.store.Topics)
	c.fence, err = fence.Start(ctx, fence.Config{
		ControlPlane: c.store, Objects: c.config.Store, UploadTTL: c.config.UploadTTL, Forget: c.catalog.Invalidate, Logger: c.config.Logger,
	})
	if err != nil {
		return err
	}
	c.sweep(ctx)
	c.member, err = membership.Join(ctx, membership.Config{
		Leases: membership.NewLeases(c.store.DB), Self: meta.Broker{ID: meta.AnyBrokerID, Host: rand.Text()},
		Alone: c.lock != nil, Logger: c.config.Logger,
	})
	return err
}

// sweep deletes the rows that a crashed process or a deleted log has left. They are so few
// that the calls which add them can do it, in place of the broker's sweeper. What fails is
// left to the next such call.
func (c *ControlPlane) sweep(ctx context.Context) {
	for _, table := range c.store.Expiry.SweptTables() {
		_, _ = c.store.Expiry.Sweep(ctx, table, sweepLimit)
	}
}

// Ready says why the control plane can't take writes, or returns nil. It answers from
// memory, for a health check.
func (c *ControlPlane) Ready() error { return errors.Join(c.member.Ready(), c.fence.Ready()) }

// Close closes the database, within about 2 s. Shut the jobs down first, and close the
// object store afterwards. Further calls return the result of the first.
func (c *ControlPlane) Close() error { return c.close() }

func (c *ControlPlane) closeParts() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if c.member != nil {
		_ = c.member.Leave(ctx) // or its lease runs out, as after a crash
	}
	if c.fence != nil {
		c.fence.Close(ctx)
	}
	if c.store != nil {
		err = c.store.Close()
	}
	if c.lock != nil {
		err = errors.Join(err, c.lock.Close())
	}
	return err
}
