package enforce

import (
	"slices"

	"shardgate/internal/schema"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// Orphan returns the violation of a foreign key by the rows that have been admitted, or nil.
func (a *Admission) Orphan() (*Violation, error) { return a.findOrphan(a.table, a.changes, false) }

// findOrphan locks the parents of some rows.
func (e *Enforcer) findOrphan(t *schema.Table, changes []Change, areStored bool) (*Violation, error) {
	if !e.References {
		return nil, nil
	}
	for _, r := range byRank(t.References, func(r *schema.Reference) int { return rankOf(t, r.FromParts) }) {
		if !r.IsEnforced() || e.isActing(r) {
			continue
		}
		isMissing, err := e.lacksParent(r, changes)
		if err == nil && !isMissing && areStored {
			isMissing, err = e.passesForOwnParent(r, changes)
		}
		if err != nil {
			return nil, err
		} else if isMissing {
			return &Violation{r.NoParent(e.database.Name, e.job.Session.MariaDB), rankOf(t, r.FromParts)}, nil
		}
	}
	return nil, nil
}

// lacksParent also locks that of a row that only changes site, since a parent's writer may have looked there already.
func (e *Enforcer) lacksParent(r *schema.Reference, changes []Change) (bool, error) {
	var values [][]wire.Value
	var near []schema.Site
	var mayLack []bool
	seen, checked := map[string]bool{}, r.CheckedOn()
	for _, c := range changes {
		value, isNew := c.New.value(r.FromParts), c.Alters(checked)
		if value == nil || !isNew && c.Old.Site == c.New.Site || seen[schema.Pack(value)] || seesItself(r) && refersToItself(r, c.New) {
			continue
		}
		seen[schema.Pack(value)] = isNew
		values, near, mayLack = append(values, value), append(near, c.New.Site), append(mayLack, !isNew)
	}
	if err := r.CheckComparable(); err != nil && values != nil {
		return false, err
	}
	parents, err := e.lockParents(r.To, r.ToParts, values, nil, near)
	for i := 0; err == nil && i < len(parents); i++ {
		if parents[i] == nil && !mayLack[i] {
			return true, nil
		}
	}
	return false, err
}

// passesForOwnParent reports whether a stored row has no parent but itself, which a server would not have seen yet.
func (e *Enforcer) passesForOwnParent(r *schema.Reference, changes []Change) (bool, error) {
	for _, c := range changes {
		if !refersToItself(r, c.New) || seesItself(r) || !c.Alters(r.ToParts) || !c.Alters(r.CheckedOn()) {
			continue
		}
		s, value, own := anyRowOf(r.To), c.New.Get(r.ToParts), c.New.Query(r.To)
		for _, site := range e.sitesOf(r.To, r.ToParts, [][]wire.Value{value})[0] {
			q := Query{site, r.ToParts.Equal(value)}
			if site == own.Site || r.To.Rule.Global {
				q.Condition += " AND (" + own.Condition + ") IS NOT TRUE"
			}
			s.Queries = append(s.Queries, q)
		}
		if found, err := e.Find(s); err != nil || len(slices.Concat(found...)) == 0 {
			return err == nil, err
		}
	}
	return false, nil
}

// seesItself reports whether a server has written the index of a row's own value by the time that it looks for the row's parent.
func seesItself(r *schema.Reference) bool {
	return r.From == r.To && rankOf(r.To, r.ToParts) < rankOf(r.To, r.FromParts)
}

func refersToItself(r *schema.Reference, row *Row) bool {
	own, wanted := row.value(r.ToParts), row.value(r.FromParts)
	return r.From == r.To && own != nil && wanted != nil && r.ToParts.Canonical(own) == r.ToParts.Canonical(wanted)
}

// lockParents returns a row of a table for each of some values, or nil where it has none. It reads the given parts.
// Any copy of a global table will do, so it takes that near each value.
func (e *Enforcer) lockParents(t *schema.Table, key schema.Parts, values [][]wire.Value, parts schema.Parts, near []schema.Site) ([]*Row, error) {
	parents := make([]*Row, len(values))
	if key == nil || len(values) == 0 {
		return parents, nil
	}
	for i, value := range values {
		parents[i] = e.parents[t.Name()+key.Equal(value)]
	}
	if !slices.Contains(parents, nil) {
		return parents, nil
	}
	sites := e.sitesOf(t, key, values)
	for i := 0; t.Rule.Global && i < len(values); i++ {
		sites[i] = []schema.Site{{Shard: near[i].Shard}}
	}
	if err := e.lockParentsAt(Search{Table: t, Parts: parts}, key, values, sites, parents); err != nil || !t.IsLoose(key) || !slices.Contains(parents, nil) {
		return parents, err
	}
	// A row that is changing site can slip past one look.
	return parents, e.lockParentsAt(Search{Table: t, Parts: parts}, key, values, e.sitesOf(t, key, values), parents)
}

// lockParentsAt looks for those that are missing.
func (e *Enforcer) lockParentsAt(s Search, key schema.Parts, values [][]wire.Value, sites [][]schema.Site, parents []*Row) error {
	var owners []int
	for i, value := range values {
		for n := 0; parents[i] == nil && n < len(sites[i]); n++ {
			s.Queries, owners = append(s.Queries, Query{sites[i][n], key.Equal(value)}), append(owners, i)
			s.SparesGaps = s.SparesGaps || n > 0
		}
	}
	s.Use, s.First = xa.Share, true
	found, err := e.Find(s)
	for n, rows := range found {
		if rows != nil {
			parents[owners[n]] = rows[0]
		}
	}
	return err
}
