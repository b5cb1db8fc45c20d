package clustermarker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/ebbstream/ebb/objectstore"
)

const probeTimeout = 5 * time.Second

// ErrReadOnly refuses a write on a broker that serves a copy.
var ErrReadOnly = errors.New("the broker is read-only")

var errStoreAway = errors.New("the object store is unavailable")

// TokenStore is implemented by [Tokens].
type TokenStore interface {
	UnpinnedState(ctx context.Context, tokens ...string) (DatabaseState, error)
	State(ctx context.Context, tokens ...string) (DatabaseState, error)
	Issue(ctx context.Context, req TokenRequest) (IssuedToken, error)
	Want(ctx context.Context) error
}

// Config describes a [Guard]. It has no defaults.
type Config struct {
	Tokens TokenStore
	Store  objectstore.Store
	// ReadOnly accepts any database of the store's cluster, and allows no change.
	ReadOnly bool
	Logger   *slog.Logger
}

// Guard reads the marker for one broker, writes it when that is due, and tells what
// the broker may do. Its reads also show whether the store answers. It is safe for
// concurrent use.
type Guard struct {
	config  Config
	cancel  context.CancelFunc
	probing sync.WaitGroup

	turn        *semaphore.Weighted // guards the next three, and is held across calls that may hang
	watch       watch
	readAt      time.Time // when the last read of the marker began
	writeFailed bool

	mu       sync.Mutex
	mismatch error
	away     bool
}

// Open checks that the store belongs to the control plane. It changes nothing, but
// gives a new cluster its marker.
func Open(ctx context.Context, config Config) (*Guard, error) {
	g := &Guard{config: config, turn: semaphore.NewWeighted(1), readAt: time.Now()}
	before, err := config.Tokens.State(ctx)
	if err != nil {
		return nil, err
	}
	found, err := read(ctx, config.Store)
	unused := errors.Is(err, objectstore.ErrNotFound) || err == nil && found.ClusterID == before.ClusterID && found.Generation == 0
	switch {
	case unused && before.Generation == 0 && !config.ReadOnly:
		err = g.create(ctx, before)
	case err == nil:
		err = g.judge(ctx, found)
	}
	if err != nil {
		return nil, err
	}
	return g, nil
}

// create writes the marker before the first generation, so that a crash between the
// two does not look like a lost store.
func (g *Guard) create(ctx context.Context, db DatabaseState) error {
	m := marker{Format: formatVersion, ClusterID: db.ClusterID, Latest: rand.Text()}
	if err := write(ctx, g.config.Store, m); err != nil {
		return err
	}
	_, err := g.config.Tokens.Issue(ctx, TokenRequest{Value: m.Latest})
	g.watch = watch{marker: m, db: db, since: time.Now(), owner: true}
	return err
}

// Start takes a closed marker over, and begins to watch. Call it once the database's
// timeline has its leader epoch. The caller must close the guard afterwards.
func (g *Guard) Start(ctx context.Context) error {
	if err := g.judge(ctx, g.watch.marker); err != nil {
		return err
	}
	if !g.config.ReadOnly && !g.watch.owner {
		g.config.Logger.Info("deletes wait until the marker object shows that no other database uses the store", "at_most", g.watch.length())
	}
	if err := g.act(ctx); err != nil {
		return err
	}
	ctx, g.cancel = context.WithCancel(context.WithoutCancel(ctx))
	g.probing.Go(func() {
		for {
			select {
			case <-time.After(probeInterval):
				g.probe(ctx)
			case <-ctx.Done():
				return
			}
		}
	})
	return nil
}

// Close ends the watch. If the broker has left the cluster and was the last, it marks
// the marker closed. Should that fail, the next broker has to watch it.
func (g *Guard) Close(ctx context.Context) {
	g.cancel()
	g.probing.Wait()
	if g.config.ReadOnly || g.Ready() != nil || g.turn.Acquire(ctx, 1) != nil {
		return
	}
	defer g.turn.Release(1)
	if g.refresh(ctx) == nil && g.watch.owner {
		_ = g.advance(ctx, true)
	}
}

// Writable says why the broker must refuse changes and run no job, or returns nil. It
// answers from memory.
func (g *Guard) Writable() error {
	if g.config.ReadOnly {
		return ErrReadOnly
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.mismatch
}

// Ready says why the broker should get no traffic, or returns nil. It answers from memory.
func (g *Guard) Ready() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.mismatch == nil && g.away {
		return errStoreAway
	}
	return g.mismatch
}

// Owns reports whether it is safe to delete objects. It reads the database, and the
// marker too unless the last reading is recent.
func (g *Guard) Owns(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*probeTimeout) // the probes wait for it, and it for one of them
	defer cancel()
	if err := g.turn.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer g.turn.Release(1)
	var err error
	switch {
	case !g.watch.owner:
		err = g.Writable()
	case time.Since(g.readAt) < period:
		err = g.judge(ctx, g.watch.marker)
	default:
		err = g.refresh(ctx)
	}
	return err == nil && g.watch.mayDelete(), err
}

// Admit fails if the store shows that a database, which the broker has yet to use, is
// behind it. A store that does not answer leaves that to the readings that follow.
func (g *Guard) Admit(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	found, err := read(ctx, g.config.Store)
	if err != nil || g.config.ReadOnly {
		return nil // groups and cached reads need no store
	}
	db, err := g.config.Tokens.UnpinnedState(ctx, found.Token)
	if err != nil {
		return err
	}
	if err = cmp.Or(found.checkCluster(db.ClusterID), found.checkHistory(db)); err != nil {
		g.reportMismatch(err)
	}
	return err
}

func (g *Guard) probe(ctx context.Context) {
	if g.turn.Acquire(ctx, 1) != nil {
		return
	}
	defer g.turn.Release(1)
	bounded, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if g.refresh(bounded) != nil {
		return
	}
	// The owner stays one: a store that is full refuses the marker, and needs its deletes all the more.
	err := g.act(bounded)
	if err != nil && !g.writeFailed && ctx.Err() == nil {
		g.config.Logger.Warn("could not advance the marker object", "error", err)
	}
	g.writeFailed = err != nil
}

// refresh reads the marker and judges it.
func (g *Guard) refresh(ctx context.Context) error {
	began := time.Now()
	found, err := read(ctx, g.config.Store)
	if errors.Is(ctx.Err(), context.Canceled) {
		return ctx.Err()
	}
	switch {
	case errors.Is(err, ErrMismatch):
		g.reportStore(nil)
		g.watch.restart(g.watch.db.Generation, time.Now())
		g.reportMismatch(err)
	case err != nil:
		g.reportStore(err)
		g.watch.interrupt(time.Now())
	default:
		g.reportStore(nil)
		if err = g.judge(ctx, found); err == nil {
			g.readAt = began
		}
	}
	return err
}

// judge reads the database, which must come second: other brokers write it first.
func (g *Guard) judge(ctx context.Context, found marker) error {
	db, err := g.config.Tokens.State(ctx, found.Token, found.Latest)
	switch {
	case err != nil:
		g.watch.interrupt(time.Now())
		return err
	case g.config.ReadOnly:
		g.watch.marker, err = found, found.checkCluster(db.ClusterID)
	default:
		err = g.watch.observe(found, db, time.Now())
	}
	if g.cancel != nil { // a start reports its own failure
		g.reportMismatch(err)
	}
	return err
}

// act does what the last reading calls for.
func (g *Guard) act(ctx context.Context) error {
	switch {
	case g.config.ReadOnly:
	case g.watch.writeIsDue(time.Now()):
		return g.advance(ctx, false)
	case !g.watch.owner && !g.watch.db.Wanted:
		return g.config.Tokens.Want(ctx)
	}
	return nil
}

func (g *Guard) advance(ctx context.Context, leaving bool) error {
	issued, err := g.config.Tokens.Issue(ctx, TokenRequest{
		Value: rand.Text(), Timeline: g.watch.db.Timeline, InMarker: g.watch.marker.Generation, Trail: trail, Leaving: leaving,
	})
	if err != nil {
		return err
	}
	g.watch.db.Generation = issued.Generation
	next := g.watch.next(issued)
	if err := write(ctx, g.config.Store, next); err != nil {
		return err
	}
	g.watch.marker, g.watch.since = next, time.Now()
	return nil
}

func (g *Guard) reportMismatch(err error) {
	g.mu.Lock()
	before := g.mismatch
	g.mismatch = err
	g.mu.Unlock()
	switch {
	case err != nil && before == nil:
		g.config.Logger.Error("refusing writes and stopping the jobs", "error", err)
	case err == nil && before != nil:
		g.config.Logger.Info("the object store matches the control plane again")
	}
}

func (g *Guard) reportStore(err error) {
	g.mu.Lock()
	before := g.away
	g.away = err != nil
	g.mu.Unlock()
	switch {
	case err != nil && !before:
		g.config.Logger.Warn(errStoreAway.Error(), "error", err)
	case err == nil && before:
		g.config.Logger.Info("the object store is available again")
	}
}
