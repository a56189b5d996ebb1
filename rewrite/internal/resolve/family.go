package resolve

import (
	"shardgate/internal/schema"
)

// A Family is the column types that are compared in one way.
type Family uint8

// The values of Family.
const (
	Incomparable Family = iota
	ExactNumbers
	Floats
	NumberedValues // ENUM, SET and BIT, which sort by their numbers
	Texts
	ByteStrings
	Dates
	Durations
	Timestamps
)

// FamilyOf returns the family of a column's type.
func FamilyOf(column *schema.Column) Family {
	if column.Declared == "year(2)" { // whose 70 comes before its 69
		return Incomparable
	}
	switch column.Type {
	case "tinyint", "smallint", "mediumint", "int", "bigint", "decimal", "year":
		return ExactNumbers
	case "float", "double":
		return Floats
	case "enum", "set", "bit":
		return NumberedValues
	case "char", "varchar", "tinytext", "text", "mediumtext", "longtext":
		return Texts
	case "binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob":
		return ByteStrings
	case "date", "datetime":
		return Dates
	case "time":
		return Durations
	case "timestamp":
		return Timestamps
	}
	return Incomparable
}

// maxKeyLength keeps page keys under what a server's sort looks at by default.
const maxKeyLength = 255

// CanBeCursor reports whether a server compares and sorts a column by the whole of its values.
func CanBeCursor(column *schema.Column) bool {
	if column == nil {
		return false
	}
	family := FamilyOf(column)
	return family != Incomparable && (family != Texts && family != ByteStrings || column.Length <= maxKeyLength)
}
