// Package harness builds the ebb binary and runs it against real servers, for the
// tests in the directories beside this one.
//
// A [Stack] is the storage of a cluster, a [Broker] is a process that serves it,
// and a [Command] is any other process. Each ends with the test that made it.
// Unless it returns an error, a function that fails ends the test.
package harness

import (
	"os"
	"os/signal"
	"syscall"
	"testing"

	"github.com/ebbstream/ebb/internal/testenv"
)

// Main runs a package's tests as [testenv.Main] does. Call it from TestMain.
func Main(m *testing.M) {
	// Under nohup the programs that the tests start would inherit an ignored SIGHUP.
	if signal.Ignored(syscall.SIGHUP) {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	testenv.Main(m)
}
