package reshard

import (
	"context"
	"slices"
	"strings"

	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// A leftover is a place that the end of a move clears: of its strays if clients use it too, and otherwise by dropping it.
type leftover struct {
	place
	table    *table
	name     string // in the progress and in messages
	switched bool   // its strays are the originals, of which the new places were given copies

	// The rows that someone may have written to it directly, or deleted from it after the switch. They are named with
	// the keys that place them, which tells a stray from a client's row with the same primary key at another time.
	written, deleted *selector
	// updated is for a minimal row image, which has only the primary key.
	updated *selector
	// untold is for a change before the switch whose rows the log does not tell.
	untold *selector

	primary, keyed, keys, cascaded []int // places of columns; the last are those that a foreign key can change
}

func (j *journal) newLeftover(t *table, p place) *leftover {
	d := t.own.Definition
	l := &leftover{place: p, table: t, name: j.From.Shards[p.shard] + "." + p.name, switched: j.Switched}
	l.written, l.deleted, l.updated = &selector{t, t.keyed}, &selector{t, t.keyed}, &selector{t, t.primary}
	l.untold = &selector{table: t}
	l.primary = ordinals(d, d.Primary...)
	for _, column := range t.keyed {
		l.keyed = append(l.keyed, ordinals(d, column.Name)...)
	}
	for _, key := range t.own.keys {
		l.keys = append(l.keys, ordinals(d, key.Name)...)
	}
	for _, key := range d.ForeignKeys {
		if key.OnUpdate == schema.Cascade || key.Clears() {
			l.cascaded = append(l.cascaded, ordinals(d, key.Columns...)...)
		}
	}
	return l
}

func ordinals(d *schema.Definition, names ...string) (places []int) {
	for _, name := range names {
		places = append(places, slices.IndexFunc(d.Columns, func(c schema.Column) bool { return strings.EqualFold(c.Name, name) }))
	}
	return places
}

func (l *leftover) isShared() bool { return l.table.isShared(l.place) }

// mayHaveStrays reports whether a place is a target that clients use too, or a table that is the move's own.
func (j *journal) mayHaveStrays(l *leftover) bool {
	if l.isShared() {
		return slices.Contains(l.table.targets, l.place)
	}
	return j.Made || j.Switched
}

// findLeftovers lists those that the move has made, and that can be reached.
func (j *journal) findLeftovers(ctx context.Context) error {
	j.leftovers = nil
	for _, name := range j.Tables {
		t := j.tables[name]
		for _, p := range t.other.places {
			l := j.newLeftover(t, p)
			if j.links[p.shard] == nil || !j.mayHaveStrays(l) {
				continue
			}
			definition, _, err := j.showCreate(ctx, p)
			switch {
			case err != nil:
				return err
			case definition != "":
				j.leftovers = append(j.leftovers, l)
			case j.Switched: // so it is not watched, and may come back
				j.Doubted[l.name] = "the table has been made anew since the switch"
			}
		}
	}
	return nil
}

// isOwn reports whether a row of the binary log surely belongs at the place, and so is no stray. Asking the server would
// cost a read for each of the clients' writes.
func (l *leftover) isOwn(value func(column int) (any, bool)) bool {
	if !l.isShared() {
		return false
	}
	cells := make([]wire.Value, len(l.keys))
	for i, column := range l.keys {
		logged, known := value(column)
		cells[i] = wire.Value{Data: exportedKey(&l.table.own.Definition.Columns[column], logged), Null: known && logged == nil}
		if cells[i].Data == nil && !cells[i].Null {
			return false
		}
	}
	homes, _ := l.table.own.homes(cells) // a row without a home has none here
	return slices.Contains(homes, l.place)
}

// exportedKey returns a value of the binary log as Export would give it for a key, or nil if only a server can tell.
func exportedKey(column *schema.Column, value any) []byte {
	if value != nil && column.KeyKind() == schema.IntegerKey {
		return appendLiteral(nil, column, value)
	}
	text, isText := value.(string)
	isPlain := !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
	isWide := slices.ContainsFunc([]string{"ucs2", "utf16", "utf32"}, func(charset string) bool { return strings.HasPrefix(column.Collation, charset) })
	isUTF8 := strings.HasPrefix(column.Collation, "utf8") || column.Collation != "" && isPlain && !isWide
	switch {
	case !isText:
	case column.Type == "binary":
		return append([]byte(text), make([]byte, max(0, column.Length-len(text)))...)
	case column.Type == "varbinary", column.KeyKind() == schema.TimeKey, isUTF8:
		return append([]byte{}, text...)
	}
	return nil
}

// isDoubted reports whether a leftover's strays count as copies only if they equal the rows that statements see.
func (j *journal) isDoubted(l *leftover) bool {
	return j.Doubted[l.name] != "" || j.Positions == nil && !j.Switched
}

// clearedByRow returns the leftovers of a table that cannot simply be dropped.
func (j *journal) clearedByRow(t *table) []*leftover {
	return keep(j.leftovers, func(l *leftover) bool { return l.table == t && (l.isShared() || j.isDoubted(l)) })
}
