package wire

import (
	"cmp"
	"math"
	"strconv"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// Value is a parameter, or a cell of a row.
type Value struct {
	Type      byte
	Unsigned  bool
	Null      bool
	Packed    bool      // Data is in the binary protocol's encoding, not text
	Collation Collation // of a string parameter that does not have the connection's; only SQL can pass that
	Data      []byte    // without its length
}

// Class groups the protocol's types by how their values are encoded and compared.
type Class uint8

// The classes of types.
const (
	Bytes Class = iota // strings, and all that is sent as one
	Integer
	Decimal
	Float
	DateTime
	Duration
)

// ClassOf returns the class of a protocol type.
func ClassOf(typ byte) Class {
	switch typ {
	case mysql.MYSQL_TYPE_TINY, mysql.MYSQL_TYPE_SHORT, mysql.MYSQL_TYPE_YEAR,
		mysql.MYSQL_TYPE_INT24, mysql.MYSQL_TYPE_LONG, mysql.MYSQL_TYPE_LONGLONG:
		return Integer
	case mysql.MYSQL_TYPE_DECIMAL, mysql.MYSQL_TYPE_NEWDECIMAL:
		return Decimal
	case mysql.MYSQL_TYPE_FLOAT, mysql.MYSQL_TYPE_DOUBLE:
		return Float
	case mysql.MYSQL_TYPE_DATE, mysql.MYSQL_TYPE_DATETIME, mysql.MYSQL_TYPE_TIMESTAMP:
		return DateTime
	case mysql.MYSQL_TYPE_TIME:
		return Duration
	}
	return Bytes
}

// packedSize is the size of a type in the binary protocol, or 0 if each value carries its length.
func packedSize(typ byte) uint64 {
	switch typ {
	case mysql.MYSQL_TYPE_TINY:
		return 1
	case mysql.MYSQL_TYPE_SHORT, mysql.MYSQL_TYPE_YEAR:
		return 2
	case mysql.MYSQL_TYPE_INT24, mysql.MYSQL_TYPE_LONG, mysql.MYSQL_TYPE_FLOAT:
		return 4
	case mysql.MYSQL_TYPE_LONGLONG, mysql.MYSQL_TYPE_DOUBLE:
		return 8
	}
	return 0
}

func (d *decoder) packed(typ byte) []byte {
	if size := packedSize(typ); size > 0 {
		return d.take(size)
	}
	return d.counted()
}

func appendPacked(dst []byte, v *Value) []byte {
	if packedSize(v.Type) > 0 {
		return append(dst, v.Data...)
	}
	return appendCounted(dst, v.Data)
}

// Integer returns a value of class Integer as its sign and magnitude, which
// between them hold both BIGINT and BIGINT UNSIGNED.
func (v *Value) Integer() (negative bool, magnitude uint64) {
	if !v.Packed {
		negative, magnitude, _ = ParseInteger(v.Data)
		return negative, magnitude
	}
	n := littleEndian(v.Data)
	unused := 64 - 8*len(v.Data)
	if signed := int64(n<<unused) >> unused; signed < 0 && !v.Unsigned {
		return true, -uint64(signed)
	}
	return false, n
}

// ParseInteger reads decimal digits with an optional minus sign.
func ParseInteger(text []byte) (negative bool, magnitude uint64, ok bool) {
	negative = len(text) > 0 && text[0] == '-'
	if negative {
		text = text[1:]
	}
	magnitude, err := strconv.ParseUint(string(text), 10, 64)
	return negative && magnitude != 0, magnitude, err == nil
}

// Float returns a value of class Float.
func (v *Value) Float() float64 {
	switch {
	case !v.Packed:
		f, _ := strconv.ParseFloat(string(v.Data), 64) // the server wrote it
		return f
	case len(v.Data) == 4:
		return float64(math.Float32frombits(uint32(littleEndian(v.Data))))
	default:
		return math.Float64frombits(littleEndian(v.Data))
	}
}

// Moment is a date and time field by field, as the server allows some that no calendar has.
type Moment struct{ Year, Month, Day, Hour, Minute, Second, Microsecond int }

// Moment returns a value of class DateTime.
func (v *Value) Moment() Moment {
	if !v.Packed {
		m, _ := ParseMoment(v.Data) // the server wrote it
		return m
	}
	var b [11]byte // trailing fields that are zero are left out
	copy(b[:], v.Data)
	return Moment{int(littleEndian(b[:2])), int(b[2]), int(b[3]), int(b[4]), int(b[5]), int(b[6]), int(littleEndian(b[7:]))}
}

// ParseMoment reads YYYY-MM-DD, with or without hh:mm:ss and up to six decimals.
func ParseMoment(text []byte) (Moment, bool) {
	const layout = "0000-00-00 00:00:00.000000"
	if n := len(text); n != len("0000-00-00") && n != len("0000-00-00 00:00:00") && (n < 21 || n > len(layout)) {
		return Moment{}, false
	}
	var fields [7]int
	field := 0
	for i := range len(layout) {
		c := layout[i]
		if i < len(text) {
			c = text[i]
		}
		switch {
		case layout[i] == '0' && '0' <= c && c <= '9':
			fields[field] = 10*fields[field] + int(c-'0')
		case c == layout[i] || layout[i] == ' ' && c == 'T':
			field++
		default:
			return Moment{}, false
		}
	}
	return Moment{fields[0], fields[1], fields[2], fields[3], fields[4], fields[5], fields[6]}, true
}

// Compare orders two moments.
func (m Moment) Compare(other Moment) int {
	return cmp.Or(m.Year-other.Year, m.Month-other.Month, m.Day-other.Day,
		m.Hour-other.Hour, m.Minute-other.Minute, m.Second-other.Second, m.Microsecond-other.Microsecond)
}

// Time returns the moment in UTC, and whether the calendar has it.
func (m Moment) Time() (time.Time, bool) {
	t := time.Date(m.Year, time.Month(m.Month), m.Day, m.Hour, m.Minute, m.Second, 1000*m.Microsecond, time.UTC)
	year, month, day := t.Date()
	hour, minute, second := t.Clock()
	return t, year >= 1 && year <= 9999 && m == Moment{year, int(month), day, hour, minute, second, t.Nanosecond() / 1000}
}

// Duration returns a value of class Duration.
func (v *Value) Duration() time.Duration {
	var negative bool
	var hours, minutes, seconds, micros int
	if v.Packed {
		var b [12]byte
		copy(b[:], v.Data)
		negative, hours = b[0] == 1, 24*int(littleEndian(b[1:5]))+int(b[5])
		minutes, seconds, micros = int(b[6]), int(b[7]), int(littleEndian(b[8:]))
	} else {
		fields := [...]*int{&hours, &minutes, &seconds}
		field, scale := 0, 1_000_000
		for _, c := range v.Data {
			switch {
			case c == '-':
				negative = true
			case c == ':' || c == '.':
				field++
			case field < len(fields):
				*fields[field] = 10**fields[field] + int(c-'0')
			default:
				scale /= 10
				micros += scale * int(c-'0')
			}
		}
	}
	d := time.Duration((hours*60+minutes)*60+seconds)*time.Second + time.Duration(micros)*time.Microsecond
	if negative {
		return -d
	}
	return d
}
