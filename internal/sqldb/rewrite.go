package sqldb

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A rewriter translates the tokens of one statement in place. It matches their keys
// and changes only their texts, so the result of one rule never triggers another. It
// accepts the same statements for both engines.
type rewriter struct {
	postgres bool
	clock    string // what now_ms() stands for
	tokens   []token
	args     []any

	closers map[int]int // for the index of each "(", that of its ")"
	used    []bool      // for each argument, whether a placeholder names it
	writes  bool
}

func (r *rewriter) rewrite() (*translation, error) {
	r.used = make([]bool, len(r.args))
	switch verb := r.key(0); verb {
	case "SELECT", "WITH", "VALUES":
	case "INSERT", "UPDATE", "DELETE", "CREATE", "ALTER", "DROP", "ANALYZE", "LOCK":
		r.writes = true
	default:
		return nil, fmt.Errorf("a statement that begins with %s", verb)
	}
	if err := r.pairParentheses(); err != nil {
		return nil, err
	}
	var sql strings.Builder
	for i := range r.tokens {
		if err := r.rewriteAt(i); err != nil {
			return nil, err
		}
		sql.WriteString(r.tokens[i].space + r.tokens[i].text)
	}
	if i := slices.Index(r.used, false); i >= 0 {
		return nil, fmt.Errorf("argument %d has no placeholder", i+1)
	}
	t := &translation{sql: sql.String(), writes: r.writes}
	for _, arg := range r.args {
		t.tables = append(t.tables, tableDeclaration(arg))
	}
	return t, nil
}

// rewriteAt applies the rule for token i, which may change that token and later ones.
func (r *rewriter) rewriteAt(i int) error {
	switch key := r.key(i); {
	case r.kind(i) == placeholderToken:
		return r.placeholder(i)
	case r.key(i-1) == ".": // a qualified name is no keyword
	case key == "INSERT", key == "UPDATE", key == "DELETE": // as after WITH
		r.writes = true
	case key == "INTO" && r.key(i-1) != "INSERT":
		return errors.New("an INTO that does not follow INSERT")
	case key == "FOR" && r.key(i+1) != "EACH": // a trigger's FOR EACH ROW
		return r.lockingClause(i)
	case key == "==":
		return r.lookup(i)
	case key == "IN":
		return r.inSubquery(i)
	case r.key(i+1) == "(":
		return r.call(i)
	}
	return nil
}

// placeholder replaces that of a [Table] with its subquery, in step with [dialect.bind].
func (r *rewriter) placeholder(i int) error {
	n := r.argNumber(i)
	if n > len(r.args) {
		return fmt.Errorf("%s has no argument", r.key(i))
	}
	r.used[n-1] = true
	table, ok := r.args[n-1].(*Table)
	if !ok {
		return nil
	}
	if err := table.checkKinds(); err != nil {
		return err
	}
	if !r.postgres {
		r.tokens[i].text = table.jsonEach(n)
		return nil
	}
	next := len(r.args) + 1
	for _, arg := range r.args[:n-1] {
		if earlier, ok := arg.(*Table); ok {
			next += len(earlier.columns) - 1
		}
	}
	r.tokens[i].text = table.unnest(n, next)
	if r.isPinnedIn(i - 1) {
		r.tokens[i].text += ")"
	}
	return nil
}

// lockingClause takes FOR UPDATE or FOR SHARE, with OF and SKIP LOCKED. On SQLite it
// drops the clause, and the statement takes the write lock instead.
func (r *rewriter) lockingClause(i int) error {
	if strength := r.key(i + 1); strength != "UPDATE" && strength != "SHARE" {
		return fmt.Errorf("FOR %s %s: lock with FOR UPDATE or FOR SHARE", strength, r.key(i+2))
	}
	end := i + 2
	for separator := "OF"; r.key(end) == separator; separator, end = ",", end+2 {
		if r.kind(end+1) != nameToken {
			return errors.New("OF without a table")
		}
	}
	if r.match(end, "SKIP", "LOCKED") {
		end += 2
	}
	if !slices.Contains([]string{"", ")", "LIMIT", "OFFSET", "FOR"}, r.key(end)) {
		return fmt.Errorf("%s in a locking clause", r.key(end))
	}
	r.writes = true
	if !r.postgres {
		r.replace(i, end, "")
	}
	return nil
}

// call takes a name that is followed by parentheses.
func (r *rewriter) call(i int) error {
	switch name := strings.ToLower(r.key(i)); name {
	case "now_ms":
		if r.key(i+2) != ")" {
			return errors.New("now_ms with arguments")
		}
		r.replace(i, i+3, r.clock)
	case "greatest", "least":
		if !r.hasSeveralArguments(i + 1) { // on SQLite it would become an aggregate
			return fmt.Errorf("%s with one argument", name)
		}
		if !r.postgres {
			r.tokens[i].text = map[string]string{"greatest": "max", "least": "min"}[name]
		}
	case "max", "min":
		if r.hasSeveralArguments(i + 1) {
			return fmt.Errorf("%s with several arguments: use greatest or least", name)
		}
	case "row_key":
		return r.rowKey(i)
	}
	return nil
}

func (r *rewriter) pairParentheses() error {
	r.closers = make(map[int]int)
	var open []int
	for i, t := range r.tokens {
		switch last := len(open) - 1; {
		case t.key == "(":
			open = append(open, i)
		case t.key == ")" && last >= 0:
			r.closers[open[last]], open = i, open[:last]
		case t.key == ")", t.kind == endToken && last >= 0:
			return errors.New("unbalanced parentheses")
		}
	}
	return nil
}

func (r *rewriter) hasSeveralArguments(open int) bool {
	for i := open + 1; i < r.closers[open]; i = max(i, r.closers[i]) + 1 {
		if r.key(i) == "," {
			return true
		}
	}
	return false
}

// key is that of token i, and empty outside the statement.
func (r *rewriter) key(i int) string { return r.token(i).key }

func (r *rewriter) kind(i int) tokenKind { return r.token(i).kind }

func (r *rewriter) token(i int) token {
	if i < 0 || i >= len(r.tokens) {
		return token{}
	}
	return r.tokens[i]
}

// match reports whether the tokens from i on have these keys.
func (r *rewriter) match(i int, keys ...string) bool {
	for n, key := range keys {
		if r.key(i+n) != key {
			return false
		}
	}
	return true
}

// argNumber is the n of the placeholder $n at i.
func (r *rewriter) argNumber(i int) int {
	n, _ := strconv.Atoi(r.key(i)[1:]) // tokenize has checked it
	return n
}

// replace puts text in place of the tokens from i up to end.
func (r *rewriter) replace(i, end int, text string) {
	r.tokens[i].text = text
	for i++; i < end; i++ {
		r.tokens[i].space, r.tokens[i].text = "", ""
	}
}
