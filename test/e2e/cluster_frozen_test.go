package e2e

import (
	"context"
	wire "encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// What each transaction sends once it holds its locks.
const (
	commitWrite = "INSERT INTO extents"
	trimWrite   = "INSERT INTO purges"
	purgeWrite  = "UPDATE objects SET refs = refs -"
)

func TestOthersGoOnPastABrokerThatFreezesInATransaction(t *testing.T) {
	t.Parallel()
	type freeze struct {
		at     string
		how    func(*testenv.PostgresProxy, string) <-chan struct{}
		pooled bool
	}
	before, within := (*testenv.PostgresProxy).FreezeBefore, (*testenv.PostgresProxy).FreezeWithin
	allAtOnce(t, map[string]freeze{
		"commit":                         {commitWrite, before, false},
		"trim":                           {trimWrite, before, false},
		"purge":                          {purgeWrite, before, false},
		"commit half sent":               {commitWrite, within, false},
		"trim half sent":                 {trimWrite, within, false},
		"purge half sent, via PgBouncer": {purgeWrite, within, true},
	}, func(t *testing.T, f freeze) {
		s, route := routedStack(t, f.pooled)
		database := testenv.ProxyPostgres(t, route)
		frozen := s.Start("--control-plane", database.URL)
		fillPartitions(frozen, "orders", 1, 3)

		line, sprung := newDirectClient(frozen), f.how(database, f.at)
		if f.at == commitWrite {
			untilStopped(t, func(ctx context.Context) {
				_, _ = produceRequestFor("orders", 1, "never committed").RequestWith(ctx, line.broker)
			})
		} else {
			line.configure("orders", "retention.ms", "1")
		}
		harness.Await(t, "the freeze", sprung)
		began := time.Now()
		frozen.Signal(syscall.SIGSTOP) // or its own timeouts would end the transaction

		// The store empties only after a commit, a trim and a purge on that partition.
		other := s.Start()
		line = newDirectClient(other)
		testenv.Eventually(t, "a commit", func() bool { return newDirectClient(other).produce("orders", 1, "later") == nil })
		line.configure("orders", "retention.ms", "1")
		session := s.PostgresConn()
		testenv.Eventually(t, "all that was committed to be deleted", func() bool {
			return harness.QueryInt(t, session, "SELECT count(*) FROM objects WHERE state IN ('committed', 'condemned')") == 0
		})
		t.Logf("the other broker was done %v after the freeze", time.Since(began).Round(time.Millisecond))
		harness.WantEqual(t, "records ever committed", harness.QueryInt(t, session, "SELECT end_offset FROM logs"), 4)

		database.Resume()
		frozen.Signal(syscall.SIGCONT)
		testenv.Eventually(t, "the thawed broker to commit", func() bool { return newDirectClient(frozen).produce("orders", 1, "thawed") == nil })
		harness.WantEqual(t, "records ever committed after the thaw", harness.QueryInt(t, session, "SELECT end_offset FROM logs"), 5)
	})
}

func TestBrokerPausedPastItsLeaseCommitsNoOffsetAndRejoins(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	paused := s.Start()
	paused.CreateTopic("orders", groupPartitions)
	member := joinReaders(paused, kgo.SessionTimeout(harness.WaitTimeout))
	awaitRead(paused, writeRound(paused, "a"), member)
	other := s.Start()

	// The commit is good in every way but one: it is read after the lease has run out.
	stale := kmsg.NewPtrOffsetCommitRequest()
	stale.Version, stale.Group = 7, "readers"
	stale.MemberID, stale.Generation = member.client.GroupMetadata()
	stale.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: "orders", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 0}}}}
	conn, err := net.Dial("tcp", paused.Kafka)
	harness.Must(t, err)
	defer conn.Close()
	paused.Signal(syscall.SIGSTOP)
	line := newDirectClient(other)
	testenv.Eventually(t, "the lease to run out", func() bool { return line.members() == 1 })
	_, err = conn.Write(kmsg.NewRequestFormatter().AppendRequest(nil, stale, 1))
	harness.Must(t, err)

	fresh := *stale
	fresh.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: "orders", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 100}}}}
	response, err := fresh.RequestWith(harness.Context(t), line.broker)
	harness.Must(t, err)
	harness.Must(t, kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode))

	paused.Signal(syscall.SIGCONT)
	refusal := &kmsg.OffsetCommitResponse{Version: 7}
	readRawAnswer(t, conn, refusal)
	if err := kerr.ErrorForCode(refusal.Topics[0].Partitions[0].ErrorCode); !errors.Is(err, kerr.NotCoordinator) {
		t.Errorf("the stale coordinator answered %v, want %v", err, kerr.NotCoordinator)
	}
	testenv.Eventually(t, "the paused broker to rejoin", func() bool { return line.members() == 2 })
	awaitReadiness(paused, true)
	paused.AwaitLogged(slog.LevelWarn, "joined the cluster again")
	offsets, err := paused.Admin().FetchOffsets(harness.Context(t), "readers")
	harness.Must(t, err)
	harness.WantEqual(t, "committed offset", offsets["orders"][0].At, 100)
	harness.Must(t, newDirectClient(paused).produce("orders", 1, "back"))
}

// readRawAnswer reads a response of a version without tagged fields.
func readRawAnswer(t testing.TB, conn net.Conn, response kmsg.Response) {
	t.Helper()
	harness.Must(t, conn.SetReadDeadline(time.Now().Add(harness.WaitTimeout)))
	var header struct{ Size, CorrelationID int32 }
	harness.Must(t, wire.Read(conn, wire.BigEndian, &header))
	body := make([]byte, header.Size-4)
	_, err := io.ReadFull(conn, body)
	harness.Must(t, err)
	harness.Must(t, response.ReadFrom(body))
}
