package cli

import (
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Like a broker of release 1, kfake ignores a tag that it does not know.
func TestTrimByAgeIsRefusedByABrokerThatKnowsOnlyTimestamps(t *testing.T) {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "t"))
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	producer, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...))
	if err != nil {
		t.Fatal(err)
	}
	defer producer.Close()
	fresh := &kgo.Record{Topic: "t", Timestamp: time.Now().Add(-48 * time.Hour)}
	if err := producer.ProduceSync(t.Context(), fresh).FirstErr(); err != nil {
		t.Fatal(err)
	}

	var out strings.Builder
	trim := func(before string) error {
		return run(t.Context(), &console{out: &out, err: io.Discard}, []string{"topic", "trim", "t", "--json", "--before", before, "-b", cluster.ListenAddrs()[0]})
	}
	if err := trim("1h"); !errors.Is(err, errNoAppendTimes) {
		t.Errorf("got %v", err)
	}
	// An age that deletes nothing by timestamp needs no append times.
	if err := trim("7d"); err != nil || !strings.Contains(out.String(), `"start":0`) {
		t.Errorf("got %s, %v", &out, err)
	}
}
