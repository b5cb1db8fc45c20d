// Package brokertest gives a Go test a broker of its own, in the test's process.
package brokertest

import (
	"io"
	"log/slog"
	"sync"
	"testing"

	"github.com/ebbstream/ebb/broker"
)

// Start returns a broker that is ready for clients at [broker.Broker.Addr], or
// fails the test. Brokers share nothing, so tests can run in parallel.
//
// The broker listens on free loopback ports, keeps its data in a temporary
// directory, logs through t, and lets a consumer group form without waiting for
// more members. Each function of adjust may then change that config, in order.
//
// The broker is shut down when the test ends, unless the test has done that. A
// shutdown that has to abandon a job fails the test either way.
func Start(t testing.TB, adjust ...func(*broker.Config)) *broker.Broker {
	t.Helper()
	log := &testLog{out: t.Output()}
	t.Cleanup(log.close)

	config := broker.Config{
		Listen:            "127.0.0.1:0",
		HTTP:              "127.0.0.1:0",
		DataDir:           t.TempDir(),
		GroupInitialDelay: broker.NoWait,
		Logger:            slog.New(slog.NewTextHandler(log, nil)),
	}
	for _, change := range adjust {
		change(&config)
	}
	b, err := broker.Start(t.Context(), config)
	if err != nil {
		t.Fatalf("start a broker: %v", err)
	}
	t.Cleanup(func() {
		if err := b.Shutdown(); err != nil {
			t.Errorf("shut the broker down: %v", err)
		}
	})
	return b
}

// testLog discards output once its test has ended. An abandoned job may log later, and
// package testing would then panic.
type testLog struct {
	mu  sync.Mutex
	out io.Writer
}

func (l *testLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.out.Write(line)
}

func (l *testLog) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.out = io.Discard
}
