package sqldb

import (
	"context"
	"time"

	"github.com/ebbstream/ebb/internal/dbclass"
)

const (
	stallCheckInterval = time.Second
	stallCheckTimeout  = 3 * time.Second
)

// terminateStalled ends Ebb's transactions whose client has gone silent in the middle
// of a round trip. The server takes such a session for active, so the idle timeout
// does not apply, and it runs no statement, so neither does that timeout. Before
// PostgreSQL 17 it would keep its locks for as long as the connection seems open.
//
// The limit is that of the idle timeout in [setUp]. The application name spares
// others who use the role, such as a pg_dump that writes to a slow pipe.
const terminateStalled = `
	SELECT pg_terminate_backend(pid) FROM pg_stat_activity
	WHERE datname = current_database() AND usename = session_user
	  AND (starts_with(application_name, 'ebb') OR application_name = current_setting('application_name'))
	  AND state = 'active' AND wait_event IN ('ClientRead', 'ClientWrite')
	  AND state_change < statement_timestamp() - interval '5 seconds'`

// watchStalled runs [terminateStalled] until ctx ends, which frees the locks of frozen
// brokers.
func (p *postgres) watchStalled(ctx context.Context) {
	ticker := time.NewTicker(stallCheckInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		check, cancel := context.WithTimeout(ctx, stallCheckTimeout)
		// Fetches wait for no lock, so their share is free even if all others are blocked.
		if release, err := p.shares.acquire(check, dbclass.Fetches); err == nil {
			_, _ = p.pool.Exec(check, terminateStalled) // an outage is for the transactions to report
			release()
		}
		cancel()
	}
}
