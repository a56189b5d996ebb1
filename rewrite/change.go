package rewrite

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// A completion finishes the plan of a gathered write, once its fragments are known.
type completion func() error

// update has the statement change the copies of its targets.
func (g *gatherer) update(n *ast.UpdateStmt) (complete completion, err error) {
	s := g.changed(n.With, n.TableRefs, n.Where, n.Order)
	s.limit = n.Limit
	assigned, spans := map[*source][]*schema.Column{}, g.Split(g.assignments())
	if len(spans) != len(n.List) {
		return nil, errNotParsed
	}
	for i, assignment := range n.List {
		before := len(g.references)
		g.expressions(assignment, s)
		for _, src := range assignedTo(assignment.Column, s) {
			column := src.definition().Column(assignment.Column.Name.O)
			switch {
			case column == nil:
				continue
			case isDefault(assignment.Expr):
				g.assignDefault(src, column, spans[i].To-1)
			case column.Generated && (g.Dialect.MariaDB || len(g.databases) > 1 || g.route.Pinned.Len() > 1): // otherwise the judge rejects it
				g.fail(wire.Refuse("a value for the generated column "+column.Name+" over several shards", "a server would not store it", "leave it out, or give DEFAULT"))
			}
			if !slices.Contains(assigned[src], column) {
				assigned[src] = append(assigned[src], column)
			}
		}
		if i > 0 && slices.ContainsFunc(g.references[before:], func(r reference) bool {
			src, column := s.resolve(r.Name)
			return assigned[src] != nil && column.Generated
		}) {
			g.fail(wire.Refuse("a generated column in this UPDATE", "it would not follow the assignments before it", "write out its expression"))
		}
	}
	for src, columns := range assigned {
		for i := range src.definition().Columns {
			if column := &src.definition().Columns[i]; column.StampsUpdates && !slices.Contains(columns, column) {
				assigned[src], g.plan.ReadsClock = append(assigned[src], column), true
			}
		}
	}
	g.result.Strict = true
	return g.change(&plan.Change{}, s, assigned, n.IgnoreErr)
}

// delete has the copies say which rows a SELECT of the same form finds.
func (g *gatherer) delete(n *ast.DeleteStmt) (complete completion, err error) {
	s := g.changed(n.With, n.TableRefs, n.Where, n.Order)
	s.limit = n.Limit
	targets := map[*source][]*schema.Column{}
	var selected []plan.Template
	for _, src := range g.deletedFrom(n, s) {
		if src.table == nil {
			g.fail(wire.Errorf(mysql.ER_NON_UPDATABLE_TABLE, "The target table %s of the DELETE is not updatable", src.alias))
		}
		targets[src], selected = nil, append(selected, plan.SQL("%s.%s", sqltext.QuoteName(src.alias), plan.RowColumn))
	}
	if n.IsMultiTable && len(targets) != len(n.Tables.Tables) {
		g.fail(wire.Errorf(mysql.ER_UNKNOWN_TABLE, "Unknown table in MULTI DELETE"))
	}
	verb := g.Find(g.All(), "DELETE")
	last := g.Find(g.All(), "FROM")
	if n.IsMultiTable && !n.BeforeFrom {
		last = g.Find(g.All(), "USING")
	}
	g.edits = append(g.edits, edit{span(verb, last+1), plan.Wrap("", list(" SELECT ", selected), " FROM ")})
	g.result.Strict = !g.Dialect.MariaDB
	return g.change(&plan.Change{Deletes: true}, s, targets, n.IgnoreErr)
}

// change is the common end of update and delete. assigned has every target, with the columns that it gets values for.
func (g *gatherer) change(change *plan.Change, s *scope, assigned map[*source][]*schema.Column, ignores bool) (complete completion, err error) {
	if err := cmp.Or(g.checkWritable(), g.finish(g.All())); err != nil {
		return nil, err
	}
	if ignores {
		return nil, wire.Refuse("IGNORE in this UPDATE or DELETE", "which rows it skips would depend on the shards' order, or differ between copies", "leave it out")
	}
	for _, hint := range g.Hints { // only the copies would get it, and of a DELETE not even those
		text := strings.ToUpper(string(g.Bytes(hint)))
		if strings.Contains(text, "SET_VAR") && (change.Deletes || strings.Contains(text, "SQL_SAFE_UPDATES") || strings.Contains(text, "FOREIGN_KEY_CHECKS")) {
			return nil, wire.Refuse("this SET_VAR in an UPDATE or DELETE over several shards", "the shards' writes would not get it", "SET the variable for the session")
		}
	}
	sources := slices.SortedFunc(maps.Keys(assigned), func(a, b *source) int { return a.at - b.at })
	for i, src := range sources {
		if src.definition() == nil {
			return nil, missingTable(src.database, src.spelled)
		}
		if src.definition().Engine == "" || slices.ContainsFunc(sources[:i], func(other *source) bool { return other.table == src.table }) {
			return nil, wire.Refuse("changing "+src.spelled+" through a view, or under two names, over several shards", "the proxy must know each row by its key", "name the table once")
		}
		if err := g.changes(src.database, src.table); err != nil {
			return nil, err
		}
		if g.triggered {
			return nil, refuseSpread("this write to "+src.spelled, "its triggers would see other statements")
		}
		change.Targets = append(change.Targets, g.target(src, assigned[src], change.Deletes))
	}
	if change.Ordered = s.order != nil && len(sources) == 1 && change.Targets[0].Entangled; change.Ordered && len(s.sources) > 1 {
		return nil, refuseSpread("ORDER BY in an UPDATE with a join that changes a key", "the order of the rows depends on the server's plan")
	}
	g.result.Change = change
	return func() error {
		if change.Unsafe = g.unsafe(s, change.Deletes); change.Ordered && !change.Deletes {
			change.Order = g.orderOfUpdate()
		}
		for i, src := range sources {
			t := &change.Targets[i]
			t.Fragment = g.portion(src).fragment
			for place, column := range t.Columns {
				if primary := src.definition().Primary; primary == nil || slices.Contains(primary, column.Name) {
					t.Identity = append(t.Identity, place)
				}
			}
		}
		return nil
	}, nil
}

// orderOfUpdate returns a SELECT of the numbers of the rows that an UPDATE of one table finds.
func (g *gatherer) orderOfUpdate() plan.Template {
	verb, set := g.Find(g.All(), "UPDATE"), g.assignments()
	edits := []edit{{span(verb, g.Skip(verb+1, "LOW_PRIORITY")), plan.SQL(" SELECT %s FROM ", plan.RowColumn)}, {span: span(set.From-1, set.To)}}
	return splice(span(0, g.clause("ORDER").To), edits, g.labels(g.edits...), g.edits)
}

func (g *gatherer) target(src *source, assigned []*schema.Column, deletes bool) plan.Target {
	d, p := src.definition(), g.portion(src)
	assigned = slices.DeleteFunc(assigned, func(column *schema.Column) bool { return column.Generated })
	g.checkMembers(assigned)
	t := plan.Target{Copy: &plan.Copy{}, Assigned: assigned, Moves: slices.ContainsFunc(assigned, src.table.IsKey)}
	if !deletes {
		watch(&t, src.table)
	}
	needed := slices.Concat(assigned, t.Watched)
	for _, column := range p.defaulted {
		needed = append(needed, defaultInputs(d, column)...)
	}
	for i := range d.Columns {
		if column := &d.Columns[i]; t.Moves || d.Primary == nil || slices.Contains(d.Primary, column.Name) || slices.Contains(needed, column) {
			t.Columns = append(t.Columns, column)
		}
	}
	p.target, p.copy = true, t.Copy
	p.renumbered = slices.Contains(assigned, d.AutoIncrement())
	changes := func(name string) bool {
		return deletes || d.Column(name).Generated || slices.Contains(assigned, d.Column(name))
	}
	t.Entangled = !deletes && slices.ContainsFunc(d.Uniques, func(unique schema.Unique) bool { return unique.Partial || slices.ContainsFunc(unique.Columns, changes) })
	for _, key := range src.database.References(d.Name) {
		t.Entangled = t.Entangled || slices.ContainsFunc(key.ParentColumns, func(name string) bool { return d.Column(name) != nil && changes(name) })
	}
	t.Immobile = immobility(src.database, d)
	return t
}

// immobility returns why a table's rows cannot change site, or nil.
func immobility(database *schema.Database, d *schema.Definition) error {
	for _, key := range database.References(d.Name) {
		if key.Acts() {
			return wire.Refuse("moving a row of "+d.Name+" to another shard or physical table", "a foreign key would cascade, or set NULL",
				"insert the new row, update those that refer to it, then delete the old one")
		}
	}
	return nil
}

// checkMembers refuses to write an ENUM or a SET for which the catalog may have put a ? in a member.
func (g *gatherer) checkMembers(columns []*schema.Column) {
	for _, column := range columns {
		if strings.Contains(column.Declared, "?") && g.Dialect.Mode&sqltext.Strict == 0 { // a strict mode fails on a member that the copy lacks
			g.fail(wire.Refuse("writing "+column.Name+" in this statement over several shards", "the server's catalog may not show its members exactly", "use a strict sql_mode"))
		}
	}
}
