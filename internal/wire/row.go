package wire

import (
	"bytes"
	"encoding/binary"
	"math"
	"strconv"
)

const (
	nullCell      = 0xfb
	rowBitmapSkip = 2 // the first two bits of a binary row's NULL bitmap are unused
)

// ParseRow appends the cells of a row to dst. packed selects the binary protocol.
func ParseRow(dst []Value, payload []byte, columns []Column, packed bool) ([]Value, error) {
	d := decoder{rest: payload}
	var nulls []byte
	if packed {
		d.take(1)
		nulls = d.take(bitmapSize(len(columns) + rowBitmapSkip))
		if d.truncated {
			return dst, ErrMalformed
		}
	}
	for i := range columns {
		v := Value{Type: columns[i].Type, Unsigned: columns[i].Unsigned(), Packed: packed}
		switch {
		case packed:
			v.Null = hasBit(nulls, i+rowBitmapSkip)
			if !v.Null {
				v.Data = d.packed(v.Type)
			}
		case len(d.rest) > 0 && d.rest[0] == nullCell:
			v.Null = true
			d.take(1)
		default:
			v.Data = d.counted()
		}
		dst = append(dst, v)
	}
	return dst, d.err()
}

// AppendRow appends the payload of a row whose cells are all in the protocol that packed selects.
func AppendRow(dst []byte, cells []Value, packed bool) []byte {
	nulls := len(dst) + 1
	if packed {
		dst = append(dst, make([]byte, 1+bitmapSize(len(cells)+rowBitmapSkip))...)
	}
	for i := range cells {
		switch cell := &cells[i]; {
		case cell.Null && packed:
			setBit(dst[nulls:], i+rowBitmapSkip)
		case cell.Null:
			dst = append(dst, nullCell)
		case packed:
			dst = appendPacked(dst, cell)
		default:
			dst = appendCounted(dst, cell.Data)
		}
	}
	return dst
}

// Cell makes a cell of a string, decimal or integer column from its text.
func Cell(column *Column, text []byte, packed bool) Value {
	v := Value{Type: column.Type, Unsigned: column.Unsigned(), Data: text}
	if packed && ClassOf(v.Type) == Integer {
		return PackedInteger(column, &v)
	}
	v.Packed = packed
	return v
}

// PackedInteger makes a binary cell of an integer column from an integer that fits it.
func PackedInteger(column *Column, v *Value) Value {
	negative, n := v.Integer()
	if negative {
		n = -n
	}
	return Value{Type: column.Type, Unsigned: column.Unsigned(), Packed: true, Data: binary.LittleEndian.AppendUint64(nil, n)[:packedSize(column.Type)]}
}

// AllDigits is the Decimals of a floating-point column that has no fixed number of them. More means the same.
const AllDigits = 31

// FloatCell makes a cell of a DOUBLE column, written as a server would.
func FloatCell(column *Column, f float64, packed bool) Value {
	v := Value{Type: column.Type, Packed: packed}
	switch size := math.Abs(f); {
	case packed:
		v.Data = binary.LittleEndian.AppendUint64(nil, math.Float64bits(f))
	case column.Decimals < AllDigits:
		v.Data = strconv.AppendFloat(nil, f, 'f', int(column.Decimals), 64)
	case size >= 1e15 && f == math.Trunc(f) || size < 1e-15 && f != 0:
		v.Data = bytes.Replace(strconv.AppendFloat(nil, f, 'e', -1, 64), []byte("+"), nil, 1)
	default:
		v.Data = strconv.AppendFloat(nil, f, 'f', -1, 64)
	}
	return v
}

func bitmapSize(bits int) uint64       { return uint64(bits+7) / 8 }
func hasBit(bitmap []byte, i int) bool { return bitmap[i/8]&(1<<(i%8)) != 0 }
func setBit(bitmap []byte, i int)      { bitmap[i/8] |= 1 << (i % 8) }
