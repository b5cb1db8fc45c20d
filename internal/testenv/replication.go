package testenv

import (
	"context"
	"testing"
)

// ReplicatedPostgres is a primary with a streaming standby, behind one address.
// It is not safe for concurrent use.
type ReplicatedPostgres struct {
	// Proxy is the address that clients use. It follows a failover.
	Proxy *PostgresProxy
	// Link carries the replication. Freeze it, and the standby falls behind.
	// Each standby has a new one.
	Link *PostgresProxy

	t                testing.TB
	primary, standby *server
}

// ReplicatePostgres starts the two servers, which replicate asynchronously, until
// the test ends.
func ReplicatePostgres(t testing.TB) *ReplicatedPostgres {
	t.Helper()
	r := &ReplicatedPostgres{t: t, primary: startOwn(t, postgresSpec(t))}
	r.Proxy = ProxyPostgres(t, r.Primary())
	r.addStandby()
	return r
}

// Primary is the URL of the server that is the primary now.
func (r *ReplicatedPostgres) Primary() string { return postgresURL(r.primary.addr, "postgres") }

// Standby is the URL of the server that is the standby now.
func (r *ReplicatedPostgres) Standby() string { return postgresURL(r.standby.addr, "postgres") }

// SetSynchronous says whether commits wait for the standby. It outlasts failovers.
func (r *ReplicatedPostgres) SetSynchronous(on bool) {
	r.t.Helper()
	names, state := "", "async"
	if on {
		names, state = "*", "sync"
	}
	for _, url := range []string{r.Primary(), r.Standby()} {
		r.holds(url, "ALTER SYSTEM SET synchronous_standby_names = '"+names+"'")
		r.holds(url, "SELECT pg_reload_conf()")
	}
	r.await("the standby to be "+state, r.Primary(), "SELECT sync_state = '"+state+"' FROM pg_stat_replication")
}

// AwaitStandby waits until the standby has replayed all that is committed.
func (r *ReplicatedPostgres) AwaitStandby() {
	r.t.Helper()
	position := r.value(r.Primary(), "SELECT pg_current_wal_flush_lsn()")
	r.await("the standby to catch up", r.Standby(), "SELECT pg_last_wal_replay_lsn() >= '"+position+"'")
}

// CrashPrimary ends every session at once, and returns when the primary has recovered from its log.
func (r *ReplicatedPostgres) CrashPrimary() error { return crashPostgres(r.Primary()) }

// FailOver crashes the primary and promotes the standby, which gets a standby of
// its own. What Link has held back is lost.
func (r *ReplicatedPostgres) FailOver() {
	r.t.Helper()
	r.primary.stop()
	r.promote()
	r.primary = r.standby
	r.Lead(r.Primary())
	r.addStandby()
}

// Lead cuts the clients' connections, and leads their next ones to the server at url.
func (r *ReplicatedPostgres) Lead(url string) {
	r.t.Helper()
	r.Proxy.Route(r.t, url)
	r.Proxy.Cut()
}

// PromoteCopy promotes the standby beside the primary, and returns its URL. The
// primary gets a new standby.
func (r *ReplicatedPostgres) PromoteCopy() (url string) {
	r.t.Helper()
	r.promote()
	url = r.Standby()
	r.addStandby()
	return url
}

func (r *ReplicatedPostgres) promote() {
	r.t.Helper()
	r.Link.Refuse()
	if !r.holds(r.Standby(), "SELECT pg_promote()") {
		r.t.Fatal("the standby was not promoted")
	}
}

func (r *ReplicatedPostgres) addStandby() {
	r.t.Helper()
	r.Link = ProxyPostgres(r.t, r.Primary())
	spec := postgresSpec(r.t)
	spec.setup = []string{
		PostgresProgram(r.t, "pg_basebackup"), "--dbname=" + r.Link.URL + "&gssencmode=disable", "--pgdata=data",
		"--checkpoint=fast", "--wal-method=fetch", "--write-recovery-conf", "--no-manifest", "--no-sync",
	}
	r.holds(r.Primary(), "ALTER SYSTEM SET wal_keep_size = '256MB'")
	r.holds(r.Primary(), "ALTER SYSTEM SET wal_retrieve_retry_interval = '100ms'") // the standby inherits it
	r.holds(r.Primary(), "SELECT pg_reload_conf()")
	r.standby = startOwn(r.t, spec)
	r.await("the standby to stream", r.Primary(),
		"SELECT count(*) = 1 AND bool_and(state = 'streaming') FROM pg_stat_replication")
}

func (r *ReplicatedPostgres) await(what, url, condition string) {
	r.t.Helper()
	Eventually(r.t, what, func() bool { return r.holds(url, condition) })
}

func (r *ReplicatedPostgres) holds(url, sql string) bool {
	r.t.Helper()
	return r.value(url, sql) == "t"
}

// value runs sql and returns its first value, if it has one.
func (r *ReplicatedPostgres) value(url, sql string) string {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), waitTimeout)
	defer cancel()
	results, err := execSQL(ctx, url, sql)
	if err != nil {
		r.t.Fatalf("%s: %v", sql, err)
	}
	if len(results[0].Rows) == 0 {
		return ""
	}
	return string(results[0].Rows[0][0])
}
