package broker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ebbstream/ebb/scheduler"
)

// After the grace there are two more steps, which together stay under 2 s.
const (
	cancelWait = time.Second
	closeWait  = 900 * time.Millisecond
	// markerWait is the part of closeWait that is for closing the cluster marker.
	markerWait = 400 * time.Millisecond
)

const (
	// drainReserve is the end of the grace, which no job can take from draining the clients.
	drainReserve  = 2 * time.Second
	extraJobsPoll = 5 * time.Millisecond
	// stoppingFlushInterval caps the flush interval while an extra job ends. All clients are
	// still served then, so with no interval each of their requests could cost an object.
	stoppingFlushInterval = 250 * time.Millisecond
	// leaveWait is how long draining waits for the broker to leave the cluster.
	leaveWait    = time.Second
	leaveTimeout = 3 * time.Second
	// Clients get minRedirectTime to learn, from this broker, that it has left. A consumer that is busy gets longer.
	minRedirectTime, maxRedirectTime = 100 * time.Millisecond, 300 * time.Millisecond
)

// Shutdown stops the broker. Jobs end at their next safe point, and accepted writes are
// stored and acknowledged. Clients are served while an extra job runs, but not in the last
// 2 s of the grace, or its last half if that is less. What still runs after the grace is
// cancelled, and only then are the stores closed. It returns within the grace and two
// seconds, with an error if it had to abandon something that ignored its context.
//
// Further calls wait for the first and return its result.
func (b *Broker) Shutdown() error { return b.shutdown() }

func (b *Broker) stop() error {
	began := time.Now()
	b.config.Logger.Info("shutting down", "grace", b.config.ShutdownGrace)
	grace, endGrace := context.WithTimeout(context.Background(), b.config.ShutdownGrace)
	defer endGrace()
	force, cancelClients := context.WithCancel(context.Background())
	defer cancelClients()

	b.phase.Store(stopping)
	b.jobs.Stop()
	b.writer.CapInterval(stoppingFlushInterval)
	clients := inBackground(func() {
		b.awaitExtraJobs()
		b.writer.Drain()
		b.drainClients(force)
	})

	var abandoned error
	spareTime := cancelWait
	if late := b.stillRunning(grace, clients); len(late) > 0 {
		spareTime = 0
		b.config.Logger.Warn("the shutdown grace is over: cancelling what still runs", "running", strings.Join(late, ", "))
		b.jobs.Cancel()
		cancelClients()

		wait, endWait := context.WithTimeout(context.Background(), cancelWait)
		defer endWait()
		if stuck := b.stillRunning(wait, clients); len(stuck) > 0 {
			abandoned = fmt.Errorf("abandoned what ignored its cancellation: %s", strings.Join(stuck, ", "))
		}
	}

	err := errors.Join(abandoned, b.closeShared(spareTime))
	b.config.Logger.Info("broker stopped", "took", time.Since(began).Round(time.Millisecond))
	return err
}

// awaitExtraJobs keeps the broker serving while a job runs that may be its client. The
// built-in ones are not.
func (b *Broker) awaitExtraJobs() {
	isRunning := func(job scheduler.Spec) bool {
		status, _ := b.jobs.Status(job.Name) // a read-only broker knows no job
		return status.Running
	}
	grace := b.config.ShutdownGrace
	end := time.Now().Add(grace - min(grace/2, drainReserve))
	for slices.ContainsFunc(b.config.ExtraJobs, isRunning) && time.Now().Before(end) {
		time.Sleep(extraJobsPoll)
	}
}

// drainClients answers the requests that were accepted. When force ends it cancels them,
// and logs nothing, as stop has logged a warning.
func (b *Broker) drainClients(force context.Context) {
	// Leave first, so that a client that loses its connection is not sent back here by
	// Metadata. But the wait is bounded, so that a hung control plane can't keep the
	// listener open.
	left := inBackground(func() { b.leave(force) })
	redirected := false
	var handingOver sync.WaitGroup
	select {
	case <-left:
		if b.othersRemain() {
			redirected = b.kafka.Redirect()
			// After the drain, the marker's two calls to the store would add to the exit, and to
			// the time in which the port is closed.
			handingOver.Go(func() { b.stores.fence.HandOver(force, min(markerWait, b.config.ShutdownGrace/4)) })
		}
	case <-time.After(min(leaveWait, b.config.ShutdownGrace/4)):
	}
	b.reader.Drain()
	b.groups.Close()
	b.transactions.Close()
	if redirected {
		end := time.Now().Add(min(maxRedirectTime, b.config.ShutdownGrace/4))
		time.Sleep(min(minRedirectTime, time.Until(end)))
		for !b.kafka.AllRedirected() && time.Now().Before(end) {
			time.Sleep(10 * time.Millisecond)
		}
	}
	_ = b.kafka.Shutdown(force)
	_ = b.writer.Close(force)
	b.reader.Close()
	<-left
	handingOver.Wait()
	b.config.Logger.Debug("clients drained")
}

// leave removes the broker from the cluster, which hands its groups over too.
func (b *Broker) leave(force context.Context) {
	ctx, cancel := context.WithTimeout(force, leaveTimeout)
	defer cancel()
	if err := b.member.Leave(ctx); err != nil {
		b.config.Logger.Info("could not leave the cluster: the others will wait for the lease", "error", err)
	}
}

// othersRemain reports whether the broker has left the list of live brokers, and another
// is on it.
func (b *Broker) othersRemain() bool {
	return !slices.Contains(b.member.Brokers(), b.member.Self()) // the list is never empty
}

// stillRunning waits for the jobs and the clients until ctx ends, and names those that
// have not finished.
func (b *Broker) stillRunning(ctx context.Context, clients <-chan struct{}) []string {
	select {
	case <-clients:
	case <-ctx.Done():
	}
	running := b.jobs.Wait(ctx)
	select {
	case <-clients:
		return running
	default:
		return append(running, "client requests")
	}
}

// closeShared closes whatever part of the shared state is open. spareTime is the wait after a
// cancellation, if none was needed. The last write of the cluster marker may use it, because
// a marker that is not closed delays the next broker's deletes.
func (b *Broker) closeShared(spareTime time.Duration) error {
	var err error
	closed := inBackground(func() {
		if b.http != nil {
			_ = b.http.Close() // it can only fail to close its listener
		}
		listeners := []net.Listener{b.httpListener}
		for _, l := range b.listeners {
			listeners = append(listeners, l.Listener)
		}
		for _, listener := range listeners {
			if listener != nil {
				_ = listener.Close() // its server may have closed it already
			}
		}
		b.serving.Wait()
		err = b.stores.close(markerWait + spareTime)
	})
	select {
	case <-closed:
		return err
	case <-time.After(closeWait + spareTime):
		// Nothing is lost by this: every acknowledged write is durable already.
		b.config.Logger.Info("not waiting any longer for the stores to close")
		return nil
	}
}

// inBackground runs work on a goroutine, and returns a channel that is closed
// at its end.
func inBackground(work func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	return done
}
