package schema

import (
	"slices"
	"strconv"

	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// IDKeys returns the unique keys that hold the AUTO_INCREMENT column, and that no physical table can enforce
// by itself, as they lack a column that places the row. The proxy enforces them by probes,
// unless they have an index. One of that column alone implies all others.
func (t *Table) IDKeys() (keys []Unique) {
	id := t.Definition.AutoIncrement()
	if id == nil {
		return nil
	}
	for _, unique := range t.Definition.Uniques {
		switch {
		case IndexOf(unique.Columns, id.Name) < 0 || !t.isLoose(unique):
		case slices.ContainsFunc(t.Indexes, func(x *Index) bool { return x.Unique && x.Ready && x.Name == unique.Name }):
			if unique.IsSingle() {
				return nil
			}
		case unique.IsSingle():
			return []Unique{unique}
		default:
			keys = append(keys, unique)
		}
	}
	return keys
}

// IsSingle reports whether the key is one whole column.
func (u Unique) IsSingle() bool { return len(u.Columns) == 1 && !u.Partial }

// isLoose reports whether rows that are equal in a key can be at different sites.
func (t *Table) isLoose(unique Unique) bool {
	return slices.ContainsFunc(t.KeyColumns(), func(key *Column) bool { return IndexOf(unique.Columns, key.Name) < 0 })
}

// ID is a value of an AUTO_INCREMENT column, signed or not, as its distance from the least that the column can hold.
type ID uint64

// ID returns the value that an integer column stores for an integer, which it clips to its range.
func (c *Column) ID(value Constant) ID {
	least, greatest := c.Limits()
	if value.Negative {
		return ID(least - min(value.Magnitude, least))
	}
	return ID(least + min(value.Magnitude, greatest))
}

// ParseID returns the ID that a server has written out.
func (c *Column) ParseID(digits []byte) ID {
	negative, magnitude, _ := wire.ParseInteger(digits) // it is an integer column's
	return c.ID(Constant{Negative: negative, Magnitude: magnitude})
}

// AppendID writes an ID as SQL.
func (c *Column) AppendID(sql []byte, id ID) []byte {
	least, _ := c.Limits()
	if uint64(id) < least {
		return strconv.AppendUint(append(sql, '-'), least-uint64(id), 10)
	}
	return strconv.AppendUint(sql, uint64(id)-least, 10)
}

// IsAmong returns the condition that the column has one of some IDs.
func (c *Column) IsAmong(ids []ID) string {
	condition := append(sqltext.AppendName(nil, c.Name), " IN "...)
	separator := byte('(')
	for _, id := range ids {
		condition, separator = c.AppendID(append(condition, separator), id), ','
	}
	return string(append(condition, ')'))
}
