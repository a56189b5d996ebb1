package schema

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"shardgate/internal/wire"
)

// A value passes from one server to another as the bytes that Export selects, which are the same in both
// protocols and under any session's settings. Literal turns them into SQL that stores exactly that value.

// inexact stands for a value that has no literal.
const inexact = "!"

// errorValue stands for an ENUM's index 0, whose text is that of an empty member. No member ends in a space.
const errorValue = "no member! "

const inUTF8 = "text in UTF-8"

// AsKey returns a column that exports this one's values in a form that Constant is sure of.
func (c *Column) AsKey() *Column {
	if c.Collation == "" {
		return c
	}
	return &Column{Name: c.Name, Type: inUTF8, Collation: "utf8mb4_bin"}
}

// Export returns SQL that selects the bytes of a column, which the given SQL names.
// A TIMESTAMP's literal is for a session in UTC or, with local set, for the one that selects it.
func (c *Column) Export(name string, local bool) string {
	var value string
	switch c.Type {
	case "float", "double": // as text, FLOAT and DOUBLE(m, d) lose digits
		value = "@ * 1e0"
	case inUTF8:
		value = "CONVERT(@ USING utf8mb4)"
	case "enum":
		value = "IF(@ + 0 = 0, _binary '" + errorValue + "', CAST(@ AS BINARY))"
	case "bit":
		value = "CAST(@ + 0 AS UNSIGNED)"
	case "set":
		value = "@"
		if c.hasEmptyMember() {
			value = "@ + 0"
		}
	case "json":
		value = exportJSON
	case "mediumtext", "longtext", "mediumblob", "longblob",
		"geometry", "linestring", "polygon", "multipoint", "multilinestring", "multipolygon", "geometrycollection":
		// MariaDB's CAST is NULL past max_allowed_packet.
		return "CONVERT(" + name + " USING binary)"
	case "timestamp":
		value = "IF(@ IS NULL, NULL, COALESCE(UNIX_TIMESTAMP(@), 0))"
		if local { // the wall clock repeats an hour each autumn
			value = "IF(@ IS NULL OR @ + 0 = 0 OR UNIX_TIMESTAMP(CONCAT(@)) = UNIX_TIMESTAMP(@), CONCAT(@), '" + inexact + "')"
		}
	default:
		value = "@"
	}
	return "CAST(" + strings.ReplaceAll(value, "@", name) + " AS BINARY)"
}

// hasEmptyMember reports whether a SET has two values whose text is empty. It then travels as its number.
func (c *Column) hasEmptyMember() bool {
	return c.Type == "set" && strings.Contains(c.Declared, "''") && emptyMember.MatchString(c.Declared)
}

var emptyMember = regexp.MustCompile(`^set\((?:'(?:[^']|'')*',)*''[,)]`)

// CheckExported refuses a value that has no exact Literal.
func (c *Column) CheckExported(v *wire.Value) error {
	switch {
	case v.Null:
	case c.Type == "json":
		if _, err := appendJSON(nil, v.Data); err != nil {
			return wire.Refuse("moving this value of "+c.Name+" between servers", err.Error(), "leave the column out, or store that value in another form")
		}
	case c.Type == "timestamp" && string(v.Data) == inexact:
		return wire.Refuse("inserting this value of "+c.Name, "the session's time zone has that time twice", "SET time_zone = '+00:00' first")
	}
	return nil
}

// IsErrorValue reports whether an exported value is what an ENUM holds in place of an invalid one. A strict sql_mode rejects its Literal.
func (c *Column) IsErrorValue(v *wire.Value) bool {
	return c.Type == "enum" && string(v.Data) == errorValue
}

// longValue is the size from which a value is written in base 64. In hexadecimal, one of half of max_allowed_packet would not fit.
const longValue = 4 << 20

// Literal appends SQL for an exported value.
func (c *Column) Literal(dst []byte, v *wire.Value) []byte {
	switch data := v.Data; {
	case v.Null:
		return append(dst, "NULL"...)
	case c.IsErrorValue(v):
		return append(dst, '0')
	case c.Type == "json":
		sql, err := appendJSON(dst, data)
		if err != nil { // CheckExported refuses it, and so would a server
			return append(dst, "JSON_EXTRACT('"+inexact+"', '$')"...)
		}
		return sql
	case c.integerBits() > 0 || c.Type == "decimal" || c.Type == "bit" || c.hasEmptyMember():
		return append(dst, data...)
	case c.Type == "float" || c.Type == "double":
		dst = append(dst, data...)
		if !bytes.ContainsRune(data, 'e') {
			dst = append(dst, "e0"...)
		}
		return dst
	case c.Type == "year" && string(data) == "0": // as MIN and MAX give 0000; in quotes it would be 2000
		return append(dst, data...)
	case c.Type == "timestamp" && !bytes.ContainsRune(data, ':'):
		return appendUTC(dst, data)
	case c.Type == "timestamp" || c.Type == "datetime" || c.Type == "date" || c.Type == "time" || c.Type == "year":
		return appendString(dst, data)
	case len(data) > longValue && !isPlain(data):
		dst = base64.StdEncoding.AppendEncode(append(dst, "CONVERT(FROM_BASE64('"...), data)
		return append(dst, "') USING "+c.charset()+")"...)
	default:
		return appendString(append(append(append(dst, '_'), c.charset()...), ' '), data)
	}
}

func (c *Column) charset() string {
	switch charset, _, _ := strings.Cut(c.Collation, "_"); charset {
	case "utf8mb3": // whose name draws a warning
		return "utf8mb4"
	case "":
		return "binary"
	default:
		return charset
	}
}

func appendUTC(dst, unixTime []byte) []byte {
	whole, fraction, _ := strings.Cut(string(unixTime), ".")
	seconds, _ := strconv.ParseInt(whole, 10, 64) // a server wrote it
	text := "0000-00-00 00:00:00"
	if seconds != 0 || strings.Trim(fraction, "0") != "" {
		text = strings.TrimSuffix(time.Unix(seconds, 0).UTC().Format(time.DateTime)+"."+fraction, ".")
	}
	return appendString(dst, []byte(text))
}

// appendString writes a literal that has these bytes in every sql_mode and character set.
func appendString(dst, data []byte) []byte {
	if !isPlain(data) {
		return append(hex.AppendEncode(append(dst, "X'"...), data), '\'')
	}
	return append(append(append(dst, '\''), data...), '\'')
}

// Constant returns an exported value as a key.
func (c *Column) Constant(v *wire.Value) Constant {
	switch charset := c.charset(); {
	case v.Null:
		return Constant{Kind: Null}
	case c.KeyKind() == IntegerKey || c.KeyKind() == TimeKey || strings.HasPrefix(charset, "utf8"):
		return Constant{Kind: Text, Bytes: v.Data}
	case charset == "ucs2" || strings.HasPrefix(charset, "utf"):
		return Constant{}
	}
	return Constant{Kind: Binary, Bytes: v.Data}
}

// Declaration returns SQL that defines a column of this type, with no default and no key.
func (c *Column) Declaration(name string, nullable bool) string {
	text := name + " " + c.Declared
	if c.Collation != "" {
		text += " COLLATE " + c.Collation
	}
	if nullable {
		return text + " NULL"
	}
	return text + " NOT NULL"
}

// isPlain reports whether bytes can stand between quotes as they are.
func isPlain(data []byte) bool {
	return !slices.ContainsFunc(data, func(b byte) bool { return b < ' ' || b > '~' || b == '\\' || b == '\'' })
}
