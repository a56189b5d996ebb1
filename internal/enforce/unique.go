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
	wanted, keys := index.Entries{}, t.KeyParts()
	for _, x := range t.Indexes {
		for _, c := range changes {
			if value := newValue(x, c); value != nil {
				wanted.Add(x, value, c.New.Get(keys))
			}
		}
	}
	return index.Enter(e.job, e.database, wanted)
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
	var first *Violation
	for _, x := range t.Indexes {
		if !x.Unique || first != nil {
			continue
		}
		s, values, stored := Search{Table: t, Parts: shown(x.Parts), Use: xa.Share, First: true, Spares: true}, [][]wire.Value(nil), map[string][]schema.Site{}
		for _, c := range changes {
			value := newValue(x, c)
			if value == nil {
				continue
			}
			name := x.EntryName(value)
			s.Queries = append(s.Queries, holdersOf(x, before[name], value, c.New.Site)...)
			for _, site := range stored[name] {
				if site != c.New.Site && !areStored {
					return e.duplicate(t, x.Name, x.Parts, value), nil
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
			value := slices.Clone(values[i])
			for n, part := range s.Parts {
				if part != x.Parts[n] {
					value[n] = found[i][0].Cells[n]
				}
			}
			first = e.duplicate(t, x.Name, s.Parts, value)
		}
	}
	return first, nil
}

// shown returns parts whose cells are as a message has them. That of a TIMESTAMP has no time zone, and that of a UUID is bytes.
func shown(parts schema.Parts) schema.Parts {
	parts = slices.Clone(parts)
	for i, p := range parts {
		if p.Column != nil && (p.Column.Type == "timestamp" || p.Column.IsPacked()) {
			parts[i] = schema.Part{Expression: "CONCAT(" + p.SQL() + ")"}
		}
	}
	return parts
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

func (e *Enforcer) duplicate(t *schema.Table, key string, parts schema.Parts, value []wire.Value) *Violation {
	return &Violation{schema.Duplicate(t, key, parts.Text(value), e.job.Session.MariaDB), rankOfKey(t, key)}
}

// A Rival is a row that a new one equals in a unique key.
type Rival struct {
	*Row // with the table's WatchedParts
	*Violation
	Key schema.Parts
}

// Rivals locks those of the one row that has been admitted, at any site, and returns them in the order of their keys.
func (a *Admission) Rivals(use xa.Use) (rivals []Rival, err error) {
	t, row := a.table, a.changes[0].New
	s := Search{Table: t, Parts: t.WatchedParts(), Use: use, First: true, Spares: true}
	for _, key := range t.Definition.Uniques {
		parts := t.Definition.PartsOfKey(key)
		value := row.value(parts)
		if value == nil {
			continue
		}
		s.Queries = append(s.Queries, Query{row.Site, parts.Equal(value)})
		if x := t.IndexOn(parts); x != nil && x.Unique {
			s.Queries = append(s.Queries, holdersOf(x, a.before[x.EntryName(row.Get(x.Parts))], row.Get(x.Parts), row.Site)...)
		} else if id := t.Definition.AutoIncrement(); id != nil && slices.Contains(parts, schema.Part{Column: id}) {
			for _, site := range slices.DeleteFunc(sitesByKeys(t, &Row{Parts: parts, Cells: value}), func(site schema.Site) bool { return site == row.Site }) {
				s.Queries = append(s.Queries, Query{site, parts.Equal(value)})
			}
		}
		for len(rivals) < len(s.Queries) {
			rivals = append(rivals, Rival{Violation: a.duplicate(t, key.Name, parts, value), Key: parts})
		}
	}
	found, err := a.Find(s)
	for i := range found {
		if found[i] != nil {
			rivals[i].Row = found[i][0]
		}
	}
	return slices.DeleteFunc(rivals, func(r Rival) bool { return r.Row == nil }), err
}
