package certs

import (
	"bytes"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxFileSize = 1 << 20

	beginMark, endMark = "-----BEGIN", "-----END"
)

// file is a file as it was read. No error quotes its content.
type file struct {
	name string
	data []byte
	err  error
}

func readFile(name string) file {
	if strings.Contains(name, beginMark) { // an error would quote it
		return file{err: errors.New("got PEM text, want the name of a file that holds it")}
	}
	in, err := os.Open(name)
	if err != nil {
		return file{err: err}
	}
	defer in.Close()
	data, err := io.ReadAll(io.LimitReader(in, maxFileSize+1))
	if len(data) > maxFileSize {
		err = fmt.Errorf("%s is over %d bytes long, too long for a PEM file", name, maxFileSize)
	}
	return file{name, data, err}
}

// block is a PEM block, and the line at which it begins.
type block struct {
	*pem.Block
	line int
}

// blocks gives [pem.Decode] one block at a time, since it silently skips a
// damaged one. Text between blocks is ignored.
func (f file) blocks() (blocks []block, err error) {
	if f.err != nil {
		return nil, f.err
	}
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(f.data))
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", f.name, err)
	}
	var (
		pending       []byte
		number, begun int // lines; begun is 0 between blocks
	)
	for raw := range strings.Lines(text) {
		number++
		line := strings.Trim(raw, "\uFEFF \t\r\n") // files that were joined each have a byte order mark
		isTruncatedBegin := line != "" && raw == line && strings.HasPrefix(beginMark, line)
		begins, ends := strings.HasPrefix(line, beginMark) || isTruncatedBegin && begun == 0, strings.HasPrefix(line, endMark)
		switch {
		case begins && begun != 0:
			return nil, fmt.Errorf("%s: the PEM block at line %d has no END line", f.name, begun)
		case begins && strings.Contains(line, endMark):
			return nil, fmt.Errorf("%s: the PEM block at line %d has lost its line breaks", f.name, number)
		case ends && begun == 0:
			return nil, fmt.Errorf("%s: the PEM block that ends at line %d has no BEGIN line", f.name, number)
		case ends && strings.Contains(line, beginMark):
			return nil, fmt.Errorf("%s: line %d lacks a line break between two PEM blocks", f.name, number)
		case begins:
			begun, pending = number, nil
		}
		if begun != 0 {
			pending = fmt.Appendln(pending, line)
		}
		if ends {
			decoded, _ := pem.Decode(pending)
			if decoded == nil {
				return nil, fmt.Errorf("%s: the PEM block at line %d is damaged", f.name, begun)
			}
			blocks, begun = append(blocks, block{decoded, begun}), 0
		}
	}
	if begun != 0 {
		return nil, fmt.Errorf("%s ends in the middle of a PEM block, which begins at line %d", f.name, begun)
	}
	return blocks, nil
}

// isDER reports whether data is one ASN.1 sequence, as every certificate and key is.
func isDER(data []byte) bool {
	var elements []asn1.RawValue
	rest, err := asn1.Unmarshal(data, &elements)
	return err == nil && len(rest) == 0
}

// errMissing says what the file holds in place of what was wanted.
func (f file) errMissing(wanted string, blocks []block) error {
	if len(blocks) == 0 {
		return fmt.Errorf("%s holds no %s in PEM format: convert DER with `openssl x509 -inform der` or `openssl pkey`, "+
			"and PKCS#12 with `openssl pkcs12 -nodes`; save text as UTF-8", f.name, wanted)
	}
	return fmt.Errorf("%s holds no %s in PEM format, but a block of type %.40q", f.name, wanted, blocks[0].Type)
}

// CheckPlain reports a fault in a PEM file, and also what this package can read but
// a library that calls [pem.Decode] on the file's bytes would skip.
func CheckPlain(name string) error {
	f := readFile(name)
	blocks, err := f.blocks()
	rest := f.data
	for _, want := range blocks {
		var got *pem.Block
		got, rest = pem.Decode(rest)
		if got == nil || !bytes.Equal(got.Bytes, want.Bytes) {
			return fmt.Errorf("%s: save it as ASCII, without a byte order mark or indentation", name)
		}
	}
	return err
}
