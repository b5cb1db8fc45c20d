// Package membership keeps a broker in its cluster by heartbeat, and spreads
// partitions and groups over the brokers that are live.
package membership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
)

// beatsPerLease lets a few heartbeats fail before the lease runs out.
const beatsPerLease = 6

// LeaseStore is what a [Member] needs of [Leases].
type LeaseStore interface {
	Join(ctx context.Context, b meta.Broker, lease time.Duration) (meta.Broker, error)
	Renew(ctx context.Context, incarnation int64, lease time.Duration) ([]meta.Broker, error)
	Leave(ctx context.Context, incarnation int64) error
	Live(ctx context.Context) ([]meta.Broker, error)
}

// Config describes a [Member].
type Config struct {
	Leases LeaseStore
	// Self is the broker, whose ID may be [meta.AnyBrokerID].
	Self meta.Broker
	// Lease is how long the others wait for a silent broker: 6 s.
	Lease time.Duration
	// Logger is told when the control plane is lost and found: slog.Default().
	Logger *slog.Logger
}

// Member is a broker's place in the cluster. It is safe for concurrent use.
type Member struct {
	config Config

	endBeats context.CancelFunc
	beating  sync.WaitGroup

	mu      sync.Mutex
	self    meta.Broker
	live    []meta.Broker
	listed  time.Time // when the query for live began
	leased  time.Time // when the last successful renewal began
	trouble error     // why the last heartbeat failed
}

// Join enters the cluster and stays until [Member.Leave]. If the id belongs to
// another broker, Join waits for that one's lease, as it may have crashed.
func Join(ctx context.Context, config Config) (*Member, error) {
	config.Lease = cmp.Or(config.Lease, 6*time.Second)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	m := &Member{config: config, self: config.Self}

	giveUp := time.Now().Add(config.Lease)
	err := m.join(ctx)
	if errors.Is(err, ErrBrokerIDTaken) {
		config.Logger.Info("waiting for the lease of the last broker with this id", "broker", config.Self.ID)
	}
	for late := false; errors.Is(err, ErrBrokerIDTaken) && !late; {
		select {
		case <-time.After(config.Lease / beatsPerLease / 4):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		late = time.Now().After(giveUp)
		err = m.join(ctx)
	}
	if err != nil {
		return nil, err
	}

	beats, endBeats := context.WithCancel(context.WithoutCancel(ctx))
	m.endBeats = endBeats
	m.beating.Go(func() { m.keepBeating(beats) })
	return m, nil
}

// join begins a new stay, under the id of the last one if that is still free.
func (m *Member) join(ctx context.Context) error {
	self := m.Self()
	joined, err := m.config.Leases.Join(ctx, self, m.config.Lease)
	if errors.Is(err, ErrBrokerIDTaken) && m.config.Self.ID == meta.AnyBrokerID {
		self.ID = meta.AnyBrokerID
		joined, err = m.config.Leases.Join(ctx, self, m.config.Lease)
	}
	// If only the reply was lost, the next heartbeat renews the new stay. Under the
	// old one it would find its own id taken, and list this broker a second time.
	if joined.Incarnation != self.Incarnation && joined.Incarnation != 0 {
		m.mu.Lock()
		m.self, m.leased = joined, time.Time{}
		m.mu.Unlock()
	}
	if err != nil {
		return err
	}
	return m.renew(ctx)
}

func (m *Member) renew(ctx context.Context) error {
	began := time.Now()
	live, err := m.config.Leases.Renew(ctx, m.Self().Incarnation, m.config.Lease)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.leased = began
	m.setLive(live, began)
	return nil
}

// setLive keeps the newer of two lists that were read at the same time.
//
// It keeps the last list in place of an empty one. After an outage of the control
// plane every lease has run out, but the brokers are about to join again, and a
// client that is told of none fails the records that it has been retrying.
func (m *Member) setLive(live []meta.Broker, began time.Time) {
	if len(live) > 0 && began.After(m.listed) {
		m.live, m.listed = live, began
	}
}

func (m *Member) keepBeating(ctx context.Context) {
	ticker := time.NewTicker(m.config.Lease / beatsPerLease)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		if err := m.beat(ctx); ctx.Err() == nil {
			m.report(err)
		}
	}
}

func (m *Member) beat(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, m.config.Lease/2)
	defer cancel()
	err := m.renew(ctx)
	if !errors.Is(err, ErrLeaseLost) {
		return err
	}
	if err = m.join(ctx); err == nil {
		m.config.Logger.Warn("joined the cluster again after the lease ran out", "broker", m.Self().ID)
	}
	return err
}

// report logs the first failed heartbeat of a series, and the end of the series.
func (m *Member) report(err error) {
	m.mu.Lock()
	before := m.trouble
	m.trouble = err
	m.mu.Unlock()

	switch {
	case err != nil && before == nil:
		m.config.Logger.Warn("heartbeats to the control plane are failing", "error", err)
	case err == nil && before != nil:
		m.config.Logger.Info("heartbeats to the control plane work again")
	}
}

// Ready says why the broker is not a working member, or returns nil.
func (m *Member) Ready() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case errors.Is(m.trouble, ErrBrokerIDTaken):
		return fmt.Errorf("%w by another broker", ErrBrokerIDTaken)
	case m.trouble != nil:
		return errors.New("the control plane is unavailable")
	case !m.holdsLease():
		return ErrLeaseLost
	}
	return nil
}

func (m *Member) holdsLease() bool { return time.Since(m.leased) < m.config.Lease }

// Lease returns the broker's present stay, and whether that is still good as
// far as the broker can tell. Only the control plane can tell for certain.
func (m *Member) Lease() (self meta.Broker, held bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.self, m.holdsLease()
}

// Self is this broker. Its incarnation changes when it joins again.
func (m *Member) Self() meta.Broker {
	self, _ := m.Lease()
	return self
}

// Brokers lists the live brokers by id, as of the last heartbeat or
// [Member.Refresh] that found any. The caller must not change the list.
func (m *Member) Brokers() []meta.Broker {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.live
}

// Refresh brings the list of brokers up to date.
func (m *Member) Refresh(ctx context.Context) error {
	began := time.Now()
	live, err := m.config.Leases.Live(ctx)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.setLive(live, began)
	return nil
}

// Leave ends the heartbeats and takes the broker off the list, which frees
// whatever it held. If that fails, the lease runs out by itself.
func (m *Member) Leave(ctx context.Context) error {
	m.endBeats()
	m.beating.Wait()

	m.mu.Lock()
	m.leased = time.Time{}
	m.mu.Unlock()
	if err := m.config.Leases.Leave(ctx, m.Self().Incarnation); err != nil {
		return err
	}
	return m.Refresh(ctx)
}
