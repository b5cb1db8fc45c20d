package cli

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestOnlyASecondInterruptOrTerminationForcesTheExit(t *testing.T) {
	for _, test := range []struct {
		sent   []os.Signal
		forced bool
	}{
		{[]os.Signal{syscall.SIGHUP, syscall.SIGHUP}, false},
		{[]os.Signal{syscall.SIGTERM, syscall.SIGHUP}, false},
		{[]os.Signal{syscall.SIGHUP, syscall.SIGTERM}, false},
		{[]os.Signal{syscall.SIGTERM, syscall.SIGHUP, syscall.SIGINT}, true},
	} {
		signals, cancelled := make(chan os.Signal, len(test.sent)), false
		for _, s := range test.sent {
			signals <- s
		}
		close(signals)
		if forced := awaitForcedExit(signals, func() { cancelled = true }); forced != test.forced || !cancelled {
			t.Errorf("%v: forced %t, cancelled %t", test.sent, forced, cancelled)
		}
	}
}

func TestAClosedOutputHidesNoOtherFailure(t *testing.T) {
	closed := &fs.PathError{Op: "write", Path: "/dev/stdout", Err: syscall.EPIPE}
	for _, test := range []struct {
		err  error
		code int
	}{
		{errors.Join(errors.Join(closed), closed), exitBrokenPipe},
		{errors.Join(closed, errors.New("no such topic")), exitFailure},
		{&net.OpError{Op: "write", Net: "tcp", Err: syscall.EPIPE}, exitFailure},
		{&fs.PathError{Op: "write", Path: "/dev/stdout", Err: syscall.ENOSPC}, exitFailure},
	} {
		var stderr strings.Builder
		if code := report(&console{err: &stderr}, test.err); code != test.code || (stderr.Len() == 0) != (code == exitBrokenPipe) {
			t.Errorf("%v: exit %d with %q", test.err, code, &stderr)
		}
	}
}
