package enforce

import (
	"maps"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/schema"
	"shardgate/internal/wire"
	"shardgate/xa"
)

const (
	maxDepth       = 15 // of a cascade, with the client's own change
	valuesPerQuery = 500
)

// A step is one action of a foreign key.
type step struct {
	*schema.Reference
	ofUpdate bool // the parent has been updated, not deleted
}

// act does what foreign keys do to the rows that refer to some changed ones, as far as a rank.
func (e *Enforcer) act(t *schema.Table, changes []Change, upTo int) error {
	rank := func(r *schema.Reference) int { return rankOf(t, r.ToParts) }
	for _, r := range byRank(t.Referrers, rank) {
		if !e.References || rank(r) > upTo {
			break
		}
		met := slices.DeleteFunc(slices.Clone(changes), func(c Change) bool { return c.Old.value(r.ToParts) == nil || !c.Alters(r.ToParts) })
		if len(met) == 0 || !r.IsEnforced() || met[0].New != nil && e.isActing(r) {
			continue
		}
		e.parents, e.path = nil, append(e.path, step{r, met[0].New != nil})
		err := e.actOnChildren(r, met)
		e.path = e.path[:len(e.path)-1]
		if err != nil {
			return err
		}
	}
	return nil
}

// actOnChildren is for changes that all update their rows, or all delete them.
func (e *Enforcer) actOnChildren(r *schema.Reference, changes []Change) error {
	if e.forbids(r, changes[0]) {
		return e.checkUnreferred(r, changes)
	}
	isUpdate := changes[0].New != nil
	deletes := !isUpdate && r.OnDelete == schema.Cascade
	s := Search{Table: r.From, Parts: r.From.WatchedParts(), Use: xa.Lock}
	if deletes && r.From.Referrers == nil {
		s.Parts, s.First = nil, true
	}
	groups, err := e.findChildren(s, r, changes, isUpdate && r.OnUpdate == schema.Cascade)
	switch {
	case err != nil || groups == nil:
		return err
	case len(e.path) >= maxDepth:
		return e.errTooDeep(r)
	case deletes:
		if mayBeLeft, err := e.deleteChildren(r, groups); err != nil || !mayBeLeft {
			return err
		}
		return e.actOnChildren(r, changes)
	}
	return e.asOfCascade(r, changes[0], e.reassign(r.From, r.FromParts, groups))
}

// forbids reports whether a foreign key allows a change only to a row that none refers to.
// For fear of a cycle, a server lets no cascade update a table whose update has led to it.
func (e *Enforcer) forbids(r *schema.Reference, c Change) bool {
	action := r.OnDelete
	if c.New != nil {
		action = r.OnUpdate
	}
	updates := c.New != nil || action == schema.SetNull
	isUpdated := c.New != nil && r.From == r.To || slices.ContainsFunc(e.path, func(s step) bool { return s.ofUpdate && s.To == r.From })
	return !action.Changes() || updates && isUpdated
}

// checkUnreferred fails if a foreign key forbids some changes.
func (e *Enforcer) checkUnreferred(r *schema.Reference, changes []Change) error {
	if !e.forbids(r, changes[0]) {
		return nil
	}
	if !slices.ContainsFunc(changes, func(c Change) bool { return refersToItself(r, c.Old) }) { // which a server still sees
		groups, err := e.findChildren(anyRowOf(r.From), r, changes, false)
		if err != nil || groups == nil {
			return err
		}
	}
	return r.StillReferenced(e.database.Name, e.job.Session.MariaDB)
}

func anyRowOf(t *schema.Table) Search { return Search{Table: t, Use: xa.Share, First: true} }

// areReferred reports whether one of some rows has a child.
func (e *Enforcer) areReferred(r *schema.Reference, rows []*Row) (bool, error) {
	var changes []Change
	for _, row := range rows {
		if r.IsEnforced() && row.value(r.ToParts) != nil {
			changes = append(changes, Change{Old: row})
		}
	}
	children, err := e.findChildren(anyRowOf(r.From), r, changes, false)
	return children != nil, err
}

// isActing reports whether the running change is an action of a foreign key. A server does not check that key for the rows that it updates.
func (e *Enforcer) isActing(r *schema.Reference) bool {
	return len(e.path) > 0 && e.path[len(e.path)-1].Reference == r
}

// findChildren returns the rows that refer to the old values of some changes. Unless they are to follow those, they are to get NULLs.
func (e *Enforcer) findChildren(s Search, r *schema.Reference, changes []Change, follow bool) (groups []group, err error) {
	if err := r.CheckComparable(); err != nil && changes != nil {
		return nil, err
	}
	values, bySite := make([][]wire.Value, len(changes)), map[schema.Site][]int{}
	for i, c := range changes {
		values[i] = c.Old.Get(r.ToParts)
	}
	for i, sites := range e.sitesOf(r.From, r.FromParts, values) {
		s.SparesGaps = s.SparesGaps || len(sites) > 1
		for _, site := range sites {
			bySite[site] = append(bySite[site], i)
		}
	}
	size, nulls := valuesPerQuery, slices.Repeat([]wire.Value{{Null: true}}, len(r.FromParts))
	if follow {
		size = 1
	}
	for _, site := range slices.SortedFunc(maps.Keys(bySite), schema.Site.Compare) {
		for some := range slices.Chunk(bySite[site], size) {
			var listed [][]wire.Value
			for _, i := range some {
				listed = append(listed, values[i])
			}
			g := group{Query: Query{site, r.FromParts.Among(listed)}, cells: nulls}
			if follow {
				g.cells = changes[some[0]].New.Get(r.ToParts)
			}
			groups, s.Queries = append(groups, g), append(s.Queries, g.Query)
		}
	}
	return e.fill(s, groups)
}

// deleteChildren reports whether the cascade of one has changed another, which may then be a child at another site.
func (e *Enforcer) deleteChildren(r *schema.Reference, groups []group) (mayBeLeft bool, err error) {
	t := r.From
	if err := e.checkUntriggered(t, "DELETE"); err != nil {
		return false, err
	}
	var queries []Query
	var rows []*Row
	for _, g := range groups {
		queries, rows = append(queries, g.Query), append(rows, g.rows...)
	}
	if together, err := e.CanDeleteTogether(t, rows); err != nil {
		return false, err
	} else if together {
		return false, e.delete(t, queries, rows)
	}
	slices.SortStableFunc(rows, ByPrimaryKey(t))
	deleted := 0
	for _, row := range rows {
		q := row.Query(t)
		q.Condition += " AND " + r.FromParts.Equal(row.Get(r.FromParts)) // SET NULL may have saved it
		isDeleted, err := e.deleteIfFound(t, q, row.Parts)
		if err != nil {
			return false, err
		} else if isDeleted {
			deleted++
		}
	}
	return 0 < deleted && deleted < len(rows), nil
}

// Delete deletes a row, unless a cascade has done so since it was locked, and reports whether it has.
func (e *Enforcer) Delete(t *schema.Table, row *Row) (bool, error) {
	return e.deleteIfFound(t, row.Query(t), row.Parts)
}

func (e *Enforcer) deleteIfFound(t *schema.Table, q Query, parts schema.Parts) (bool, error) {
	found, err := e.Find(Search{Table: t, Queries: []Query{q}, Parts: parts, Use: xa.Lock, First: true})
	if err != nil || found[0] == nil {
		return false, err
	}
	return true, e.delete(t, []Query{q}, found[0])
}

func (e *Enforcer) delete(t *schema.Table, queries []Query, rows []*Row) error {
	if err := e.writer.Run(t, queries, func(table string, _ int) string { return "DELETE FROM " + table }); err != nil {
		return err
	}
	changes := make([]Change, len(rows))
	for i, row := range rows {
		changes[i].Old = row
	}
	return e.act(t, changes, lastRank)
}

// checkUntriggered refuses a change that one server would make without the table's triggers.
func (e *Enforcer) checkUntriggered(t *schema.Table, events ...string) error {
	if !e.database.HasTriggerOn(t, events...) {
		return nil
	}
	return wire.Refuse("this write, for which the proxy must change or move rows of "+t.Name(), "its triggers would fire, as they would not on one server",
		"change those rows in a statement of their own first")
}

// asOfCascade returns the error that a server gives where the update of a child fails.
func (e *Enforcer) asOfCascade(r *schema.Reference, cause Change, err error) error {
	switch wire.Code(err) {
	case mysql.ER_BAD_NULL_ERROR, mysql.ER_DATA_TOO_LONG:
		return r.StillReferenced(e.database.Name, e.job.Session.MariaDB)
	case mysql.ER_DUP_ENTRY:
		parts, row := r.ToParts, cause.Old
		if cause.New != nil {
			row = cause.New
		}
		if keys := r.To.Definition.Uniques; keys != nil && row.Get(r.To.Definition.PartsOfKey(keys[0])) != nil { // a server shows its first key
			parts = r.To.Definition.PartsOfKey(keys[0])
		}
		text, failure := e.textOf(r.To, row, parts, row.Get(parts))
		if failure != nil {
			return failure
		}
		return wire.Errorf(mysql.ER_FOREIGN_DUPLICATE_KEY_WITH_CHILD_INFO,
			"Foreign key constraint for table '%s', record '%s' would lead to a duplicate entry in table '%s', key '%s'",
			r.To.Name(), text, r.From.Name(), keyIn(r.From, err))
	}
	return err
}

// keyIn returns the name of the key that the error of a duplicate is about.
func keyIn(t *schema.Table, err error) string {
	for _, key := range t.Definition.Uniques {
		if schema.NamesKey(wire.AsError(err).Message, key.Name) {
			return key.Name
		}
	}
	return ""
}

func (e *Enforcer) errTooDeep(r *schema.Reference) error {
	const erDepthExceeded = 3008
	if e.job.Session.MariaDB {
		return wire.Errorf(mysql.ER_GET_ERRMSG, "Got error 193 '%s' from InnoDB", r.Describe(e.database.Name, true))
	}
	return wire.Errorf(erDepthExceeded, "Foreign key cascade delete/update exceeds max depth of %d.", maxDepth)
}
