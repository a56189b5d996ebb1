package enforce

import (
	"errors"
	"slices"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// A group is the rows of a query, which are locked, and the values that they are to get.
type group struct {
	Query
	rows  []*Row
	cells []wire.Value
}

// fill runs a search that has a query for each of some groups, and returns those that have rows.
func (e *Enforcer) fill(s Search, groups []group) (filled []group, err error) {
	found, err := e.Find(s)
	for i, rows := range found {
		if rows != nil {
			filled = append(filled, group{groups[i].Query, rows, groups[i].cells})
		}
	}
	return filled, err
}

// reassign gives the rows of some groups their new values in some columns, and sees to all that follows from that.
func (e *Enforcer) reassign(t *schema.Table, parts schema.Parts, groups []group) error {
	defer func(references bool) { e.References = references }(e.References)
	e.References = e.checksKeys // as no server checks what the Writer does
	changes, err := e.rewrite(t, parts, groups)
	if err != nil {
		return err
	}
	return e.Changed(t, changes)
}

// rewrite updates the rows in place, or moves them to the sites of their new keys.
func (e *Enforcer) rewrite(t *schema.Table, parts schema.Parts, groups []group) (changes []Change, err error) {
	var staying []group
	var queries []Query
	for _, g := range byKeys(t, parts, groups) {
		site, err := t.SiteOfCells(g.rows[0].With(parts, g.cells).Get(t.KeyParts()))
		if errors.Is(err, schema.ErrUnsure) {
			return nil, plan.UnsureKey(t.Key)
		} else if err != nil {
			return nil, err
		}
		for _, row := range g.rows {
			changed := row.With(parts, g.cells)
			changed.Site, changes = site, append(changes, Change{row, changed})
		}
		if site == g.Site {
			staying, queries = append(staying, g), append(queries, g.Query)
		} else if err := e.move(t, parts, g, site); err != nil {
			return nil, err
		}
	}
	if staying != nil {
		err = e.checkUntriggered(t, "UPDATE")
	}
	if staying != nil && err == nil {
		err = e.writer.Run(t, queries, func(table string, i int) string {
			return "UPDATE " + table + " SET " + assignments(t, parts, staying[i].cells)
		})
	}
	if err != nil {
		return nil, err
	}
	return changes, e.recompute(t, changes)
}

func (e *Enforcer) move(t *schema.Table, parts schema.Parts, g group, to schema.Site) error {
	if err := e.checkUntriggered(t, "INSERT", "DELETE"); err != nil {
		return err
	}
	if len(e.path) > 0 && e.path[0].To == t {
		e.noteMoved(t, g.rows)
	}
	return e.writer.Move(t, g.Query, to, parts, g.cells)
}

// byKeys divides groups, if some parts include a key, so that the rows of each will have one site.
func byKeys(t *schema.Table, parts schema.Parts, groups []group) (divided []group) {
	keys := t.KeyParts()
	others := slices.DeleteFunc(slices.Clone(keys), func(key schema.Part) bool { return slices.Contains(parts, key) })
	if len(others) == 0 || len(others) == len(keys) {
		return groups
	}
	for _, g := range groups {
		places := map[string]int{}
		for _, row := range g.rows {
			name := others.Canonical(row.Get(others))
			if _, exists := places[name]; !exists {
				places[name] = len(divided)
				divided = append(divided, group{Query{g.Site, g.Condition + " AND " + others.Equal(row.Get(others))}, nil, g.cells})
			}
			divided[places[name]].rows = append(divided[places[name]].rows, row)
		}
	}
	return divided
}

// assignments keeps the columns that an UPDATE would stamp with the time, since a cascade does not.
func assignments(t *schema.Table, parts schema.Parts, cells []wire.Value) string {
	var all []string
	for i, p := range parts {
		all = append(all, p.SQL()+" = "+p.Literal(cells[i]))
	}
	for i := range t.Definition.Columns {
		if column := &t.Definition.Columns[i]; column.StampsUpdates && !slices.Contains(parts, schema.Part{Column: column}) {
			all = append(all, sqltext.QuoteName(column.Name)+" = "+sqltext.QuoteName(column.Name))
		}
	}
	return strings.Join(all, ", ")
}

// recompute reads the new rows again if they have parts that follow from others, such as a prefix.
func (e *Enforcer) recompute(t *schema.Table, changes []Change) error {
	s := Search{Table: t, Parts: t.WatchedParts(), Use: xa.Lock}
	plain := slices.DeleteFunc(slices.Clone(s.Parts), func(p schema.Part) bool { return p.IsComputed() || p.Prefix > 0 })
	if len(plain) == len(s.Parts) {
		return nil
	}
	for _, c := range changes {
		s.Queries = append(s.Queries, (&Row{c.New.Site, plain, c.New.Get(plain)}).Query(t))
	}
	found, err := e.Find(s)
	for i, rows := range found {
		if len(rows) != 1 {
			return RefuseUnidentified(t)
		}
		changes[i].New = rows[0]
	}
	return err
}

// RefuseUnidentified is for a row that has been written, and cannot be told from the others.
func RefuseUnidentified(t *schema.Table) error {
	return wire.Refuse("this write to "+t.Name(), "the proxy must check a row over all shards, and cannot tell which one has been written",
		"give the table a primary key, and give that as a plain value")
}
