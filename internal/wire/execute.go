package wire

import (
	"encoding/binary"

	"github.com/go-mysql-org/go-mysql/mysql"
)

const unsignedParam = 0x80

// Query is SQL ready for a server.
type Query struct {
	SQL      []byte
	Params   []Value
	Prepared bool // run it in the binary protocol
	Once     bool // the same SQL will not come again
}

// Prepared is the first packet of the reply to COM_STMT_PREPARE.
type Prepared struct {
	ID              uint32
	Columns, Params int
}

// ParsePrepared decodes the first packet of the reply to COM_STMT_PREPARE.
func ParsePrepared(payload []byte) (Prepared, error) {
	d := decoder{rest: payload}
	d.take(1)
	p := Prepared{ID: uint32(d.fixed(4)), Columns: int(d.fixed(2)), Params: int(d.fixed(2))}
	return p, d.err()
}

// WritePrepared buffers the first packet of the reply to COM_STMT_PREPARE.
func (c *Conn) WritePrepared(p Prepared) error {
	var packet [12]byte
	binary.LittleEndian.PutUint32(packet[1:], p.ID)
	binary.LittleEndian.PutUint16(packet[5:], uint16(p.Columns))
	binary.LittleEndian.PutUint16(packet[7:], uint16(p.Params))
	return c.WritePacket(packet[:])
}

// ParseStatementID splits the body of a COM_STMT_* command into the statement's id and the rest.
func ParseStatementID(body []byte) (id uint32, rest []byte, err error) {
	d := decoder{rest: body}
	id = uint32(d.fixed(4))
	return id, d.rest, d.err()
}

// ParseFetch decodes what follows the id in COM_STMT_FETCH.
func ParseFetch(rest []byte) (rows uint64, err error) {
	d := decoder{rest: rest}
	return d.fixed(4), d.err()
}

// ParseLongData decodes what follows the id in COM_STMT_SEND_LONG_DATA.
func ParseLongData(rest []byte) (param int, chunk []byte, err error) {
	d := decoder{rest: rest}
	param = int(d.fixed(2))
	return param, d.rest, d.err()
}

// ParseExecute decodes what follows the id in COM_STMT_EXECUTE into params.
// Clients may send the types only once, so params must be kept between calls.
// longData holds the values that were sent ahead, by position.
func ParseExecute(rest []byte, params []Value, longData map[int][]byte) error {
	d := decoder{rest: rest}
	d.take(5) // cursor flags and iteration count
	if len(params) == 0 {
		return d.err()
	}
	nulls := d.take(bitmapSize(len(params)))
	if hasTypes := d.fixed(1) != 0; hasTypes {
		d.parameterTypes(params)
	}
	if d.truncated || !params[0].Packed {
		return ErrMalformed
	}
	for i := range params {
		p := &params[i]
		if data, sent := longData[i]; sent {
			if ClassOf(p.Type) != Bytes {
				return ErrMalformed
			}
			p.Null, p.Data = false, data
		} else {
			p.Null, p.Data = hasBit(nulls, i) || p.Type == mysql.MYSQL_TYPE_NULL, nil
			if !p.Null {
				p.Data = d.packed(p.Type)
			}
		}
	}
	return d.err()
}

func (d *decoder) parameterTypes(params []Value) {
	for i := range params {
		params[i] = Value{Type: byte(d.fixed(1)), Unsigned: d.fixed(1)&unsignedParam != 0, Packed: true}
	}
}

// AppendExecute appends the payload of COM_STMT_EXECUTE.
func AppendExecute(dst []byte, id uint32, params []Value) []byte {
	dst = binary.LittleEndian.AppendUint32(append(dst, mysql.COM_STMT_EXECUTE), id)
	dst = append(dst, 0, 1, 0, 0, 0) // no cursor, one iteration
	if len(params) == 0 {
		return dst
	}
	nulls := len(dst)
	dst = append(dst, make([]byte, bitmapSize(len(params)))...)
	dst = append(dst, 1) // the types follow
	for i := range params {
		var flags byte
		if params[i].Unsigned {
			flags = unsignedParam
		}
		dst = append(dst, params[i].Type, flags)
	}
	for i := range params {
		if params[i].Null {
			setBit(dst[nulls:], i)
		} else {
			dst = appendPacked(dst, &params[i])
		}
	}
	return dst
}
