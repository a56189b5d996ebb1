package schema

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"shardgate/internal/collation"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// A Part is one item of a key: a column, the start of one, or an expression.
//
// Its value in a row is a cell: the bytes that Export selects. Text is in UTF-8. Where only a server
// knows which values are equal, the cell starts with a digest that is the same for all of those.
type Part struct {
	Column     *Column // nil for an expression
	Prefix     int     // how much of it counts, or 0 for all
	Expression string
}

const digestLength = 32 // of Hash

// PartsOf returns some whole columns as parts, or nil if one is missing.
func (d *Definition) PartsOf(names []string) (parts Parts) {
	for _, name := range names {
		if d.Column(name) == nil {
			return nil
		}
		parts = append(parts, Part{Column: d.Column(name)})
	}
	return parts
}

// PartsOfKey returns those of a unique key.
func (d *Definition) PartsOfKey(key Unique) (parts Parts) {
	for _, item := range key.Items {
		parts = append(parts, Part{d.Column(item.Column), item.Length, item.Expression})
	}
	return parts
}

// SQL returns an expression for the part's value.
func (p Part) SQL() string {
	switch {
	case p.Column == nil:
		return "(" + p.Expression + ")"
	case p.Prefix > 0:
		return fmt.Sprintf("LEFT(%s, %d)", sqltext.QuoteName(p.Column.Name), p.Prefix)
	}
	return sqltext.QuoteName(p.Column.Name)
}

// IsComputed reports whether its value follows from other columns.
func (p Part) IsComputed() bool { return p.Column == nil || p.Column.Generated }

func (p Part) isText() bool {
	return p.Column != nil && p.Column.Collation != "" && p.Column.Type != "enum" && p.Column.Type != "set"
}

func (p Part) isBytes() bool {
	return p.Column != nil && (p.Column.KeyKind() == BinaryKey || strings.HasSuffix(p.Column.Type, "blob"))
}

func (p Part) isWeighed() bool {
	return p.Column == nil || p.isText() && collation.Named(p.Column.Collation) == nil
}

// Export returns SQL that selects the part's cell.
func (p Part) Export() string {
	value := p.SQL()
	weight := fmt.Sprintf("WEIGHT_STRING(IF(%s = RTRIM(%[1]s), RTRIM(%[1]s), %[1]s))", value)
	switch {
	case p.Column == nil:
		weight = fmt.Sprintf("IF(CHARSET(%s) = 'binary', CAST(%[1]s AS BINARY), %s)", value, weight)
		return fmt.Sprintf("CONCAT(CAST(%s AS BINARY), CAST(CHARSET(%s) AS BINARY), ' ', CAST(%[2]s AS BINARY))", Hash(weight), value)
	case p.isWeighed():
		return fmt.Sprintf("CONCAT(CAST(%s AS BINARY), %s)", Hash(weight), p.Column.AsKey().Export(value, false))
	}
	return p.Column.AsKey().Export(value, false)
}

func (p Part) withoutDigest(cell wire.Value) *wire.Value {
	if p.isWeighed() && !cell.Null {
		cell.Data = cell.Data[digestLength:]
	}
	return &cell
}

// Constant returns a column's cell as a key.
func (p Part) Constant(cell wire.Value) Constant {
	return p.Column.AsKey().Constant(p.withoutDigest(cell))
}

// Literal returns SQL for the value of a cell, under any session's settings.
func (p Part) Literal(cell wire.Value) string {
	value := p.withoutDigest(cell)
	switch {
	case cell.Null:
		return "NULL"
	case p.Column == nil:
		charset, data, _ := bytes.Cut(value.Data, []byte(" "))
		return "_" + string(charset) + " " + sqltext.QuoteBytes(data)
	case p.Column.Type == "timestamp" && strings.Trim(string(value.Data), "0.") != "":
		return "FROM_UNIXTIME(" + string(value.Data) + ")"
	case len(value.Data) == 0 && p.Column.Collation != "":
		return "_utf8mb4 X''" // which is no NULL in any sql_mode
	}
	return string(p.Column.AsKey().Literal(nil, value))
}

// Equals returns the condition that the part has a cell's value, in a form for which a server uses the key.
func (p Part) Equals(cell wire.Value) string {
	literal := p.Literal(cell)
	switch {
	case cell.Null:
		return p.SQL() + " IS NULL"
	case p.Prefix > 0:
		start := strings.NewReplacer("!", "!!", "%", "!%", "_", "!_").Replace(strings.TrimRight(string(p.withoutDigest(cell).Data), " "))
		pattern := p.Column.AsKey().Literal(nil, &wire.Value{Data: []byte(start + "%")})
		return fmt.Sprintf("(%s = %s OR %[1]s LIKE %[3]s ESCAPE '!') AND %s = %[2]s", sqltext.QuoteName(p.Column.Name), literal, pattern, p.SQL())
	case strings.HasPrefix(literal, "FROM_UNIXTIME"): // the wall clock repeats an hour each autumn
		return fmt.Sprintf("%s BETWEEN %s - INTERVAL 3 HOUR AND %[2]s + INTERVAL 3 HOUR AND UNIX_TIMESTAMP(%[1]s) = %[3]s", p.SQL(), literal, cell.Data)
	}
	return p.SQL() + " = " + literal
}

// Sought returns a cell that stands for all those which equal a constant. It reports false if only a server can tell.
func (p Part) Sought(c Constant) (cell wire.Value, ok bool) {
	switch isString := c.Kind == Text || c.Kind == Binary; {
	case p.isWeighed():
	case c.Kind == Null:
		return wire.Value{Null: true}, true
	case p.Column.KeyKind() == IntegerKey:
		return wire.Value{Data: []byte(c.AsInteger().SQL())}, c.AsInteger().Kind == Integer
	case p.Column.KeyKind() == TimeKey:
		at, ok := c.asTime()
		return wire.Value{Data: at.AppendFormat(nil, momentFormat)}, ok && at.Truncate(p.Column.resolution()).Equal(at)
	case p.Column.IsPacked():
		packed := pack(p.Column.KeyKind(), c)
		return wire.Value{Data: packed}, len(packed) == p.Column.KeyKind().packedWidth()
	case p.Column.Type == "enum": // as it is declared, since a server would take other spellings too
		return wire.Value{Data: c.Bytes}, c.Kind == Text && p.Column.hasMember(c.Bytes)
	case p.isBytes():
		return p.start(c.Bytes), isString
	case p.isText() && (c.Kind == Text || isString && sqltext.IsASCII(c.Bytes)):
		_, ok := collation.Named(p.Column.Collation).AppendCanonical(nil, c.Bytes)
		return p.start(c.Bytes), ok
	}
	return cell, false
}

// hasMember reports whether an ENUM surely has one that is spelt just so.
func (c *Column) hasMember(text []byte) bool {
	isSimple := len(text) > 0 && isPlain(text) && !bytes.ContainsAny(text, ",?") && !strings.Contains(c.Declared, "''")
	return isSimple && strings.Contains(c.Declared, "'"+string(text)+"'")
}

const momentFormat = time.DateTime + ".999999"

func (p Part) start(value []byte) wire.Value {
	if p.Prefix > 0 {
		cut := Column{Type: "varchar", Collation: p.Column.Collation, Length: p.Prefix}
		if p.isBytes() {
			cut.Type = "varbinary"
		}
		value = cut.Fit(Constant{Kind: Text, Bytes: value}).Bytes
	}
	return wire.Value{Data: value}
}

// Stored returns the cell of a row whose column is given a constant. It reports false unless that surely stays as it is.
func (p Part) Stored(c Constant) (cell wire.Value, ok bool) {
	if c.Kind == Null && !p.IsComputed() {
		return wire.Value{Null: true}, p.Column.Nullable
	}
	cell, ok = p.Sought(c)
	switch {
	case !ok || p.IsComputed():
		return cell, false
	case p.Column.KeyKind() == IntegerKey:
		return cell, p.Column.Fit(c).Magnitude == c.AsInteger().Magnitude
	case p.Column.Type == "binary":
		return cell, len(c.Bytes) == p.Column.Length
	case p.Column.Type == "char" || p.Column.Type == "varchar":
		isTrimmed := p.Column.Type == "char" && bytes.HasSuffix(c.Bytes, []byte(" "))
		return cell, len(c.Bytes) > 0 && utf8.RuneCount(c.Bytes) <= p.Column.Length && !isTrimmed
	case p.isText() || p.isBytes():
		return cell, len(c.Bytes) > 0 && len(c.Bytes) <= p.Column.Length
	}
	return cell, true
}

// canonical returns bytes that are the same for all cells that the part holds equal, and for few others. Indexes store them.
func (p Part) canonical(cell wire.Value) []byte {
	switch {
	case p.isWeighed():
		return cell.Data[:digestLength]
	case p.isText():
		weights, _ := collation.Named(p.Column.Collation).AppendCanonical(nil, cell.Data) // it is stored in that character set
		return weights
	case p.Column.KeyKind() == IntegerKey: // in order, so that rising ids fill pages
		negative, magnitude, _ := wire.ParseInteger(cell.Data)
		if negative {
			return binary.BigEndian.AppendUint64([]byte{0}, -magnitude)
		}
		return binary.BigEndian.AppendUint64([]byte{1}, magnitude)
	case p.Column.KeyKind() == TimeKey:
		m, _ := wire.ParseMoment(cell.Data)
		return fmt.Appendf(nil, "%04d%02d%02d%02d%02d%02d%06d", m.Year, m.Month, m.Day, m.Hour, m.Minute, m.Second, m.Microsecond)
	case p.Column.IsPacked():
		return pack(p.Column.KeyKind(), p.Constant(cell))
	case p.isBytes():
		return bytes.TrimRight(cell.Data, "\x00")
	case p.Column.Type == "float" || p.Column.Type == "double":
		f, _ := strconv.ParseFloat(string(cell.Data), 64) // a server wrote it
		if f == 0 {                                       // of either sign
			return nil
		}
		return strconv.AppendFloat(nil, f, 'g', -1, 64)
	}
	return cell.Data
}

// signature returns all on which the part's canonical bytes depend.
func (p Part) signature() string {
	kind := ""
	switch {
	case p.Column == nil:
	case p.isText():
		kind = p.Column.Collation
	case p.isBytes():
		kind = string(BinaryKey)
	case p.Column.KeyKind() != "":
		kind = string(p.Column.KeyKind())
	case p.Column.Type == "enum" || p.Column.Type == "set":
		kind = p.Column.Type
	default:
		kind = p.Column.Declared
	}
	return strings.ToLower(p.SQL()) + " " + kind
}
