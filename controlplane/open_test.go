package controlplane_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/ebbstream/ebb/broker"
	"github.com/ebbstream/ebb/controlplane"
	"github.com/ebbstream/ebb/internal/clustermarker"
	"github.com/ebbstream/ebb/internal/datadir"
	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/scheduler"
)

func TestABadConfigIsRefusedByName(t *testing.T) {
	store := newConfig(t, "", "").Store
	for want, config := range map[string]controlplane.Config{
		"either a URL":           {Store: store},
		"or a DataDir":           {Store: store, URL: "postgres://127.0.0.1/x", DataDir: t.TempDir()},
		"the Store is nil":       {DataDir: t.TempDir()},
		"UploadTTL of -1s":       {Store: store, DataDir: t.TempDir(), UploadTTL: -time.Second},
		"CleanerGrace of -1s":    {Store: store, DataDir: t.TempDir(), CleanerGrace: -time.Second},
		"begin with postgres://": {Store: store, URL: "index.db"},
	} {
		_, err := controlplane.Open(t.Context(), config)
		wantError(t, err, nil, want)
	}
}

func TestADataDirHasOneUserAtATime(t *testing.T) {
	t.Parallel()
	config := newConfig(t, "", t.TempDir())
	open(t, config)
	_, err := controlplane.Open(t.Context(), config)
	wantError(t, err, nil, "is in use")
}

func TestADatabaseBelongsEitherToBrokersOrToPrograms(t *testing.T) {
	startBroker := func(t *testing.T, config controlplane.Config) error {
		b, err := broker.Start(t.Context(), broker.Config{
			Listen: "127.0.0.1:0", HTTP: "127.0.0.1:0", DataDir: config.DataDir, ControlPlane: config.URL, Store: config.Store, Logger: config.Logger,
		})
		if err != nil {
			return err
		}
		return b.Shutdown()
	}
	t.Run("a broker's", func(t *testing.T) {
		onBothEngines(t, func(t *testing.T, config controlplane.Config) {
			ok(t, startBroker(t, config))
			_, err := controlplane.Open(t.Context(), config)
			wantError(t, err, nil, "belongs to an Ebb broker")
			ok(t, startBroker(t, config))
		})
	})
	t.Run("a program's", func(t *testing.T) {
		onBothEngines(t, func(t *testing.T, config controlplane.Config) {
			ok(t, open(t, config).Close())
			wantError(t, startBroker(t, config), nil, "belongs to a program")
			open(t, config)
		})
	})
}

func TestADatabaseOfRelease1IsRefusedBeforeItIsMigrated(t *testing.T) {
	t.Parallel()
	config := newConfig(t, "", t.TempDir())
	db, err := sqldb.Open(t.Context(), datadir.Database(config.DataDir))
	ok(t, err)
	defer db.Close()
	script, err := os.ReadFile("../internal/schema/migrations/0001_initial.sql")
	ok(t, err)
	ok(t, db.Migrate(t.Context(), sqldb.Lock{}, []sqldb.Migration{{Script: string(script), MinCompatibleVersion: 1}}))

	_, err = controlplane.Open(t.Context(), config)
	wantError(t, err, nil, "belongs to an Ebb broker")
	var version int
	ok(t, db.Once(t.Context(), sqldb.Read, func(tx *sqldb.Tx) { tx.Queue(`SELECT max(version) FROM schema_versions`).Into(&version) }))
	if version != 1 {
		t.Errorf("the schema is now at version %d", version)
	}
}

func TestProcessesShareLogsAndSingletonsAndTheLastClosesTheMarker(t *testing.T) {
	t.Parallel()
	config := newConfig(t, testenv.Postgres(t), "")
	first, second := open(t, config, "a"), open(t, config)
	second.write("a", "old")
	ok(t, errors.Join(first.DeleteLog(t.Context(), "a"), first.CreateLog(t.Context(), "a", controlplane.Policy{})))
	key, _ := second.write("a", "new")
	first.wantLog("a", 0, "new")
	second.awaitKeys(key)

	run := func(r *rig, inCycle func()) error {
		job := scheduler.JobFunc(func(context.Context, *scheduler.Cycle) (scheduler.Result, error) {
			inCycle()
			return scheduler.Result{}, nil
		})
		jobs, err := scheduler.New(scheduler.Config{Singletons: r.Singletons()}, scheduler.Spec{Name: "j", Job: job, Interval: time.Hour, Singleton: true})
		ok(t, err)
		_, err = jobs.RunNow(t.Context(), "j")
		return err
	}
	ok(t, run(first, func() { wantError(t, run(second, func() {}), scheduler.ErrNotHolder, "runs the job now") }))

	for i, r := range []*rig{first, second} {
		ok(t, r.Close())
		marker, err := config.Store.Get(t.Context(), clustermarker.Key, 0, 1000)
		if closed := strings.Contains(string(marker), `"closed":true`); closed != (i == 1) || err != nil {
			t.Errorf("after %d of 2 have closed, the marker is %s, error %v", i+1, marker, err)
		}
	}
}

// copyDatabase loads a dump of the database into a new one.
func copyDatabase(t *testing.T, url string) (copyURL string) {
	copyURL, dump := testenv.Postgres(t), t.TempDir()+"/dump"
	for _, step := range [][]string{{"pg_dump", "--format=custom", "--file", dump, url}, {"pg_restore", "--dbname", copyURL, dump}} {
		if output, err := exec.Command(testenv.PostgresProgram(t, step[0]), step[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", step[0], err, output)
		}
	}
	return copyURL
}

func TestACopyOfTheDatabaseDeletesNothingOfTheOriginal(t *testing.T) {
	t.Parallel()
	config := newConfig(t, testenv.Postgres(t), "")
	original := open(t, config, "a")
	original.write("a", "live")

	config.URL = copyDatabase(t, config.URL)
	copied, ctx := open(t, config), t.Context()
	ok(t, copied.DeleteLog(ctx, "a"))
	ok(t, copied.runJobs())
	ok(t, original.Close()) // which moves the marker past the copy
	testenv.Eventually(t, "the copy to find out", func() bool { return errors.Is(copied.runJobs(), controlplane.ErrMismatch) })

	_, reserveErr := copied.Reserve(ctx)
	_, commitErr := copied.Commit(ctx, "key", 1)
	_, leaseErr := copied.Singletons().CompareAndSwap(ctx, "j", nil, []byte("{}"))
	for _, err := range []error{reserveErr, commitErr, leaseErr, copied.Ready(), copied.CreateLog(ctx, "b", controlplane.Policy{}), copied.Trim(ctx, "a", 0)} {
		wantError(t, err, controlplane.ErrMismatch, "behind the store")
	}
	ok(t, copied.Close())
	_, err := controlplane.Open(ctx, config)
	wantError(t, err, controlplane.ErrMismatch, "ebb restore")
	open(t, original.config).wantLog("a", 0, "live")
}

func TestPackageLinksNoCloudSDK(t *testing.T) {
	linked, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").CombinedOutput()
	if err != nil || !strings.Contains(string(linked), "/internal/metastore\n") || strings.Contains(string(linked), "github.com/aws/") {
		t.Errorf("go list: %v\n%s", err, linked)
	}
}
