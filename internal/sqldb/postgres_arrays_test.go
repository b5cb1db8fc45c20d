package sqldb

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"
)

func TestBigintArraysAreEncodedAsByPgxWithNoAllocationForEachElement(t *testing.T) {
	ints, ours := slices.Repeat([]int64{0, -1, math.MinInt64, math.MaxInt64, 1 << 40}, 200), pgtype.NewMap()
	useBigintArrayCodec(ours)
	encode := func(types *pgtype.Map) []byte {
		encoded, err := types.Encode(pgtype.Int8ArrayOID, pgtype.BinaryFormatCode, ints, nil)
		ok(t, err)
		return encoded
	}
	if !bytes.Equal(encode(ours), encode(pgtype.NewMap())) {
		t.Error("the encodings differ")
	}
	if allocations := testing.AllocsPerRun(10, func() { encode(ours) }); allocations > 50 {
		t.Errorf("%v allocations for %d elements", allocations, len(ints))
	}
}
