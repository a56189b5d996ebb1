package wire

import "github.com/go-mysql-org/go-mysql/mysql"

// MariaDB's command that runs a prepared statement for many rows of parameters, and the extended capability that announces it.
const (
	ComStmtBulkExecute = 0xfa
	MariaDBBulk        = 1 << 2
)

// Indicator says what stands for a parameter in one row of a bulk command.
type Indicator byte

// The values of Indicator.
const (
	Given      Indicator = iota // a value follows
	IsNull                      // NULL
	UseDefault                  // the column's default
	Ignore                      // in an UPDATE the column's present value, and otherwise its default
)

// Bulk reads the rows of COM_STMT_BULK_EXECUTE. A copy of it keeps its place.
type Bulk struct {
	types []Value
	rows  decoder
}

// ParseBulk decodes what follows the id in COM_STMT_BULK_EXECUTE, and checks every row. As for ParseExecute, params keeps the types between calls.
func ParseBulk(rest []byte, params []Value) (Bulk, error) {
	const hasTypes = 128
	d := decoder{rest: rest}
	flags := d.fixed(2)
	if flags&^hasTypes != 0 || len(params) == 0 {
		return Bulk{}, ErrUnsupportedPrepared
	}
	if flags == hasTypes {
		d.parameterTypes(params)
	}
	if len(d.rest) == 0 || !params[0].Packed {
		return Bulk{}, ErrMalformed
	}
	bulk := Bulk{params, d}
	values, indicators := make([]Value, len(params)), make([]Indicator, len(params))
	for check := bulk; check.More(); {
		check.Next(values, indicators)
		if check.rows.truncated {
			return Bulk{}, ErrMalformed
		}
	}
	return bulk, nil
}

// More reports whether there is another row.
func (b *Bulk) More() bool { return len(b.rows.rest) > 0 }

// Next decodes a row into two slices, which have a place for each parameter.
func (b *Bulk) Next(values []Value, indicators []Indicator) {
	for i, v := range b.types {
		indicators[i] = Indicator(b.rows.fixed(1))
		b.rows.truncated = b.rows.truncated || indicators[i] > Ignore
		v.Null, v.Data = indicators[i] != Given || v.Type == mysql.MYSQL_TYPE_NULL, nil
		if !v.Null {
			v.Data = b.rows.packed(v.Type)
		}
		values[i] = v
	}
}
