package sqldb

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// bigintArrayCodec encodes a []int64 in one pass, where pgx allocates and reflects for each
// element. Most of what a commit sends is such columns of a [Table].
type bigintArrayCodec struct{ pgtype.Codec }

func registerCodecs(_ context.Context, conn *pgx.Conn) error {
	useBigintArrayCodec(conn.TypeMap())
	return nil
}

func useBigintArrayCodec(types *pgtype.Map) {
	standard, _ := types.TypeForOID(pgtype.Int8ArrayOID) // it is built in
	types.RegisterType(&pgtype.Type{Name: standard.Name, OID: standard.OID, Codec: bigintArrayCodec{standard.Codec}})
}

func (c bigintArrayCodec) PlanEncode(types *pgtype.Map, oid uint32, format int16, value any) pgtype.EncodePlan {
	if _, ok := value.([]int64); ok && format == pgtype.BinaryFormatCode {
		return c
	}
	return c.Codec.PlanEncode(types, oid, format, value)
}

func (bigintArrayCodec) Encode(value any, buf []byte) ([]byte, error) {
	const dimensions, hasNulls, lowerBound, intSize = 1, 0, 1, 8
	ints, _ := value.([]int64) // PlanEncode has checked it
	header := [...]uint32{dimensions, hasNulls, pgtype.Int8OID, uint32(len(ints)), lowerBound}
	buf = slices.Grow(buf, 4*len(header)+(4+intSize)*len(ints))
	for _, field := range header {
		buf = binary.BigEndian.AppendUint32(buf, field)
	}
	for _, n := range ints {
		buf = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(buf, intSize), uint64(n))
	}
	return buf, nil
}
