package wire

import (
	"encoding/binary"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// BinaryCollation is the collation number of numbers, times and byte strings.
const BinaryCollation = 63

// Column is a column definition.
type Column struct {
	Schema, Table, OriginalTable, Name, OriginalName []byte

	Collation uint16
	Length    uint32
	Type      byte
	Flags     uint16
	Decimals  byte
}

// ParseColumnCount decodes the first packet of a result set.
func ParseColumnCount(payload []byte) (int, error) {
	d := decoder{rest: payload}
	n := d.length()
	if n == 0 || n > 1<<16 || len(d.rest) > 0 {
		return 0, ErrMalformed
	}
	return int(n), d.err()
}

// WriteColumnCount buffers the first packet of a result set.
func (c *Conn) WriteColumnCount(n int) error {
	var buffer [9]byte
	return c.WritePacket(mysql.AppendLengthEncodedInteger(buffer[:0], uint64(n)))
}

// ParseColumn decodes a column definition.
func ParseColumn(payload []byte) (Column, error) { return parseColumn(&decoder{rest: payload}) }

// ParseField decodes a column definition in the reply to COM_FIELD_LIST, which has more.
func ParseField(payload []byte) (c Column, more []byte, err error) {
	d := decoder{rest: payload}
	c, err = parseColumn(&d)
	d.take(2)
	return c, d.rest, err
}

func parseColumn(d *decoder) (Column, error) {
	d.counted() // the catalog, always "def"
	c := Column{Schema: d.counted(), Table: d.counted(), OriginalTable: d.counted(), Name: d.counted(), OriginalName: d.counted()}
	d.length()
	c.Collation, c.Length = uint16(d.fixed(2)), uint32(d.fixed(4))
	c.Type, c.Flags, c.Decimals = byte(d.fixed(1)), uint16(d.fixed(2)), byte(d.fixed(1))
	return c, d.err()
}

// Unsigned reports whether the column's integers have no sign.
func (c *Column) Unsigned() bool { return c.Flags&mysql.UNSIGNED_FLAG != 0 }

// WriteColumn buffers a column definition. Only COM_FIELD_LIST has more to add.
func (c *Conn) WriteColumn(column *Column, more ...byte) error {
	var buffer [256]byte
	p := append(buffer[:0], "\x03def"...)
	for _, name := range [...][]byte{column.Schema, column.Table, column.OriginalTable, column.Name, column.OriginalName} {
		p = appendCounted(p, name)
	}
	p = binary.LittleEndian.AppendUint16(append(p, 0x0c), column.Collation)
	p = binary.LittleEndian.AppendUint32(p, column.Length)
	p = binary.LittleEndian.AppendUint16(append(p, column.Type), column.Flags)
	return c.WritePacket(append(p, column.Decimals, 0, 0), more)
}

// TextColumn defines a VARCHAR column of a result that the proxy makes itself.
func TextColumn(name string) Column {
	const utf8mb4GeneralCI = 45
	return Column{Name: []byte(name), Collation: utf8mb4GeneralCI, Length: 2048, Type: mysql.MYSQL_TYPE_VAR_STRING, Flags: mysql.NOT_NULL_FLAG}
}

// CountColumn defines an INT UNSIGNED column of a result that the proxy makes itself.
func CountColumn(name string) Column {
	const flags = mysql.NOT_NULL_FLAG | mysql.UNSIGNED_FLAG | mysql.BINARY_FLAG
	return Column{Name: []byte(name), Collation: BinaryCollation, Length: 10, Type: mysql.MYSQL_TYPE_LONG, Flags: flags}
}

// DecimalColumn defines a DECIMAL column of a result that the proxy makes itself.
func DecimalColumn(name string, decimals byte) Column {
	return Column{Name: []byte(name), Collation: BinaryCollation, Length: 20, Decimals: decimals, Type: mysql.MYSQL_TYPE_NEWDECIMAL, Flags: mysql.BINARY_FLAG}
}

// Clone returns a definition that owns its names.
func (c Column) Clone() Column {
	all := slices.Concat(c.Schema, c.Table, c.OriginalTable, c.Name, c.OriginalName)
	for _, name := range [...]*[]byte{&c.Schema, &c.Table, &c.OriginalTable, &c.Name, &c.OriginalName} {
		*name, all = slices.Clip(all[:len(*name)]), all[len(*name):]
	}
	return c
}

// WriteColumns buffers a list of definitions and the EOF that ends it. An empty list takes no packet.
func (c *Conn) WriteColumns(columns []Column, status uint16) error {
	if len(columns) == 0 {
		return c.writeErr
	}
	for i := range columns {
		_ = c.WriteColumn(&columns[i]) // kept in writeErr
	}
	return c.WriteEOF(0, status)
}
