package broker

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/scheduler"
)

func TestExpiredRecordsAreTrimmedAndTheirObjectsDeleted(t *testing.T) {
	onBothStacks(t, func(t *testing.T, config Config) {
		r := startRig(t, config)
		r.topic("follows")
		r.topic("keeps", "retention.ms", "-1")
		for i := range 10 {
			r.produce("follows", fmt.Sprint(i))
		}
		r.produce("keeps", "kept")

		altered, err := r.admin.AlterBrokerConfigs(t.Context(), []kadm.AlterConfig{{Name: "log.retention.ms", Value: new("1")}})
		r.ok(errors.Join(err, altered[0].Err))
		r.awaitObjects(1)
		if start, next := r.start("follows"), r.produce("follows", "next"); start != 10 || next != 10 {
			t.Errorf("the emptied log starts at %d and goes on at %d", start, next)
		}
		if got := r.consume("keeps", 1); !slices.Equal(got, []string{"kept"}) {
			t.Errorf("the other topic has %q", got)
		}

		_, err = r.admin.DeleteTopic(t.Context(), "keeps")
		r.ok(err)
		r.awaitObjects(0)
		if warnings := r.logs.AtLeast(slog.LevelWarn); len(warnings) > 0 {
			t.Errorf("logged %q", warnings)
		}
	})
}

func TestAProducerContinuesAfterItsTopicIsRecreated(t *testing.T) {
	onBothStacks(t, func(t *testing.T, config Config) {
		r := startRig(t, config)
		r.topic("t")
		r.produce("t", "old")
		_, err := r.admin.DeleteTopic(t.Context(), "t")
		r.ok(err)
		r.topic("t")

		r.client.PurgeTopicsFromClient("t") // franz-go holds on to a topic's id until told
		if offset := r.produce("t", "new"); offset != 0 {
			t.Errorf("the new topic begins at %d", offset)
		}
		r.awaitObjects(1)
		if got := r.consume("t", 1); !slices.Equal(got, []string{"new"}) {
			t.Errorf("the new topic has %q", got)
		}
	})
}

func TestProbesAndMetricsAnswerFromTheStart(t *testing.T) {
	t.Parallel()
	r := startRig(t, embeddedConfig(t))
	for path, want := range map[string]string{
		"/healthz": "ok",
		"/readyz":  "ok",
		"/metrics": `ebb_job_cycles_total{name="retention",outcome="panic"} 0`,
	} {
		if status, body := r.get(path); status != http.StatusOK || !strings.Contains(body, want) {
			t.Errorf("%s: %d %.200s", path, status, body)
		}
	}
}

func TestOnlyTheNamedJobsRun(t *testing.T) {
	t.Parallel()
	config := embeddedConfig(t)
	config.Jobs = []string{"cleaner"}
	r := startRig(t, config)
	if _, err := r.RunJob(t.Context(), "cleaner"); err != nil {
		t.Error(err)
	}
	if _, err := r.RunJob(t.Context(), "retention"); !errors.Is(err, scheduler.ErrUnknownJob) {
		t.Errorf("retention: %v", err)
	}
}

func TestABadFieldIsNamedWithoutItsSecrets(t *testing.T) {
	for _, c := range []struct {
		field  string
		config Config
	}{
		{"Listen", Config{Listen: "9092"}},
		{"HTTP", Config{HTTP: "localhost:99999"}},
		{"Advertise", Config{Advertise: "0.0.0.0:9092"}},
		{"BrokerID", Config{BrokerID: new(int32(-1))}},
		{"ControlPlane", Config{ControlPlane: "mysql://ebb:hunter2@127.0.0.1/db"}},
		{"ObjectStore", Config{ControlPlane: "postgres://ebb:hunter2@127.0.0.1/db"}},
		{"ObjectStore", Config{ObjectStore: "file://relative/path"}},
		{"ObjectStore", Config{ObjectStore: "gs://key:hunter2@bucket"}},
		{"ObjectStore", Config{ObjectStore: "s3://key:hunter2@bucket"}},
		{"Jobs", Config{Jobs: []string{"cleaner", "none"}}},
		{"ExtraJobs", Config{ExtraJobs: []scheduler.Spec{{Name: "no job"}}}},
		{"ExtraJobs", Config{ExtraJobs: []scheduler.Spec{{Name: "cleaner", Job: scheduler.JobFunc(nil), Interval: time.Second}}}},
		{"CleanerGrace", Config{CleanerGrace: -1}},
	} {
		_, err := Start(t.Context(), c.config)
		if bad, ok := errors.AsType[*ConfigError](err); !ok || bad.Field != c.field || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", c.field, err)
		}
	}
}

func TestAFailedStartReleasesWhatItTook(t *testing.T) {
	t.Parallel()
	config := embeddedConfig(t)
	bad := config
	bad.Logger, bad.ObjectStore = new(testenv.Logs).Logger(), "file://"+filepath.Join(config.DataDir, "lock", "objects")
	if _, err := Start(t.Context(), bad); err == nil {
		t.Fatal("started with its objects below a file")
	}
	startRig(t, config)
}
