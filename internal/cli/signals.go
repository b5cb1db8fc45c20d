package cli

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// watchSignals returns a context that ends at the first SIGINT, SIGTERM or SIGHUP.
// A second SIGINT or SIGTERM ends the process at once.
func watchSignals() (ctx context.Context, stop func()) {
	// A write to a closed standard output or error now fails with EPIPE, and does not
	// kill the process. Child processes would inherit a signal.Ignore.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	signals := make(chan os.Signal, 4)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup, which Notify would undo
		signal.Notify(signals, syscall.SIGHUP)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var watcher sync.WaitGroup
	watcher.Go(func() {
		defer cancel()
		if awaitForcedExit(signals, cancel) {
			// Nothing is printed: a blocked standard error may be what hangs.
			os.Exit(exitFailure)
		}
	})
	return ctx, func() {
		signal.Ignore(syscall.SIGHUP) // a late one would replace the exit code
		signal.Stop(signals)
		close(signals)
		watcher.Wait()
	}
}

// awaitForcedExit calls cancel at each signal, and reports whether a second SIGINT or
// SIGTERM came before the channel was closed. SIGHUP does not count: a terminal that
// closes sends two, and systemd can send one after its SIGTERM.
func awaitForcedExit(signals <-chan os.Signal, cancel func()) bool {
	asked := false
	for received := range signals {
		cancel()
		if received == syscall.SIGHUP {
			continue
		}
		if asked {
			return true
		}
		asked = true
	}
	return false
}
