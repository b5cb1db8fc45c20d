package cli

import (
	"bufio"
	"cmp"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"
)

// recordPrinter prints a record on each line. It changes no byte unless it
// writes JSON or to a terminal.
type recordPrinter struct {
	out          *bufio.Writer
	json, escape bool
	separator    separator // between key and value; empty for no key
	null         []byte    // in place of a null value
}

func newRecordPrinter(con *console, flags *consumeCmd) *recordPrinter {
	p := &recordPrinter{out: bufio.NewWriterSize(con.out, 64<<10), json: flags.JSON, escape: con.outIsTTY, separator: flags.KeySeparator}
	if flags.Null != nil {
		p.null = []byte(*flags.Null)
	} else if p.escape {
		p.null = []byte("(null)")
	}
	if flags.Keys {
		p.separator = cmp.Or(p.separator, "\t")
	}
	return p
}

func (p *recordPrinter) print(record *kgo.Record) error {
	if p.json {
		return writeJSON(p.out, newJSONRecord(record))
	}
	line := p.out.AvailableBuffer()
	if p.separator != "" {
		line = append(p.appendField(line, record.Key), p.separator...)
	}
	value := record.Value
	if value == nil {
		value = p.null
	}
	_, err := p.out.Write(append(p.appendField(line, value), '\n'))
	return err
}

func (p *recordPrinter) appendField(line, field []byte) []byte {
	if p.escape {
		return appendEscaped(line, field)
	}
	return append(line, field...)
}

func (p *recordPrinter) flush() error { return p.out.Flush() }

// jsonRecord is a record for scripts. A JSON string can hold only UTF-8, so a
// key or value that is anything else is null, with a field in base64 beside it.
type jsonRecord struct {
	Topic       string       `json:"topic"`
	Partition   int32        `json:"partition"`
	Offset      int64        `json:"offset"`
	Timestamp   int64        `json:"timestamp"` // Unix ms
	Key         *string      `json:"key"`
	KeyBase64   []byte       `json:"key_base64,omitempty"`
	Value       *string      `json:"value"`
	ValueBase64 []byte       `json:"value_base64,omitempty"`
	Headers     []jsonHeader `json:"headers"`
}

// jsonHeader allows for a key that is not UTF-8, which nothing refuses.
type jsonHeader struct {
	Key         *string `json:"key"`
	KeyBase64   []byte  `json:"key_base64,omitempty"`
	Value       *string `json:"value"`
	ValueBase64 []byte  `json:"value_base64,omitempty"`
}

func newJSONHeader(key, value []byte) (h jsonHeader) {
	h.Key, h.KeyBase64 = textOrBinary(key)
	h.Value, h.ValueBase64 = textOrBinary(value)
	return h
}

func newJSONRecord(record *kgo.Record) jsonRecord {
	r := jsonRecord{
		Topic: record.Topic, Partition: record.Partition, Offset: record.Offset,
		Timestamp: record.Timestamp.UnixMilli(),
		Headers:   make([]jsonHeader, len(record.Headers)),
	}
	r.Key, r.KeyBase64 = textOrBinary(record.Key)
	r.Value, r.ValueBase64 = textOrBinary(record.Value)
	for i, header := range record.Headers {
		r.Headers[i] = newJSONHeader([]byte(header.Key), header.Value)
	}
	return r
}

func textOrBinary(field []byte) (text *string, binary []byte) {
	if field == nil || !utf8.Valid(field) {
		return nil, field
	}
	return new(string(field)), nil
}
