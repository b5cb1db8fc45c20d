package sqldb

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// Table is many rows in one parameter. Its placeholder stands for a subquery,
// as in "FROM $1 AS v" or "WHERE id IN $1".
type Table struct {
	declaration string // as given to [NewTable]
	columns     []column
	rows        int
}

// column keeps its values in the one slice that suits its kind.
type column struct {
	name  string
	kind  kind
	ints  []int64
	texts []string
	blobs [][]byte
	bools []bool
}

// kind is a column's type, by its name in PostgreSQL.
type kind string

const (
	intKind  kind = "bigint"
	textKind kind = "text"
	blobKind kind = "bytea"
	boolKind kind = "boolean"
	tidKind  kind = "tid"
)

// NewTable returns an empty table with columns such as "id, name text". The
// types are bigint, which is the default, text, bytea, boolean, and tid for an [Address].
func NewTable(columns string) *Table {
	t := &Table{declaration: columns}
	for declaration := range strings.SplitSeq(columns, ",") {
		name, typ, _ := strings.Cut(strings.TrimSpace(declaration), " ")
		t.columns = append(t.columns, column{name: name, kind: cmp.Or(kind(typ), intKind)})
	}
	return t
}

// Ints returns a table with the one column "item".
func Ints[T ~int | ~int32 | ~int64](items []T) *Table {
	ints := make([]int64, len(items))
	for i, item := range items {
		ints[i] = int64(item)
	}
	return &Table{"item", []column{{name: "item", kind: intKind, ints: ints}}, len(items)}
}

// Texts returns a table with the one column "item". The items must be UTF-8
// without NUL.
func Texts(items []string) *Table {
	return &Table{"item text", []column{{name: "item", kind: textKind, texts: items}}, len(items)}
}

// Blobs returns a table with the one column "item". No item may be nil.
func Blobs(items [][]byte) *Table {
	return &Table{"item bytea", []column{{name: "item", kind: blobKind, blobs: items}}, len(items)}
}

// Len is its number of rows.
func (t *Table) Len() int { return t.rows }

// Grow makes room for more rows, and returns t.
func (t *Table) Grow(rows int) *Table {
	for i := range t.columns {
		switch c := &t.columns[i]; c.kind {
		case intKind, tidKind:
			c.ints = slices.Grow(c.ints, rows)
		case textKind:
			c.texts = slices.Grow(c.texts, rows)
		case blobKind:
			c.blobs = slices.Grow(c.blobs, rows)
		case boolKind:
			c.bools = slices.Grow(c.bools, rows)
		}
	}
	return t
}

// Add appends a row. It panics unless the values match the columns.
func (t *Table) Add(values ...any) {
	if len(values) != len(t.columns) {
		panic(fmt.Sprintf("sqldb: %d values for %d columns", len(values), len(t.columns)))
	}
	for i, value := range values {
		c, v := &t.columns[i], reflect.ValueOf(value)
		switch c.kind {
		case intKind, tidKind:
			c.ints = append(c.ints, v.Int())
		case textKind:
			c.texts = append(c.texts, v.String())
		case blobKind:
			c.blobs = append(c.blobs, append([]byte{}, v.Bytes()...)) // nil would be NULL
		case boolKind:
			c.bools = append(c.bools, v.Bool())
		}
	}
	t.rows++
}

func (t *Table) checkKinds() error {
	for _, c := range t.columns {
		if !slices.Contains([]kind{intKind, textKind, blobKind, boolKind, tidKind}, c.kind) {
			return fmt.Errorf("the column type %q in a table argument", c.kind)
		}
	}
	return nil
}

// tableDeclaration returns the columns of an argument that is a [Table], and otherwise "".
func tableDeclaration(arg any) string {
	if t, ok := arg.(*Table); ok {
		return t.declaration
	}
	return ""
}

func isEmptyTable(arg any) bool {
	t, ok := arg.(*Table)
	return ok && t.rows == 0
}

// unnest is the table as a PostgreSQL subquery. Its first column is parameter
// first, and the others follow from parameter rest on. Calls of unnest in the select list run in
// step, whereas in FROM each would first store all its rows.
func (t *Table) unnest(first, rest int) string {
	var fields []string
	for i, c := range t.columns {
		parameter := first
		if i > 0 {
			parameter = rest + i - 1
		}
		fields = append(fields, fmt.Sprintf("unnest($%d::%s[]) AS %s", parameter, c.kind, c.name))
	}
	return "(SELECT " + strings.Join(fields, ", ") + ")"
}

// array is the column as a PostgreSQL parameter.
func (c *column) array() any {
	switch c.kind {
	case textKind:
		return c.texts
	case blobKind:
		return c.blobs
	case boolKind:
		return c.bools
	case tidKind:
		return tidsOf(c.ints)
	default:
		return c.ints
	}
}

// jsonEach is the table as a SQLite subquery over the result of json.
func (t *Table) jsonEach(parameter int) string {
	var fields []string
	for i, c := range t.columns {
		field := "value"
		if len(t.columns) > 1 {
			field = fmt.Sprintf("value->>%d", i)
		}
		if c.kind == blobKind {
			field = "unhex(" + field + ")"
		}
		fields = append(fields, field+" AS "+c.name)
	}
	return fmt.Sprintf("(SELECT %s FROM jsonb_each($%d))", strings.Join(fields, ", "), parameter)
}

// json is the table as a SQLite parameter: an array of rows, each an array of
// values or, with one column, the bare value.
func (t *Table) json() string {
	opener, closer := "[", "]"
	if len(t.columns) == 1 {
		opener, closer = "", ""
	}
	out := []byte{'['}
	for row := range t.rows {
		if row > 0 {
			out = append(out, ',')
		}
		out = append(out, opener...)
		for i := range t.columns {
			if i > 0 {
				out = append(out, ',')
			}
			out = t.columns[i].appendJSON(out, row)
		}
		out = append(out, closer...)
	}
	return string(append(out, ']'))
}

func (c *column) appendJSON(out []byte, row int) []byte {
	switch c.kind {
	case textKind:
		quoted, _ := json.Marshal(c.texts[row]) // a string always marshals
		return append(out, quoted...)
	case blobKind:
		return append(hex.AppendEncode(append(out, '"'), c.blobs[row]), '"')
	case boolKind:
		return strconv.AppendBool(out, c.bools[row])
	default:
		return strconv.AppendInt(out, c.ints[row], 10)
	}
}
