package batch

import (
	"bytes"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// minCompressed is the size below which a codec's framing costs more bytes than
// compression saves.
const minCompressed = 256

// encoders is process-wide, like decoders.
var encoders = sync.Pool{New: func() any { return new(encoder) }}

// An encoder keeps the state of the codecs that it has used, which is costly to make.
type encoder struct {
	gzip *gzip.Writer
	lz4  *lz4.Writer
	zstd *zstd.Encoder
}

// compress returns records as they are, with [None], unless codec shrinks them.
func compress(codec Codec, records []byte) ([]byte, Codec) {
	if codec == None || len(records) < minCompressed {
		return records, None
	}
	e := encoders.Get().(*encoder)
	defer encoders.Put(e)
	if compressed, err := e.encode(codec, records); err == nil && len(compressed) < len(records) {
		return compressed, codec
	}
	return records, None
}

func (e *encoder) encode(codec Codec, records []byte) (compressed []byte, err error) {
	switch codec {
	case Gzip:
		if e.gzip == nil {
			e.gzip = gzip.NewWriter(nil)
		}
		return stream(e.gzip, records)
	case LZ4:
		if e.lz4 == nil {
			e.lz4 = lz4.NewWriter(nil)
			if err := e.lz4.Apply(lz4.BlockSizeOption(lz4.Block64Kb)); err != nil {
				return nil, err
			}
		}
		return stream(e.lz4, records)
	case Zstd:
		if e.zstd == nil {
			if e.zstd, err = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20)); err != nil {
				return nil, err
			}
		}
		return e.zstd.EncodeAll(records, nil), nil
	default:
		return snappy.Encode(nil, records), nil
	}
}

type streamEncoder interface {
	io.WriteCloser
	Reset(io.Writer)
}

func stream(w streamEncoder, records []byte) ([]byte, error) {
	var compressed bytes.Buffer
	w.Reset(&compressed)
	if _, err := w.Write(records); err != nil {
		return nil, err
	}
	err := w.Close()
	return compressed.Bytes(), err
}
