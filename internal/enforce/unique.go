package enforce

import (
	"slices"

	"shardgate/internal/index"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// enter enters the new pairs of some changes, and returns the entries that there were.
func (e *Enforcer) enter(t *schema.Table, changes []Change) (index.Entries, error) {
	return index.Enter(e.job, e.database, entriesOf(t, changes))
}

func entriesOf(t *schema.Table, changes []Change) index.Entries {
	wanted, keys := index.Entries{}, t.KeyParts()
	for _, x := range t.Indexes {
		for _, c := range changes {
			if value := newValue(x, c); value != nil {
				wanted.Add(x, value, c.New.Get(keys))
			}
		}
	}
	return wanted
}

// newValue returns a row's value in an index, if that or the row's keys are new. Otherwise it returns nil.
func newValue(x *schema.Index, c Change) []wire.Value {
	if !c.Alters(x.Parts) && !c.Alters(x.Table.KeyParts()) {
		return nil
	}
	return c.New.value(x.Parts)
}

// findDuplicate looks for the rivals that some rows have at other sites. Before they are stored, it takes any two with one entry for rivals.
func (e *Enforcer) findDuplicate(t *schema.Table, changes []Change, before index.Entries, areStored bool) (*Violation, error) {
	for _, x := range t.Indexes {
		if !x.Unique {
			continue
		}
		s, values, stored := Search{Table: t, Parts: x.Parts, Use: xa.Share, First: true, SparesGaps: true}, [][]wire.Value(nil), map[string][]schema.Site{}
		for _, c := range changes {
			value := newValue(x, c)
			if value == nil {
				continue
			}
			name := x.EntryName(value)
			s.Queries = append(s.Queries, holdersOf(x, before[name], value, c.New.Site)...)
			for _, site := range stored[name] {
				if site != c.New.Site && !areStored {
					return e.Duplicate(t, newRival(t, c.New, x.Name, x.Parts, value))
				} else if site != c.New.Site {
					s.Queries = append(s.Queries, Query{site, x.Parts.Equal(value)})
				}
			}
			if !slices.Contains(stored[name], c.New.Site) {
				stored[name] = append(stored[name], c.New.Site)
			}
			for len(values) < len(s.Queries) {
				values = append(values, value)
			}
		}
		found, err := e.Find(s)
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(found, func(rows []*Row) bool { return rows != nil }); i >= 0 {
			return e.Duplicate(t, newRival(t, found[i][0], x.Name, x.Parts, values[i]))
		}
	}
	return nil, nil
}

// holdersOf returns the queries for the rows that may have an entry's value, but for those at one site.
func holdersOf(x *schema.Index, entry *index.Entry, value []wire.Value, except schema.Site) (queries []Query) {
	// The shards could only scan for a pending key. A row that has no entry yet is left to the build, which then fails.
	if x.Pending && (entry == nil || !entry.IsFull) {
		for i := 0; entry != nil && i < len(entry.Holders); i++ {
			keys := schema.Unpack(entry.Holders[i])
			if site, err := x.Table.SiteOfCells(keys); err == nil && site != except {
				queries = append(queries, Query{site, x.Table.KeyParts().Equal(keys) + " AND " + x.Parts.Equal(value)})
			}
		}
		return queries
	}
	for _, site := range entry.Sites(x) {
		if site != except {
			queries = append(queries, Query{site, x.Parts.Equal(value)})
		}
	}
	return queries
}

// A Rival is a row that a new one equals in a unique key.
type Rival struct {
	*Row
	Key  schema.Parts
	Rank int

	keyName string
	value   []wire.Value // as the new row has it
}

func newRival(t *schema.Table, row *Row, keyName string, key schema.Parts, value []wire.Value) Rival {
	return Rival{row, key, rankOfKey(t, keyName), keyName, value}
}

// Duplicate returns the violation of a row that has a rival.
func (e *Enforcer) Duplicate(t *schema.Table, r Rival) (*Violation, error) {
	text, err := e.textOf(t, r.Row, r.Key, r.value)
	if err != nil {
		return nil, err
	}
	return &Violation{schema.Duplicate(t, r.keyName, text, e.job.Session.MariaDB), r.Rank}, nil
}

// Rivals locks those of each row that has been admitted, at any site, and returns them in the order of their keys. They have the WatchedParts.
func (a *Admission) Rivals(use xa.Use) ([][]Rival, error) {
	s := Search{Table: a.table, Parts: a.table.WatchedParts(), Use: use, First: true, SparesGaps: true}
	var owners []int // of each query: its row, and its key
	var keys []schema.Unique
	for i, c := range a.changes {
		for _, key := range a.table.Definition.Uniques {
			for _, q := range a.rivalsIn(a.table.Definition.PartsOfKey(key), c.New) {
				s.Queries, owners, keys = append(s.Queries, q), append(owners, i), append(keys, key)
			}
		}
	}
	found, err := a.Find(s)
	rivals := make([][]Rival, len(a.changes))
	for n, rows := range found {
		if i, parts := owners[n], a.table.Definition.PartsOfKey(keys[n]); rows != nil {
			rivals[i] = append(rivals[i], newRival(a.table, rows[0], keys[n].Name, parts, a.changes[i].New.Get(parts)))
		}
	}
	return rivals, err
}

// rivalsIn returns the queries for a row's rivals in one key.
func (a *Admission) rivalsIn(key schema.Parts, row *Row) []Query {
	t, value := a.table, row.value(key)
	if value == nil {
		return nil
	}
	queries := []Query{{row.Site, key.Equal(value)}}
	if x := t.IndexOn(key); x != nil && x.Unique {
		return append(queries, holdersOf(x, a.before[x.EntryName(row.Get(x.Parts))], row.Get(x.Parts), row.Site)...)
	}
	if id := t.Definition.AutoIncrement(); id != nil && slices.Contains(key, schema.Part{Column: id}) {
		for _, site := range sitesByKeys(t, &Row{Parts: key, Cells: value}) {
			if site != row.Site {
				queries = append(queries, Query{site, key.Equal(value)})
			}
		}
	}
	return queries
}

// HaveValueInCommon reports whether two of some rows of a table are each other's rivals, or are one row.
func HaveValueInCommon(t *schema.Table, rows []*Row) bool {
	return slices.ContainsFunc(t.Definition.Uniques, func(key schema.Unique) bool {
		parts, seen := t.Definition.PartsOfKey(key), map[string]bool{}
		return slices.ContainsFunc(rows, func(row *Row) bool {
			value := row.value(parts)
			if value == nil {
				return false
			}
			name := parts.Canonical(value)
			isRepeated := seen[name]
			seen[name] = true
			return isRepeated
		})
	})
}
