package sqldb

import (
	"errors"
	"fmt"
	"slices"
)

// These rules are for the three forms that fix PostgreSQL's plan. Each becomes a
// comparison with an array, which is not a join and needs no sort order. So the
// planner can only look the rows up by their keys.

// lookup takes "== column".
func (r *rewriter) lookup(i int) error {
	end := r.columnEnd(i + 1)
	if end == i+1 || !r.endsCondition(end) {
		return errors.New("== takes only a column on its right: compare anything else with =")
	}
	if r.postgres {
		r.tokens[i].text = "="
		r.tokens[i+1].text = "ANY(ARRAY[" + r.tokens[i+1].text
		r.tokens[end-1].text += "])"
	}
	return nil
}

// inSubquery takes "key IN (SELECT ...)" and "key IN $1". For the latter,
// [rewriter.placeholder] adds the closing parenthesis.
func (r *rewriter) inSubquery(i int) error {
	if !r.isPinnedIn(i) {
		return nil
	}
	last := max(i+1, r.closers[i+1])
	if !r.endsCondition(last + 1) {
		return fmt.Errorf("%s after IN (SELECT ...): put the condition in parentheses", r.key(last+1))
	}
	if r.postgres {
		r.tokens[i].text, r.tokens[i+1].space = "= ANY(ARRAY", ""
		r.tokens[last].text += ")"
	}
	return nil
}

// isPinnedIn reports whether token i is an IN between a single key and a subquery.
// NOT IN and the IN of a row are left to the planner.
func (r *rewriter) isPinnedIn(i int) bool {
	if r.key(i) != "IN" || r.key(i-1) == "NOT" {
		return false
	}
	if r.kind(i-1) == symbolToken {
		return r.match(i+1, "(", "SELECT", "ROW_KEY")
	}
	if r.kind(i+1) == placeholderToken {
		n := r.argNumber(i + 1)
		return n <= len(r.args) && tableDeclaration(r.args[n-1]) != ""
	}
	return r.match(i+1, "(", "SELECT")
}

// rowKey takes "row_key(a, b)", which is the row's ctid on PostgreSQL and its columns
// on SQLite.
func (r *rewriter) rowKey(i int) error {
	closer := r.closers[i+1]
	table := r.qualifier(i + 2)
	for column := i + 2; column <= closer; {
		end := r.columnEnd(column)
		if end == column || end != closer && r.key(end) != "," || r.qualifier(column) != table {
			return errors.New("row_key takes only columns of one table")
		}
		column = end + 1
	}
	outer := r.match(closer+1, "IN", "(", "SELECT", "ROW_KEY", "(")
	inner := r.match(i-4, ")", "IN", "(", "SELECT") && r.key(closer+1) == "FROM"
	switch {
	case !outer && !inner:
		return errors.New("a row_key outside the form row_key(...) IN (SELECT row_key(...) FROM ...)")
	case r.postgres && table != "":
		r.replace(i, closer+1, r.tokens[i+2].text+".ctid")
	case r.postgres:
		r.replace(i, closer+1, "ctid")
	case outer:
		r.tokens[i].text = ""
	default:
		r.tokens[i].text, r.tokens[i+1].text, r.tokens[closer].text = "", "", " "
	}
	return nil
}

// columnEnd returns the index after the "column" or "table.column" at i, or else i.
func (r *rewriter) columnEnd(i int) int {
	switch {
	case r.kind(i) != nameToken:
		return i
	case r.qualifier(i) != "":
		return i + 3
	}
	return i + 1
}

// qualifier returns the key of the table in the "table.column" at i, if there is one.
func (r *rewriter) qualifier(i int) string {
	if r.key(i+1) == "." && r.kind(i+2) == nameToken {
		return r.key(i)
	}
	return ""
}

// endsCondition reports whether token i can't be part of a comparison before it. One
// that could would bind to the rewritten form differently.
func (r *rewriter) endsCondition(i int) bool {
	return slices.Contains([]string{
		"", ")", ",", "AND", "OR", "THEN", "WHEN", "ELSE", "END", "AS", "FROM", "JOIN", "CROSS", "INNER", "LEFT", "ON", "WHERE",
		"GROUP", "HAVING", "ORDER", "LIMIT", "OFFSET", "FOR", "UNION", "EXCEPT", "INTERSECT", "RETURNING",
	}, r.key(i))
}
