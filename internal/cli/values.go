package cli

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/ebbstream/ebb/internal/units"
)

// The types of flag values. A flag of one of these types has a default or an
// example tag, which the error for a bad value shows.
type (
	duration       time.Duration // more than zero
	durationOrZero time.Duration // zero or more
	size           int64         // bytes, more than zero
	count          int32         // one or more
	index          int32         // zero or more
	address        string        // host:port
	separator      string        // not empty
	pair           struct{ key, value string }
)

func valueParsers() []kong.Option {
	return []kong.Option{
		// Kong's own parser of strings would replace bytes that are not UTF-8.
		parsedBy(func(s string) (string, error) { return s, nil }),
		parsedBy(parseDecimal),
		parsedBy(parseDuration),
		parsedBy(func(s string) (durationOrZero, error) {
			d, err := units.ParseDuration(s)
			return durationOrZero(d), err
		}),
		parsedBy(parseSize),
		parsedBy(func(s string) (count, error) { return parseInt32[count](s, 1) }),
		parsedBy(func(s string) (index, error) { return parseInt32[index](s, 0) }),
		parsedBy(parseAddress),
		parsedBy(parseSeparator),
		parsedBy(parsePair),
		parsedBy(parsePosition),
		parsedBy(parseListener),
		parsedBy(parseOperations),
		parsedBy(parseByteRate),
	}
}

// parsedBy has every flag of type T read by parse, whose errors quote the value.
func parsedBy[T any](parse func(string) (T, error)) kong.Option {
	decode := func(ctx *kong.DecodeContext, target reflect.Value) error {
		var example string
		if valid := cmp.Or(ctx.Value.Tag.Get("example"), ctx.Value.Default); valid != "" {
			example = fmt.Sprintf("; for example %s=%s", ctx.Value.ShortSummary(), valid)
		}
		// Unlike Scanner.PopValue, this takes a negative number for a value.
		token := ctx.Scan.Pop()
		if token.IsEOL() || token.InferredType() == kong.FlagToken {
			return errors.New("a value is missing" + example)
		}
		value, err := parse(fmt.Sprint(token.Value))
		if err != nil {
			return fmt.Errorf("%w%s", err, example)
		}
		target.Set(reflect.ValueOf(value))
		return nil
	}
	return kong.TypeMapper(reflect.TypeFor[T](), kong.MapperFunc(decode))
}

func parseDuration(s string) (duration, error) {
	d, err := units.ParseDuration(s)
	if err == nil && d == 0 {
		err = fmt.Errorf("%q is not more than zero", s)
	}
	return duration(d), err
}

func parseSize(s string) (size, error) {
	n, err := units.ParseSize(s)
	if err == nil && n == 0 {
		err = fmt.Errorf("%q is not more than zero", s)
	}
	return size(n), err
}

func parseInt32[T ~int32](s string, least int64) (T, error) {
	n, err := strconv.ParseInt(strings.TrimSpace(s), 10, 32)
	if err != nil || n < least {
		return 0, fmt.Errorf("%q is not a whole number from %d to %d", s, least, math.MaxInt32)
	}
	return T(n), nil
}

// parseDecimal stands in for Kong's parser, which takes the id 010 for 8.
func parseDecimal(s string) (int64, error) {
	n, err := strconv.ParseInt(strings.TrimSpace(s), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%q is not a whole number", s)
	}
	return n, nil
}

func parseAddress(s string) (address, error) {
	trimmed := strings.TrimSpace(s)
	_, port, err := net.SplitHostPort(trimmed)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return "", fmt.Errorf("%q is not a host and a port", s)
	}
	return address(trimmed), nil
}

func parseSeparator(s string) (separator, error) {
	if s == "" {
		return "", errors.New(`"" separates nothing`)
	}
	// A real tab is hard to type in a shell.
	return separator(strings.ReplaceAll(s, `\t`, "\t")), nil
}

func parsePair(s string) (pair, error) {
	key, value, ok := strings.Cut(s, "=")
	if !ok || key == "" {
		return pair{}, fmt.Errorf("%q is not of the form KEY=VALUE", s)
	}
	return pair{key, value}, nil
}
