//go:build linux

package e2e

import (
	"bytes"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/batch/batchtest"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// diskWriter writes to a topic with no retries, and knows what was acknowledged.
type diskWriter struct {
	topic        string
	size         int
	acknowledged [][]byte
}

// offer returns the broker's reason if it does not take a new record.
func (l *diskWriter) offer(b *harness.Broker) (refusal string) {
	b.T.Helper()
	c, value := dialRaw(b), randomBytes(l.size)
	defer c.Close()
	code, message, err := c.produce(produceFrame(l.topic, batchtest.Encode(batchtest.Of(kmsg.Record{Value: value}))))
	harness.Must(b.T, err)
	if code == 0 {
		l.acknowledged = append(l.acknowledged, value)
		return ""
	}
	harness.WantEqual(b.T, "error, which clients must retry", code, kerr.KafkaStorageError.Code)
	return message
}

func (l *diskWriter) untilRefused(b *harness.Broker) (refusal string) {
	b.T.Helper()
	testenv.Eventually(b.T, "a write to be refused", func() bool {
		refusal = l.offer(b)
		return refusal != ""
	})
	return refusal
}

func (l *diskWriter) untilAccepted(b *harness.Broker) {
	b.T.Helper()
	testenv.Eventually(b.T, "a write to be accepted", func() bool { return l.offer(b) == "" })
}

func (l *diskWriter) wantIntact(b *harness.Broker) {
	b.T.Helper()
	records := b.Read(l.topic, len(l.acknowledged))
	if len(records) != len(l.acknowledged) {
		b.T.Fatalf("read %d records, and %d were acknowledged", len(records), len(l.acknowledged))
	}
	for i, record := range records {
		if !bytes.Equal(record.Value, l.acknowledged[i]) || record.Offset != int64(i) {
			b.T.Fatalf("record %d, at offset %d, is not the one that was acknowledged", i, record.Offset)
		}
	}
}

func newDiskWriter(b *harness.Broker, topic string, size int) *diskWriter {
	b.CreateTopic(topic, 1)
	l := &diskWriter{topic: topic, size: size}
	harness.WantEqual(b.T, "refusal", l.offer(b), "")
	return l
}

func TestDiskThatRecordsFilledIsEmptiedByDeletingThem(t *testing.T) {
	t.Parallel()
	for name, remedy := range map[string][]string{
		"delete":    {"topic", "delete", "bulk"},
		"retention": {"config", "set", "--topic=bulk", "retention.bytes=1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			disk := newSmallDisk(t)
			b := disk.start()
			kept, bulk := newDiskWriter(b, "kept", 64<<10), newDiskWriter(b, "bulk", 1_000_000)
			harness.WantText(t, bulk.untilRefused(b), "no space left on device", "delete a topic")
			kept.untilRefused(b)
			b.AwaitLogged(slog.LevelInfo, "records could not be stored", "no space left on device")

			b.Kill()
			b = disk.start()
			bulk.wantIntact(b)
			adminAddress := "EBB_ADMIN=http://" + b.HTTP
			b.Ebb(remedy...).WithEnv(adminAddress).Succeeds(t)
			kept.size = 1_000_000
			for range 5 {
				kept.untilAccepted(b)
			}
			kept.wantIntact(b)
			b.Ebb("check").WithEnv(adminAddress).Succeeds(t)
		})
	}
}

func TestDiskThatAnotherProgramFilledLosesNothing(t *testing.T) {
	t.Parallel()
	disk := newSmallDisk(t)
	b := disk.start()
	writer := newDiskWriter(b, "orders", 1000)
	makeRoom := disk.fill()
	testenv.Eventually(t, "the database to run out of room", func() bool {
		return strings.Contains(writer.offer(b), "database or disk is full")
	})
	b.AwaitLogged(slog.LevelInfo, "disk is full")
	writer.wantIntact(b)

	makeRoom()
	writer.untilAccepted(b)
	testenv.Eventually(t, "the broker to be ready", func() bool {
		status, _, err := b.Get("/readyz")
		return err == nil && status == http.StatusOK
	})

	makeRoom = disk.fill()
	writer.untilRefused(b)
	b.Kill()
	makeRoom()
	b = disk.start()
	writer.untilAccepted(b)
	writer.wantIntact(b)
}

func TestReadOnlyDataDirectoryLosesNothing(t *testing.T) {
	t.Parallel()
	disk := newSmallDisk(t)
	b := disk.start()
	writer := newDiskWriter(b, "orders", 1000)
	unprotect := disk.protect()
	harness.WantText(t, writer.offer(b), "read-only file system")
	b.AwaitLogged(slog.LevelInfo, "records could not be stored", "read-only file system", disk.DataDir)
	writer.wantIntact(b)
	unprotect()
	harness.WantEqual(t, "refusal", writer.offer(b), "")
	b.Kill()
	writer.wantIntact(disk.start())
}
