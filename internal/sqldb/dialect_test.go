package sqldb

import (
	"fmt"
	"strings"
	"testing"
)

// withNotes has the rows 1 and 2 in notes.
func withNotes(t *testing.T, test func(t *testing.T, db *DB)) {
	onBothEngines(t, func(t *testing.T, db *DB) {
		ok(t, db.Once(t.Context(), Write, func(tx *Tx) { tx.Queue(`INSERT INTO notes (id, title) VALUES (1, 'one'), (2, 'two')`) }))
		test(t, db)
	})
}

func TestLiteralsQuotedNamesAndCommentsAreNotTranslated(t *testing.T) {
	withNotes(t, func(t *testing.T, db *DB) {
		for _, text := range []SQL{
			`$1`, `$7`, `a == b`, `now_ms()`, `greatest(1, 2)`, `x FOR UPDATE`, `row_key(a, b)`, `a IN (SELECT b)`, `DELETE`, `)`, `a; b`,
		} {
			for _, sql := range []SQL{
				`SELECT '` + text + `' FROM notes WHERE id IN (SELECT item FROM $1 AS v WHERE 'it''s ` + text + `' <> '--')`,
				`SELECT "` + text + `" FROM (SELECT '` + text + `' AS "` + text + `") AS t, $1 AS v`,
				`SELECT '` + text + `' FROM notes WHERE id IN (SELECT item /* it's ` + text + ` */ FROM $1 AS v) -- it's ` + text,
			} {
				var got string
				err := db.Once(t.Context(), Read, func(tx *Tx) { tx.Queue(sql, Ints([]int{1})).Into(&got) })
				if err != nil || got != string(text) {
					t.Errorf("%s: got %q, %v", sql, got, err)
				}
			}
		}
	})
}

func TestTranslationIgnoresCaseAndSpacing(t *testing.T) {
	withNotes(t, func(t *testing.T, db *DB) {
		for _, sql := range []SQL{
			`SELECT GREATEST(1, 2)`,
			`SELECT Least (2, 3);`,
			`WITH at_least(n) AS (SELECT 2) SELECT n FROM at_least`,
			`SELECT 2 WHERE NOW_MS( ) > 0`,
			`select id from notes where id = 2 for update`,
			"SELECT id FROM notes WHERE id = 2 FOR\n\tShare skip  locked",
			`SELECT a.id FROM notes AS a, notes AS b WHERE a.id = 2 AND b.id = 1 FOR UPDATE OF a, b`,
			`SELECT a.id FROM notes AS a, notes AS "B" WHERE a.id=="B".id AND a.id = 2 FOR UPDATE OF "B" , a SKIP LOCKED`,
			`SELECT id FROM notes WHERE id not IN (SELECT 1)`,
			`SELECT id FROM notes WHERE Row_Key (id, title) in (select ROW_KEY(n.id, n.title) from notes AS n where id = 2)`,
		} {
			var got int
			if err := db.Once(t.Context(), Write, func(tx *Tx) { tx.Queue(sql).Into(&got) }); err != nil || got != 2 {
				t.Errorf("%s: got %d, %v", sql, got, err)
			}
		}
	})
}

// On SQLite, a write that is taken for a read runs outside its transaction.
func TestEveryKindOfWriteIsRolledBackAndFailsInARead(t *testing.T) {
	withNotes(t, func(t *testing.T, db *DB) {
		for _, sql := range []SQL{
			`insert into notes (id) values (3)`,
			`/* first */ Update notes SET title = 'none'`,
			`with old AS (select 1 AS id) delete from notes where id in (select id from old)`,
			`select id from notes for update`,
			`alter table notes rename to other`,
			`DROP TABLE notes`,
		} {
			if err := db.Once(t.Context(), Read, func(tx *Tx) { tx.Queue(sql) }); err == nil {
				t.Errorf("%s: ran in a read-only transaction", sql)
			}
			err := db.Once(t.Context(), Write, func(tx *Tx) {
				tx.Queue(sql)
				ok(t, tx.Send())
				tx.Queue(`SELECT * FROM absent`)
			})
			if err == nil || count(t, db, "notes") != 2 || count(t, db, "notes WHERE title = 'none'") != 0 {
				t.Fatalf("%s: not rolled back after %v", sql, err)
			}
		}
	})
}

func TestOneStatementTakesTablesOfDifferentColumns(t *testing.T) {
	onBothEngines(t, func(t *testing.T, db *DB) {
		for _, columns := range []string{"a, b", "b, a"} {
			rows := NewTable(columns)
			rows.Add(0, 3)
			var got int
			ok(t, db.Once(t.Context(), Read, func(tx *Tx) { tx.Queue(`SELECT a FROM $1 AS v`, rows).Into(&got) }))
			if want := strings.Index(columns, "a"); got != want {
				t.Errorf("with the columns %s: got %d, want %d", columns, got, want)
			}
		}
	})
}

func TestWhatIsNotUnderstoodIsRefusedByNameAndFailsItsTransaction(t *testing.T) {
	one, none := []any{1}, Ints([]int{})
	cases := []struct {
		sql  SQL
		args []any
		want string
	}{
		{`SELECT id FROM notes FOR UPDATE NOWAIT`, nil, "NOWAIT in a locking clause"},
		{`SELECT id FROM notes FOR UPDATE OF public.notes`, nil, ". in a locking clause"},
		{`SELECT id FROM notes FOR UPDATE OF`, nil, "OF without a table"},
		{`SELECT id FROM notes FOR NO KEY UPDATE`, nil, "FOR NO KEY"},
		{`SELECT id FROM notes for key share`, nil, "FOR KEY SHARE"},
		{`SELECT 1; DELETE FROM notes`, nil, "2 statements"},
		{` -- nothing`, nil, "0 statements"},
		{`COMMIT`, nil, "begins with COMMIT"},
		{`pragma user_version = 1`, nil, "begins with PRAGMA"},
		{`REPLACE INTO notes (id) VALUES (1)`, nil, "begins with REPLACE"},
		{`INSERT OR REPLACE INTO notes (id) VALUES (1)`, nil, "INTO that does not follow INSERT"},
		{`SELECT * INTO other FROM notes`, nil, "INTO that does not follow INSERT"},
		{`SELECT $1 + $2`, one, "$2 has no argument"},
		{`SELECT '$1'`, one, "argument 1 has no placeholder"},
		{`SELECT $2 + 1`, []any{1, 2}, "argument 1 has no placeholder"},
		{`SELECT $2 FROM $1 AS v`, []any{none}, "$2 has no argument"},
		{`SELECT * FROM $1 AS v`, []any{NewTable("a integer")}, `column type "integer"`},
		{`SELECT $0`, nil, "placeholder $0"},
		{`SELECT $01`, one, "placeholder $01"},
		{`SELECT $name`, one, "placeholder $name"},
		{`SELECT $1::integer`, one, ":: after a placeholder"},
		{`SELECT ?`, one, `character "?"`},
		{`SELECT :name`, one, `character ":"`},
		{`SELECT [id] FROM notes`, nil, `character "["`},
		{"SELECT `id` FROM notes", nil, "character \"`\""},
		{`SELECT $$text$$`, nil, "dollar-quoted string"},
		{`SELECT $tag$ text $tag$`, nil, "dollar-quoted string"},
		{`SELECT E'\''`, nil, "string with the prefix E"},
		{`SELECT x'00'`, nil, "string with the prefix X"},
		{"SELECT 'a'\n'b'", nil, "two strings in a row"},
		{`SELECT 'a`, nil, "unterminated '"},
		{`SELECT "a`, nil, `unterminated "`},
		{`SELECT 1 /* a`, nil, "unterminated /*"},
		{`SELECT 1 /* a /* b */ */`, nil, "nested comment"},
		{`SELECT 1 WHERE 1 IN (SELECT 1`, nil, "unbalanced parentheses"},
		{`SELECT 1) + (1`, nil, "unbalanced parentheses"},
		{`SELECT id FROM notes WHERE id == $1`, one, "== takes only a column"},
		{`SELECT id FROM notes WHERE id == id + 1`, nil, "== takes only a column"},
		{`SELECT id FROM notes WHERE id == abs(id)`, nil, "== takes only a column"},
		{`SELECT 1 IN (SELECT 1) = true`, nil, "= after IN (SELECT ...)"},
		{`SELECT greatest(id) FROM notes`, nil, "greatest with one argument"},
		{`SELECT MAX(id, 1) FROM notes`, nil, "max with several arguments"},
		{`SELECT now_ms(1)`, nil, "now_ms with arguments"},
		{`SELECT row_key(id + 1) FROM notes`, nil, "row_key takes only columns of one table"},
		{`SELECT row_key(a.id, b.id) FROM notes AS a, notes AS b`, nil, "row_key takes only columns of one table"},
		{`SELECT id FROM notes WHERE row_key(id) NOT IN (SELECT row_key(id) FROM notes)`, nil, "row_key outside"},
		{`SELECT id FROM notes WHERE row_key(id) IN (SELECT id FROM notes)`, nil, "row_key outside"},
	}
	onBothEngines(t, func(t *testing.T, db *DB) {
		for _, c := range cases {
			err := db.Once(t.Context(), Write, func(tx *Tx) {
				tx.Queue(`INSERT INTO notes (id) SELECT count(*) FROM notes`)
				tx.Queue(c.sql, c.args...)
				_ = tx.Send() // the commit must fail even if this error is ignored
			})
			if err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("%s: got %v, want an error with %q", c.sql, err, c.want)
			}
		}
		if rows := count(t, db, "notes"); rows != 0 {
			t.Errorf("%d transactions were committed", rows)
		}
	})
}

func TestAMigrationIsSplitOnlyBetweenStatements(t *testing.T) {
	onBothEngines(t, func(t *testing.T, db *DB) {
		fill := Migration{MinCompatibleVersion: 1, Script: "INSERT INTO notes (id, title) -- one;\nVALUES (1, 'a;\nb'); -- and\nINSERT INTO notes (id) VALUES (2);\n-- end\n"}
		ok(t, db.Migrate(t.Context(), Lock{}, []Migration{notes, fill}))
		if rows := count(t, db, "notes WHERE title = 'a;\nb' OR id = 2"); rows != 2 {
			t.Errorf("got %d rows, want 2", rows)
		}
	})
}

func TestAKnownStatementIsNotParsedAgainButItsArgumentsAreChecked(t *testing.T) {
	const sql = `SELECT $2 FROM $1 AS v`
	var d dialect
	first, err := d.translate(sql, []any{Ints([]int{1}), 1})
	ok(t, err)
	if again, err := d.translate(sql, []any{Ints([]int{2, 3}), "text"}); again != first {
		t.Errorf("translated again, with the error %v", err)
	}
	if _, err := d.translate(sql, []any{Ints([]int{1})}); err == nil {
		t.Error("a missing argument was accepted")
	}
}

func FuzzBothEnginesAcceptTheSameStatements(f *testing.F) {
	f.Add(`DELETE FROM t WHERE row_key(a, b) IN (SELECT row_key(t.a, t.b) FROM t WHERE a == b AND c IN $1 FOR UPDATE OF t SKIP LOCKED)`)
	f.Add(`select greatest(now_ms(), 'it''s', "a") /* $2 */ from $1 -- for update`)
	f.Fuzz(func(t *testing.T, sql string) {
		args := []any{Ints([]int{1})}
		_, onSQLite := new(dialect).translate(SQL(sql), args)
		_, onPostgres := (&dialect{postgres: true}).translate(SQL(sql), args)
		if fmt.Sprint(onSQLite) != fmt.Sprint(onPostgres) {
			t.Errorf("%q: %v on SQLite, but %v on PostgreSQL", sql, onSQLite, onPostgres)
		}
	})
}
