package wire

import (
	"bytes"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// A decoder walks a payload. Past the end it yields zeros and remembers the
// fault, so that a message is decoded straight through and checked once.
type decoder struct {
	rest      []byte
	truncated bool
}

func (d *decoder) err() error {
	if d.truncated {
		return ErrMalformed
	}
	return nil
}

func (d *decoder) take(n uint64) []byte {
	if n > uint64(len(d.rest)) {
		d.rest, d.truncated = nil, true
		return nil
	}
	taken := d.rest[:n:n]
	d.rest = d.rest[n:]
	return taken
}

func (d *decoder) fixed(size uint64) uint64 { return littleEndian(d.take(size)) }

func (d *decoder) length() uint64 {
	switch first := d.fixed(1); first {
	case 0xfc:
		return d.fixed(2)
	case 0xfd:
		return d.fixed(3)
	case 0xfe:
		return d.fixed(8)
	default:
		return first
	}
}

func (d *decoder) counted() []byte { return d.take(d.length()) }

// terminated reads up to a zero byte or, as clients may leave the last one out, to the end.
func (d *decoder) terminated() []byte {
	var text []byte
	text, d.rest, _ = bytes.Cut(d.rest, []byte{0})
	return text
}

func littleEndian(b []byte) (n uint64) {
	for i, digit := range b {
		n |= uint64(digit) << (8 * i)
	}
	return n
}

func appendCounted(dst, text []byte) []byte {
	return append(mysql.AppendLengthEncodedInteger(dst, uint64(len(text))), text...)
}
