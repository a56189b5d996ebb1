package marks

import (
	"net/url"
	"slices"
	"strconv"
	"strings"

	"shardgate/internal/schema"
)

// maxTouches bounds a footprint. Past it, a table with further keys counts as touched whole.
const maxTouches = 64

// Footprint is the rows of one shard that something may have read, or may have written. It errs on the large side.
type Footprint []Touch

// Touch is the rows of a table that have one shard key, or all its rows.
type Touch struct {
	Table   string // in lower case; empty for every table
	Key     uint32 // a digest; 0 for every key
	Changes schema.Changes
}

// Everything is the footprint that meets any other.
func Everything() Footprint { return Footprint{{Changes: schema.AnyChange}} }

// Add adds a touch.
func (f *Footprint) Add(t Touch) {
	for i := range *f {
		if old := &(*f)[i]; old.Table == t.Table && (old.Key == t.Key || old.Key == 0) {
			old.Changes |= t.Changes
			return
		}
	}
	if t.Key == 0 || len(*f) >= maxTouches {
		t.Key = 0
		*f = slices.DeleteFunc(*f, func(old Touch) bool {
			if old.Table == t.Table {
				t.Changes |= old.Changes
			}
			return old.Table == t.Table
		})
	}
	*f = append(*f, t)
}

// Meets reports whether two touches can have a row in common.
func (t Touch) Meets(other Touch) bool {
	return t.Table == "" || other.Table == "" || t.Table == other.Table && (t.Key == other.Key || t.Key == 0 || other.Key == 0)
}

// ChangesTo returns what the writes of f may have done to the rows of another footprint. That is 0 if the two do not meet.
func (f Footprint) ChangesTo(rows Footprint) (changes schema.Changes) {
	for _, t := range f {
		if slices.ContainsFunc(rows, t.Meets) {
			changes |= t.Changes
		}
	}
	return changes
}

// Tables returns the footprint without its keys.
func (f Footprint) Tables() (tables Footprint) {
	for _, t := range f {
		tables.Add(Touch{Table: t.Table, Changes: t.Changes})
	}
	return tables
}

// append writes each touch as ",table/key/changes". It needs no escaping in SQL.
func (f Footprint) append(text []byte) []byte {
	for _, t := range f {
		text = append(append(text, ','), url.QueryEscape(t.Table)...)
		text = strconv.AppendUint(append(text, '/'), uint64(t.Key), 16)
		text = strconv.AppendUint(append(text, '/'), uint64(t.Changes), 16)
	}
	return text
}

func parseFootprint(text string) (f Footprint, err error) {
	for field := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		parts := strings.Split(field, "/")
		if len(parts) != 3 {
			return nil, ErrDamaged
		}
		table, errTable := url.QueryUnescape(parts[0])
		key, errKey := strconv.ParseUint(parts[1], 16, 32)
		changes, errChanges := strconv.ParseUint(parts[2], 16, 32)
		if errTable != nil || errKey != nil || errChanges != nil {
			return nil, ErrDamaged
		}
		f = append(f, Touch{table, uint32(key), schema.Changes(changes)})
	}
	return f, nil
}
