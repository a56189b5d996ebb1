package reshard

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	"shardgate/internal/schema"
)

// A reaction says which rows of a moving table a change to a row of some table may have changed.
type reaction struct {
	*selector
	from []int // for each of its columns, the place of the value in the changed row

	// For what a foreign key has done, which a binary log leaves out.
	referenced []int // the places of the columns that it refers to; nil for the changed row itself
	onDelete   bool  // otherwise it follows a change of those columns
}

// A cascade is the rows of one table that a chain of foreign keys has reached.
type cascade struct {
	table   *schema.Table
	known   map[string]int // its columns that had a value of the changed row, in lower case, with the place of that
	changed []string       // its columns that were set; nil if the rows were deleted
}

// reactionsTo returns the reactions to changes of a table.
func (sc *scope) reactionsTo(name string, parent *schema.Table) (all []reaction) {
	ordinals := map[string]int{}
	for i, column := range parent.Definition.Columns {
		ordinals[strings.ToLower(column.Name)] = i
	}
	ordinalsOf := func(names []string) (places []int) {
		for _, name := range names {
			places = append(places, ordinals[strings.ToLower(name)])
		}
		return places
	}
	if t := sc.tables[name]; t != nil && t.sources != nil {
		all = append(all, reaction{selector: t.byPrimary, from: ordinalsOf(t.own.Definition.Primary)})
	}
	for _, onDelete := range []bool{true, false} {
		origin := cascade{table: parent, known: ordinals}
		if !onDelete {
			origin.changed = slices.Collect(maps.Keys(ordinals))
		}
		for key, first := range cascadesFrom(sc.From, origin) {
			for _, c := range closure(sc.From, first) {
				if t := sc.tables[strings.ToLower(c.table.Name())]; t != nil && t.sources != nil {
					r := reaction{selector: &selector{table: t}, referenced: ordinalsOf(key.ParentColumns), onDelete: onDelete}
					for _, name := range slices.Sorted(maps.Keys(c.known)) {
						r.columns, r.from = append(r.columns, c.table.Definition.Column(name)), append(r.from, c.known[name])
					}
					all = append(all, r)
				}
			}
		}
	}
	return all
}

// closure returns a cascade, and all that it leads to.
func closure(d *schema.Database, first cascade) []cascade {
	all := []cascade{first}
	for i := 0; i < len(all); i++ {
		for _, next := range cascadesFrom(d, all[i]) {
			if !slices.ContainsFunc(all, func(c cascade) bool {
				return c.table == next.table && maps.Equal(c.known, next.known) && slices.Equal(c.changed, next.changed)
			}) {
				all = append(all, next)
			}
		}
	}
	return all
}

// cascadesFrom yields the foreign keys that may act on a cascade, and what each reaches.
func cascadesFrom(d *schema.Database, c cascade) iter.Seq2[schema.ForeignKey, cascade] {
	return func(yield func(schema.ForeignKey, cascade) bool) {
		for _, child := range d.Tables {
			for _, key := range cmp.Or(child.Definition, &schema.Definition{}).ForeignKeys {
				if !strings.EqualFold(key.Parent, c.table.Name()) || child.Crosses(key, c.table) { // what the proxy does is in the log
					continue
				}
				known := map[string]int{}
				for i, name := range key.ParentColumns {
					if place, ok := c.known[strings.ToLower(name)]; ok {
						known[strings.ToLower(key.Columns[i])] = place
					}
				}
				isDelete := c.changed == nil
				isReferenced := slices.ContainsFunc(c.changed, func(name string) bool { return schema.IndexOf(key.ParentColumns, name) >= 0 })
				if isDelete && key.OnDelete == schema.Cascade && !yield(key, cascade{child, known, nil}) {
					return
				}
				setsColumns := isDelete && key.OnDelete == schema.SetNull || isReferenced && key.OnUpdate.Changes()
				if setsColumns && !yield(key, cascade{child, known, key.Columns}) {
					return
				}
			}
		}
	}
}
