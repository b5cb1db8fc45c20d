// Package auth stores users, hashes passwords, runs the server side of SASL, and reports
// whether a logged-in user has since been changed or deleted.
package auth

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// pollInterval is how long a change of a user goes unseen on open connections.
	pollInterval = time.Second
	pollTimeout  = 5 * time.Second
	// maxStaleness is how long users keep their access while no poll succeeds.
	maxStaleness = 30 * time.Second
)

var (
	// ErrRevoked means that a logged-in user no longer has access.
	ErrRevoked = errors.New("the user was deleted or has a new password")
	// ErrUnavailable means that the users could not be read. It must not reach a client as a
	// failed login, which clients don't retry.
	ErrUnavailable = errors.New("users can't be checked")
)

// Source is what a [Directory] needs of a [Store].
type Source interface {
	List(ctx context.Context, known int64) (UserList, error)
}

// Directory keeps the users in memory. It is safe for concurrent use.
type Directory struct {
	source  Source
	latest  atomic.Pointer[snapshot]
	hashers *semaphore.Weighted // a unit for each password being hashed

	next    atomic.Pointer[poll] // the poll that has not begun yet
	pollNow chan struct{}        // signals that someone waits for next
	cancel  context.CancelFunc
	polling sync.WaitGroup
}

// snapshot is the users as they were at asOf, or later. It never changes.
type snapshot struct {
	asOf     time.Time
	version  int64
	decoyKey []byte
	users    map[string]User
}

// poll is one reading of the source, shared by all who wait for it.
type poll struct {
	done chan struct{}
	err  error
}

// Open reads the users, and polls for changes until [Directory.Close].
func Open(ctx context.Context, source Source) (*Directory, error) {
	d := &Directory{
		source: source,
		// Unauthenticated clients can cause hashing, so it is limited to a quarter of the
		// cores.
		hashers: semaphore.NewWeighted(int64(max(runtime.GOMAXPROCS(0)/4, 1))),
		pollNow: make(chan struct{}, 1),
	}
	d.latest.Store(&snapshot{})
	d.next.Store(&poll{done: make(chan struct{})})
	if err := d.read(ctx); err != nil {
		return nil, err
	}
	ctx, d.cancel = context.WithCancel(context.WithoutCancel(ctx))
	d.polling.Go(func() { d.runPolls(ctx) })
	return d, nil
}

// Close stops the polling.
func (d *Directory) Close() error {
	d.cancel()
	d.polling.Wait()
	return nil
}

// Empty reports whether there is no user who could log in.
func (d *Directory) Empty() bool { return len(d.latest.Load().users) == 0 }

func (d *Directory) runPolls(ctx context.Context) {
	for {
		select {
		case <-time.After(pollInterval):
		case <-d.pollNow:
		case <-ctx.Done():
			return
		}
		current := d.next.Swap(&poll{done: make(chan struct{})})
		bounded, cancel := context.WithTimeout(ctx, pollTimeout)
		current.err = d.read(bounded)
		cancel()
		close(current.done)
	}
}

func (d *Directory) read(ctx context.Context) error {
	s := *d.latest.Load()
	s.asOf = time.Now()
	list, err := d.source.List(ctx, s.version)
	if err != nil {
		return err
	}
	if list.Version != s.version {
		s.version, s.decoyKey, s.users = list.Version, []byte(list.DecoyKey), make(map[string]User, len(list.Users))
		for _, user := range list.Users {
			s.users[user.Name] = user
		}
	}
	d.latest.Store(&s)
	return nil
}

// refresh waits until the directory has every change made before the call. However
// many wait, there is one query at a time.
func (d *Directory) refresh(ctx context.Context) error {
	next := d.next.Load()
	select {
	case d.pollNow <- struct{}{}:
	default:
	}
	select {
	case <-next.done:
		return next.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Identity is an authenticated user. The salt identifies the password that it logged in
// with.
type Identity struct {
	Name string
	salt []byte
}

// Role returns, from memory, what the user may do now. It fails with [ErrRevoked]
// or [ErrUnavailable].
func (d *Directory) Role(id Identity) (Role, error) {
	s := d.latest.Load()
	user, known := s.users[id.Name]
	switch {
	case time.Since(s.asOf) > maxStaleness:
		return "", fmt.Errorf("%w: the control plane has not answered for %v", ErrUnavailable, maxStaleness)
	case !known || !bytes.Equal(user.Verifier.Salt, id.salt):
		return "", ErrRevoked
	}
	return user.Role, nil
}

// verifier returns the user's verifier, or a decoy for an unknown name. No password
// matches a decoy, and neither its salt nor the time of a check reveals that the user does
// not exist.
func (d *Directory) verifier(name string) Verifier {
	s := d.latest.Load()
	decoy := Verifier{Salt: hmacSum(sha256.New, s.decoyKey, name)[:saltSize], Iterations: iterations}
	if user, known := s.users[name]; known {
		return user.Verifier
	}
	return decoy
}
