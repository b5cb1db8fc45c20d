package harness

import (
	"fmt"
	"math/rand/v2"
	"net"
	"testing"

	"github.com/ebbstream/ebb/internal/testenv"
)

// NonEphemeralAddress finds a free port below those that the system hands out, so that
// no other test's broker takes it during a restart.
func NonEphemeralAddress(t testing.TB) (address string) {
	testenv.Eventually(t, "a free port", func() bool {
		address = fmt.Sprint("127.0.0.1:", 10_000+rand.IntN(20_000))
		listener, err := net.Listen("tcp", address)
		return err == nil && listener.Close() == nil
	})
	return address
}
