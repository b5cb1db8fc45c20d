package sqldb

import (
	"context"
	"errors"
	"math"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var notes = Migration{MinCompatibleVersion: 1, Script: "CREATE TABLE notes (id bigint PRIMARY KEY, title text, body {{.Blob}}, done boolean);\n"}

func onBothEngines(t *testing.T, test func(t *testing.T, db *DB)) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) { test(t, open(t, filepath.Join(t.TempDir(), "odd name?#%.db"))) })
	t.Run("postgres", func(t *testing.T) { test(t, open(t, testenv.Postgres(t))) })
}

func open(t *testing.T, dsn string) *DB {
	t.Helper()
	db, err := Open(t.Context(), dsn)
	ok(t, err)
	t.Cleanup(func() { ok(t, db.Close()) })
	ok(t, db.Migrate(t.Context(), Lock{}, []Migration{notes}))
	return db
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func count(t *testing.T, db *DB, from SQL) (rows int) {
	t.Helper()
	ok(t, db.Once(t.Context(), Read, func(tx *Tx) { tx.Queue(`SELECT count(*) FROM ` + from).Into(&rows) }))
	return rows
}

func TestTablesCarryEveryValueUnchanged(t *testing.T) {
	onBothEngines(t, func(t *testing.T, db *DB) {
		type note struct {
			id          int64
			title, body string
			done        bool
		}
		want := []note{{math.MinInt64, `"'); -- $1 \ é<`, "\x00\xff", true}, {0, "", "", false}, {math.MaxInt64, "12", "12", false}}
		rows := NewTable("id, title text, body bytea, done boolean")
		for _, n := range want {
			rows.Add(n.id, n.title, []byte(n.body), n.done)
		}

		var got []note
		ok(t, db.Once(t.Context(), Write, func(tx *Tx) {
			tx.Queue(`INSERT INTO notes SELECT * FROM $1 AS v`, rows)
			tx.Queue(`DELETE FROM notes WHERE id NOT IN $1`, Ints([]int{}))
			var n note
			var body []byte
			tx.Queue(`SELECT * FROM notes WHERE body IS NOT NULL AND (title IN $1 OR id IN $2) ORDER BY id`,
				Texts([]string{want[0].title, "12"}), Ints([]int{0})).
				Into(&n.id, &n.title, &body, &n.done).
				Each(func() { n.body = string(body); got = append(got, n) })
		}))
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestAFailedTransactionLeavesNoRowAndNoLock(t *testing.T) {
	onBothEngines(t, func(t *testing.T, db *DB) {
		for name, fail := range map[string]func(*Tx, context.CancelFunc) error{
			"error": func(*Tx, context.CancelFunc) error { return errors.New("no") },
			"bad statement": func(tx *Tx, _ context.CancelFunc) error {
				tx.Queue(`INSERT INTO notes (id) VALUES (1)`)
				return tx.Send()
			},
			"cancellation": func(tx *Tx, cancel context.CancelFunc) error {
				cancel()
				tx.Queue(`DELETE FROM notes WHERE id = 2`)
				return tx.Send()
			},
		} {
			ctx, cancel := context.WithCancel(t.Context())
			err := db.Do(ctx, Write, func(tx *Tx) error {
				tx.TryLock(Lock{1, 1}, new(bool))
				tx.Queue(`INSERT INTO notes (id) VALUES (1)`)
				ok(t, tx.Send())
				return fail(tx, cancel)
			})
			cancel()
			if err == nil || count(t, db, "notes") != 0 {
				t.Errorf("%s: error %v, %d rows", name, err, count(t, db, "notes"))
			}
			testenv.Eventually(t, "the lock to be free", func() (won bool) {
				ok(t, db.Once(t.Context(), Write, func(tx *Tx) { tx.TryLock(Lock{1, 1}, &won) }))
				return won
			})
		}
	})
}

func TestAReadSeesOneSnapshotAndAWriteTheLatest(t *testing.T) {
	onBothEngines(t, func(t *testing.T, db *DB) {
		for mode, want := range map[Mode]int{Read: 0, Write: 1} {
			var before, after int
			ok(t, db.Do(t.Context(), mode, func(tx *Tx) error {
				tx.Queue(`SELECT count(*) FROM notes`).Into(&before)
				ok(t, tx.Send())
				ok(t, db.Once(t.Context(), Urgent, func(tx *Tx) { tx.Queue(`INSERT INTO notes (id) VALUES ($1)`, int(mode)) }))
				tx.Queue(`SELECT count(*) FROM notes`).Into(&after)
				return nil
			}))
			if after-before != want {
				t.Errorf("mode %d saw %d rows and then %d", mode, before, after)
			}
		}
	})
}

func TestTheClockIsInUnixMilliseconds(t *testing.T) {
	onBothEngines(t, func(t *testing.T, db *DB) {
		db.AdvanceClock(time.Hour)
		var now int64
		before := time.Now().Add(time.Hour).UnixMilli()
		ok(t, db.Once(t.Context(), Read, func(tx *Tx) { tx.Queue(`SELECT least(now_ms(), greatest(now_ms() + 1, 0))`).Into(&now) }))
		if after := time.Now().Add(time.Hour).UnixMilli(); now < before || now > after {
			t.Errorf("now_ms() = %d, between %d and %d", now, before, after)
		}
	})
}

func TestASchemaRollsForwardAndBackUntilItIsTooNew(t *testing.T) {
	onBothEngines(t, func(t *testing.T, db *DB) {
		additive := Migration{MinCompatibleVersion: 1, Script: "ALTER TABLE notes ADD COLUMN stars integer;\n"}
		broken := Migration{MinCompatibleVersion: 1, Script: "CREATE TABLE half (id integer);\nnonsense;\n"}
		breaking := Migration{MinCompatibleVersion: 3, Script: "CREATE TABLE half (id integer);\n"}
		migrate := func(steps ...Migration) error { return db.Migrate(t.Context(), Lock{}, steps) }

		ok(t, migrate(notes, additive))
		ok(t, migrate(notes))
		if err := migrate(notes, additive, broken); err == nil || !strings.Contains(err.Error(), "version 3") {
			t.Errorf("a broken migration: %v", err)
		}
		ok(t, migrate(notes, additive, breaking))
		if err := migrate(notes, additive); err == nil || !strings.Contains(err.Error(), "upgrade Ebb") {
			t.Errorf("an old release on a new schema: %v", err)
		}
	})
}

func TestAMalformedURLIsNotQuoted(t *testing.T) {
	for _, url := range []string{"postgres://ebb:hunter2/x@127.0.0.1/db", "postgres://127.0.0.1/db?password=hunter2&port=x", "mysql://a:hunter2@127.0.0.1"} {
		if err := CheckURL(url); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("CheckURL(%s) = %v", url, err)
		}
	}
}
