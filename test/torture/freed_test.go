package torture

import (
	"database/sql"
	"sync"
)

// freedObjects finds objects that held records of a trimmed topic and have been
// deleted since. A run without any has not tried the cleaner. It is safe for
// concurrent use.
type freedObjects struct {
	mu    sync.Mutex
	held  map[int64]bool // by id, those that had a row at the last look
	freed int
}

func (f *freedObjects) count() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.freed
}

// look learns nothing while the database is down.
func (f *freedObjects) look(tables *sql.DB) {
	f.mu.Lock()
	defer f.mu.Unlock()
	rows, err := tables.Query(`
		SELECT id, id IN (
			SELECT e.object_id FROM extents AS e JOIN logs AS l ON l.id = e.log_id JOIN topics AS t ON t.id = l.topic_id
			WHERE t.name IN ($1, $2))
		FROM objects`, shortTopic, queueTopic)
	if err != nil {
		return
	}
	defer rows.Close()

	held, gone := make(map[int64]bool), len(f.held)
	for rows.Next() {
		var (
			id    int64
			holds bool
		)
		if rows.Scan(&id, &holds) != nil {
			return
		}
		if f.held[id] {
			gone--
		}
		if holds || f.held[id] {
			held[id] = true
		}
	}
	if rows.Err() == nil {
		f.held, f.freed = held, f.freed+gone
	}
}
