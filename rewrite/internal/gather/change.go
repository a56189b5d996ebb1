package gather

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
	"shardgate/rewrite/internal/access"
	"shardgate/rewrite/internal/dml"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// A completion finishes the plan of a gathered write, once its fragments are known.
type completion func() error

// planUpdate has the statement change the copies of its targets.
func planUpdate(g *gatherer, n *ast.UpdateStmt) (complete completion, err error) {
	s := g.Top
	assigned, spans := map[*resolve.Source][]*schema.Column{}, g.Split(g.Assignments())
	if len(spans) != len(n.List) {
		return nil, syntax.ErrNotParsed
	}
	for i, assignment := range n.List {
		for _, src := range resolve.AssignedTo(assignment.Column, s) {
			column := src.Definition().Column(assignment.Column.Name.O)
			switch {
			case column == nil:
				continue
			case syntax.IsDefault(assignment.Expr):
				assignDefault(g, src, column, spans[i].To-1)
			case column.Generated && (g.Dialect.MariaDB || len(g.Databases) > 1 || g.Route.Pinned.Len() > 1): // otherwise the judge rejects it
				g.fail(wire.Refuse("a value for the generated column "+column.Name+" over several shards",
					"a server would not store it", "leave it out, or give DEFAULT"))
			}
			if !slices.Contains(assigned[src], column) {
				assigned[src] = append(assigned[src], column)
			}
		}
	}
	for src, columns := range assigned {
		for i := range src.Definition().Columns {
			if column := &src.Definition().Columns[i]; column.StampsUpdates && !slices.Contains(columns, column) {
				assigned[src], g.Plan.ReadsClock = append(assigned[src], column), true
			}
		}
	}
	g.result.Strict = true
	return planChange(g, &plan.Change{}, assigned, n.IgnoreErr)
}

// planDelete has the copies say which rows a SELECT of the same form finds.
func planDelete(g *gatherer, n *ast.DeleteStmt) (complete completion, err error) {
	targets := map[*resolve.Source][]*schema.Column{}
	var selected []plan.Template
	for _, src := range g.Targets {
		if src.Table == nil {
			g.fail(wire.Errorf(mysql.ER_NON_UPDATABLE_TABLE, "The target table %s of the DELETE is not updatable", src.Alias))
		}
		targets[src], selected = nil, append(selected, plan.SQL("%s.%s", sqltext.QuoteName(src.Alias), plan.RowColumn))
	}
	if n.IsMultiTable && len(targets) != len(n.Tables.Tables) {
		g.fail(wire.Errorf(mysql.ER_UNKNOWN_TABLE, "Unknown table in MULTI DELETE"))
	}
	if n.Returning != nil {
		selected = slices.Insert(selected, 0, takeReturning(g, n))
	}
	verb := g.Find(g.All(), "DELETE")
	last := g.Find(g.All(), "FROM")
	if n.IsMultiTable && !n.BeforeFrom {
		last = g.Find(g.All(), "USING")
	}
	g.edits = append(g.edits, syntax.Replace(syntax.Span(verb, last+1), plan.Wrap("", syntax.List(" SELECT ", selected), " FROM ")))
	g.result.Strict = !g.Dialect.MariaDB
	return planChange(g, &plan.Change{Deletes: true, Returns: n.Returning != nil}, targets, n.IgnoreErr)
}

// takeReturning removes the RETURNING clause of a DELETE, and returns its list.
func takeReturning(g *gatherer, n *ast.DeleteStmt) plan.Template {
	clause := g.Clause("RETURNING")
	isRewritten := slices.ContainsFunc(g.Plan.Substitutions, func(s plan.Substitution) bool { return !s.Physical && clause.Contains(s.Span) })
	hidesColumn := slices.ContainsFunc(n.Returning, func(field *ast.SelectField) bool {
		return field.AsName.O != "" && g.RefersTo(g.Clause("ORDER"), g.Name(g.FieldSpan(field).To-1))
	})
	if isRewritten || hidesColumn {
		g.fail(resolve.RefuseSpread("this RETURNING", "it reads the session's state, or has an alias that ORDER BY would see"))
	}
	g.edits = append(g.edits, syntax.Edit{Span: clause})
	return plan.Source(syntax.Span(clause.From+1, clause.To))
}

// planChange is the common end of planUpdate and planDelete. assigned has every target, with the columns that it gets values for.
func planChange(g *gatherer, change *plan.Change, assigned map[*resolve.Source][]*schema.Column, ignores bool) (completion, error) {
	s := g.Top
	if err := cmp.Or(g.CheckWritable(), g.err); err != nil {
		return nil, err
	}
	change.Ignores, g.result.Strict = ignores, g.result.Strict && !ignores
	for _, hint := range g.Hints { // only the copies would get it, and of a DELETE not even those
		text := strings.ToUpper(string(g.Bytes(hint)))
		if strings.Contains(text, "SET_VAR") && (change.Deletes || strings.Contains(text, "SQL_SAFE_UPDATES") || strings.Contains(text, "FOREIGN_KEY_CHECKS")) {
			return nil, wire.Refuse("this SET_VAR in an UPDATE or DELETE over several shards",
				"the shards' writes would not get it", "SET the variable for the session")
		}
	}
	sources := slices.SortedFunc(maps.Keys(assigned), func(a, b *resolve.Source) int { return a.At - b.At })
	for i, src := range sources {
		if src.Definition() == nil {
			return nil, draft.MissingTable(src.Database, src.Spelled)
		}
		if src.Definition().Engine == "" || slices.ContainsFunc(sources[:i], func(other *resolve.Source) bool { return other.Table == src.Table }) {
			return nil, wire.Refuse("changing "+src.Spelled+" through a view, or under two names, over several shards",
				"the proxy must know each row by its key", "name the table once")
		}
		if err := cmp.Or(access.Changes(g.Builder, src.Database, src.Table), checkViewsSpareTarget(g.Query, src.Table)); err != nil {
			return nil, err
		}
		if g.Triggered {
			return nil, resolve.RefuseSpread("this write to "+src.Spelled, "its triggers would see other statements")
		}
		write := schema.Write{Deletes: change.Deletes, Assigned: assigned[src], Moves: slices.ContainsFunc(assigned[src], src.Table.IsKey)}
		change.Duties = change.Duties.With(src.Database.DutiesOf(src.Table, write))
		if err := access.CheckDuties(g.Builder, src.Table, change.Duties); err != nil {
			return nil, err
		}
	}
	for _, src := range sources {
		change.Targets = append(change.Targets, targetOf(g, src, assigned[src], change))
	}
	isJudgedByRow := change.Duties.NeedRows() && len(s.Sources) == 1
	if ignores && !isJudgedByRow && slices.ContainsFunc(change.Targets, func(t plan.Target) bool { return t.Entangled || t.Moves || t.Claims }) {
		return nil, plan.ErrIgnore
	}
	change.Ordered = s.Orders != nil && len(sources) == 1 && (change.Targets[0].Entangled || isJudgedByRow)
	if change.Ordered && len(s.Sources) > 1 {
		return nil, resolve.RefuseSpread("ORDER BY in an UPDATE with a join that changes a key", "the order of the rows depends on the server's plan")
	}
	g.result.Change = change
	return func() error {
		change.Unsafe = checkSafeUpdates(g, s, change.Deletes)
		if change.Ordered && !change.Deletes {
			change.Order = orderOfUpdate(g)
		}
		for i, src := range sources {
			t := &change.Targets[i]
			t.Fragment = g.portion(src).fragment
			for place, column := range t.Columns {
				if primary := src.Definition().Primary; primary == nil || slices.Contains(primary, column.Name) {
					t.Identity = append(t.Identity, place)
				}
			}
		}
		return nil
	}, nil
}

// orderOfUpdate returns a SELECT of the numbers of the rows that an UPDATE of one table finds.
func orderOfUpdate(g *gatherer) plan.Template {
	verb, set := g.Find(g.All(), "UPDATE"), g.Assignments()
	edits := []syntax.Edit{
		syntax.Replace(syntax.Span(verb, g.Skip(g.Skip(verb+1, "LOW_PRIORITY"), "IGNORE")), plan.SQL(" SELECT %s FROM ", plan.RowColumn)),
		{Span: syntax.Span(set.From-1, set.To)},
	}
	return syntax.Splice(syntax.Span(0, g.Clause("ORDER").To), edits, g.Labels(g.edits...), g.edits)
}

func targetOf(g *gatherer, src *resolve.Source, assigned []*schema.Column, change *plan.Change) plan.Target {
	d, p, deletes := src.Definition(), g.portion(src), change.Deletes
	assigned = slices.DeleteFunc(assigned, func(column *schema.Column) bool { return column.Generated })
	checkMembers(g, assigned)
	t := plan.Target{Copy: &plan.Copy{}, Assigned: assigned, Moves: slices.ContainsFunc(assigned, src.Table.IsKey)}
	if partitions := g.MentionOf(src.TableRef).Partitions; !partitions.Empty() {
		t.Partitions = " PARTITION (" + sqltext.QuoteNames(g.NamesAt(partitions.From+1)) + ")"
	}
	if !deletes {
		dml.Watch(&t, src.Table, change.Duties.NeedRows())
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
	isTouched := func(unique schema.Unique) bool { return unique.Partial || slices.ContainsFunc(unique.Columns, changes) }
	t.Entangled = !deletes && slices.ContainsFunc(d.Uniques, isTouched)
	for _, key := range src.Database.References(d.Name) {
		t.Entangled = t.Entangled || slices.ContainsFunc(key.ParentColumns, func(name string) bool { return d.Column(name) != nil && changes(name) })
	}
	p.isKept = change.Duties.NeedRows()
	t.Immobile = dml.Immobility(src.Database, src.Table, change.Duties.ChecksOff)
	return t
}

// checkMembers refuses to write an ENUM or a SET for which the catalog may have put a ? in a member.
func checkMembers(g *gatherer, columns []*schema.Column) {
	for _, column := range columns {
		if strings.Contains(column.Declared, "?") && g.Dialect.Mode&sqltext.Strict == 0 { // a strict mode fails on a member that the copy lacks
			g.fail(wire.Refuse("writing "+column.Name+" in this statement over several shards",
				"the server's catalog may not show its members exactly", "use a strict sql_mode"))
		}
	}
}
