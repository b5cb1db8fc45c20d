package cli

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func TestLineReaderTakesTextAsPeopleSaveIt(t *testing.T) {
	const limit = 8
	for name, test := range map[string]struct {
		text string
		raw  bool
		want []string
		err  error
	}{
		"nothing":               {},
		"only a mark":           {text: "\uFEFF"},
		"mixed endings":         {text: "\uFEFFa\r\n\nb\nc", want: []string{"a", "", "b", "c"}},
		"returns within lines":  {text: "a\rb\nc\rd", want: []string{"a\rb", "c\rd"}},
		"returns alone":         {text: "a\rb\r", err: errCROnly},
		"many returns alone":    {text: strings.Repeat("a\r", lineBufferBytes), err: errCROnly},
		"UTF-16LE":              {text: "\xff\xfe\xe9\x00\r\x00\n\x00b\x00", want: []string{"é", "b"}},
		"UTF-16BE":              {text: "\xfe\xff\x00\xe9\x00\n\x00b", want: []string{"é", "b"}},
		"UTF-32LE":              {text: "\xff\xfe\x00\x00\xe9\x00\x00\x00\n\x00\x00\x00", want: []string{"é"}},
		"UTF-32BE":              {text: "\x00\x00\xfe\xff\x00\x00\x00\xe9", want: []string{"é"}},
		"UTF-16LE with no mark": {text: "a\x00b\x00\r\x00\n\x00", err: errUTF16WithoutBOM},
		"UTF-16BE with no mark": {text: "\x00a\x00b\x00\n", err: errUTF16WithoutBOM},
		"binary":                {text: "\x00\x00\x00\x00\x01\xff\n", want: []string{"\x00\x00\x00\x00\x01\xff"}},
		"raw":                   {text: "\xff\xfea\x00b\x00\r\n", raw: true, want: []string{"\xff\xfea\x00b\x00\r"}},
		"at the limit and over": {text: "12345678\r\n123456789\n", want: []string{"12345678"}, err: errLineTooLong},
	} {
		t.Run(name, func(t *testing.T) {
			lines, err := newLineReader(iotest.OneByteReader(strings.NewReader(test.text)), limit, test.raw)
			var got []string
			for err == nil {
				var line []byte
				if line, err = lines.next(); err == nil {
					got = append(got, string(line))
				}
			}
			if errors.Is(err, io.EOF) {
				err = nil
			}
			if !slices.Equal(got, test.want) || !errors.Is(err, test.err) {
				t.Errorf("got %q, %v; want %q, %v", got, err, test.want, test.err)
			}
		})
	}
}
