package sqldb

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

type tokenKind int

const (
	endToken         tokenKind = iota // closes each statement
	nameToken                         // a keyword or an identifier, quoted or not
	literalToken                      // a string or a number
	placeholderToken                  // $1
	symbolToken                       // an operator or punctuation
)

type token struct {
	kind  tokenKind
	space string // the white space and comments before it
	text  string // as it is to be sent
	// key is the original text, with an unquoted name in upper case. Quotes are part
	// of it, so nothing in quotes is ever taken for a keyword.
	key string
}

var (
	numberPattern      = regexp.MustCompile(`^\d+(\.\d*)?([eE][-+]?\d+)?`)
	quotedPattern      = regexp.MustCompile(`^(('[^']*')+|("[^"]*")+)`)
	placeholderPattern = regexp.MustCompile(`^\$[1-9]\d{0,3}$`)
)

// tokenize refuses what the two engines would divide into different tokens. The last
// token is an endToken.
func tokenize(sql string) (tokens []token, err error) {
	for last := (token{}); ; {
		space, err := leadingSpace(sql)
		if err != nil {
			return nil, err
		}
		if sql = sql[len(space):]; sql == "" {
			return append(tokens, token{space: space}), nil
		}
		t, err := leadingToken(sql)
		switch {
		case err != nil:
			return nil, err
		case t.key[0] == '\'' && last.kind == nameToken && space == "":
			return nil, fmt.Errorf("a string with the prefix %s", last.key)
		case t.key[0] == '\'' && strings.HasPrefix(last.key, "'"):
			return nil, errors.New("two strings in a row")
		case t.key == "::" && last.kind == placeholderToken: // SQLite reads it as part of the name
			return nil, errors.New(":: after a placeholder: use CAST")
		}
		t.space = space
		tokens, last, sql = append(tokens, t), t, sql[len(t.text):]
	}
}

// leadingSpace returns the white space and comments with which sql begins.
func leadingSpace(sql string) (string, error) {
	for rest := sql; ; {
		rest = strings.TrimLeft(rest, " \t\n\f\r")
		if strings.HasPrefix(rest, "--") {
			rest = strings.TrimLeftFunc(rest, func(r rune) bool { return r != '\n' && r != '\r' })
			continue
		}
		if !strings.HasPrefix(rest, "/*") {
			return sql[:len(sql)-len(rest)], nil
		}
		comment, after, closed := strings.Cut(rest[2:], "*/")
		if !closed {
			return "", errors.New("an unterminated /*")
		}
		if strings.Contains(comment+"*", "/*") { // only PostgreSQL nests them
			return "", errors.New("a nested comment")
		}
		rest = after
	}
}

func leadingToken(sql string) (token, error) {
	kind, text := symbolToken, leadingSymbol(sql)
	switch first := sql[0]; {
	case text != "":
	case first == '\'' || first == '"':
		if text = quotedPattern.FindString(sql); text == "" {
			return token{}, fmt.Errorf("an unterminated %c", first)
		}
		if kind = literalToken; first == '"' {
			kind = nameToken
		}
	case first == '$':
		kind, text = placeholderToken, leadingName(sql)
		if strings.Count(text, "$") > 1 {
			return token{}, errors.New("a dollar-quoted string")
		}
		if !placeholderPattern.MatchString(text) {
			return token{}, fmt.Errorf("the placeholder %s: count from $1", text)
		}
	case '0' <= first && first <= '9':
		kind, text = literalToken, numberPattern.FindString(sql)
	default:
		if text = leadingName(sql); text == "" {
			return token{}, fmt.Errorf("the character %.1q", sql)
		}
		return token{kind: nameToken, text: text, key: strings.ToUpper(text)}, nil
	}
	return token{kind: kind, text: text, key: text}, nil
}

// splitStatements returns the tokens of each statement in sql that is not empty, with an
// endToken in place of its semicolon.
func splitStatements(sql string) (statements [][]token, err error) {
	tokens, err := tokenize(sql)
	if err != nil {
		return nil, err
	}
	var current []token
	for _, t := range tokens {
		if t.kind != endToken && (t.key != ";" || inTriggerBody(current)) {
			current = append(current, t)
		} else if len(current) > 0 {
			statements, current = append(statements, append(current, token{space: t.space})), nil
		}
	}
	return statements, nil
}

// inTriggerBody reports whether a statement so far ends between the BEGIN and the END
// of a SQLite trigger, whose own statements each end with a semicolon.
func inTriggerBody(tokens []token) bool {
	n := len(tokens)
	return n > 2 && tokens[0].key == "CREATE" && tokens[1].key == "TRIGGER" &&
		slices.ContainsFunc(tokens, func(t token) bool { return t.key == "BEGIN" }) &&
		(tokens[n-2].key != ";" || tokens[n-1].key != "END")
}

func leadingSymbol(sql string) string {
	for _, symbol := range []string{"==", "<>", "!=", "<=", ">=", "::"} {
		if strings.HasPrefix(sql, symbol) {
			return symbol
		}
	}
	if strings.ContainsAny(sql[:1], "-+*/%<>=&|(),.;") {
		return sql[:1]
	}
	return ""
}

// leadingName returns the ASCII letters, digits, underscores and dollar signs with which sql begins.
func leadingName(sql string) string {
	rest := strings.TrimLeftFunc(sql, func(r rune) bool {
		return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '_' || r == '$'
	})
	return sql[:len(sql)-len(rest)]
}
