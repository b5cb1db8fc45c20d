package controlplane_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/ebbstream/ebb/controlplane"
	"github.com/ebbstream/ebb/internal/metastore"
	"github.com/ebbstream/ebb/internal/restore"
	"github.com/ebbstream/ebb/internal/testenv"
)

// mergeInto writes to two logs, and merges until the first is one extent.
func (r *rig) mergeInto(records ...string) {
	r.t.Helper()
	for _, record := range records {
		r.write("a", record, "b", "-")
	}
	rewrites := r.Rewrites()
	testenv.Eventually(r.t, "one extent", func() bool {
		_, err := rewrites.Step(r.t.Context())
		ok(r.t, err)
		extents, err := r.Extents(r.t.Context(), "a", 1, 1<<20)
		ok(r.t, err)
		return len(extents) == 1
	})
}

func TestTheMergerJoinsExtentsOfAnyFormat(t *testing.T) {
	onBothEngines(t, func(t *testing.T, config controlplane.Config) {
		config.MergeDelay = time.Millisecond
		r := open(t, config, "a", "b")
		r.mergeInto("one", "two", "three")
		r.wantLog("a", 0, "onetwothree")
		r.wantLog("b", 0, "---")

		ok(t, r.Trim(t.Context(), "a", 1)) // within an extent, which can't be cut
		r.mergeInto("four", "five")
		r.wantLog("a", 1, "netwothreefourfive")
	})
}

func TestARestoreFindsMergedRecordsOfAnyFormat(t *testing.T) {
	t.Parallel()
	config := newConfig(t, "", t.TempDir())
	config.MergeDelay = time.Millisecond
	database := filepath.Join(config.DataDir, "ebb.db")
	r := open(t, config, "a", "b")
	r.write("a", "one", "b", "-")
	moved, _ := r.write("a", "two", "b", "-")
	ok(t, r.Close())
	backup, err := os.ReadFile(database)
	ok(t, err)

	r = open(t, config)
	r.mergeInto("three")
	ok(t, r.Close())
	_, err = config.Store.Delete(t.Context(), []string{moved})
	ok(t, err)

	ok(t, os.WriteFile(database, backup, 0o600))
	p, err := metastore.Open(t.Context(), metastore.Config{DSN: database})
	ok(t, err)
	plan, err := restore.NewPlan(t.Context(), restore.Config{
		DB: p.DB, Cluster: p.Cluster, Topics: p.Topics, Logs: p.Logs, Delayed: p.Delayed, Rewrites: p.Rewrites, Undo: p.Undo,
		Store: config.Store, Opaque: true, HoldsLock: true,
	})
	ok(t, err)
	ok(t, plan.Apply(t.Context()))
	ok(t, p.Close())
	r = open(t, config)
	r.wantLog("a", 0, "onetwo")
	r.wantLog("b", 0, "--")
}
