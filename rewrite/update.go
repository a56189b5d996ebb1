package rewrite

import (
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// changed walks the parts that UPDATE and DELETE have in common.
func (a *analysis) changed(with *ast.WithClause, tables *ast.TableRefsClause, where ast.ExprNode, order *ast.OrderByClause) *scope {
	a.with(with)
	s := &scope{order: order}
	s.sources = a.join(tables.TableRefs, s)
	a.where(where, s)
	a.order(order, s)
	return s
}

// assignedTo returns the tables that an assignment may be to. A name that is not surely one table's is taken for each table's that has it.
func assignedTo(name *ast.ColumnName, s *scope) []*source {
	return slices.DeleteFunc(slices.Clone(s.sources), func(src *source) bool {
		return src.table == nil || name.Table.O != "" && !strings.EqualFold(name.Table.O, src.alias) || src.definition().Column(name.Name.O) == nil && len(s.sources) > 1
	})
}

// deletedFrom returns the targets of a DELETE.
func (a *analysis) deletedFrom(n *ast.DeleteStmt, s *scope) []*source {
	if !n.IsMultiTable {
		s.sources[0].takesNoAlias = !s.sources[0].aliased
		return s.sources
	}
	for _, t := range n.Tables.Tables {
		untag(&t.Name)
		a.qualified[[2]string{t.Schema.O, t.Name.O}] = true
	}
	return slices.DeleteFunc(slices.Clone(s.sources), func(src *source) bool {
		return !slices.ContainsFunc(n.Tables.Tables, func(t *ast.TableName) bool { return strings.EqualFold(t.Name.O, src.alias) })
	})
}

// assignments returns what follows the SET of an UPDATE.
func (a *analysis) assignments() sqltext.Span {
	set := a.Find(a.All(), "SET")
	for a.Is(set-1, "CHARACTER") {
		set = a.Find(span(set+1, len(a.Tokens)), "SET")
	}
	return span(set+1, a.clause("WHERE").From)
}

func (a *analysis) update(n *ast.UpdateStmt) (plan.Action, error) {
	s := a.changed(n.With, n.TableRefs, n.Where, n.Order)
	assignments := a.Split(a.assignments())
	if len(assignments) != len(n.List) {
		return nil, errNotParsed
	}
	write := &writeDraft{}
	var targets []*source
	for i, assignment := range n.List {
		a.expressions(assignment, s)
		value := span(a.Find(assignments[i], "=", ":=")+1, assignments[i].To)
		for _, src := range assignedTo(assignment.Column, s) {
			column := src.definition().Column(assignment.Column.Name.O)
			targets = append(targets, src)
			if other, same := s.column(assignment.Expr); column != nil && (other != src || same != column) {
				a.assign(write, s, src.table, column, value)
			}
		}
	}
	return a.write(write, s, targets, n.Limit != nil)
}

// assign notes a new value for a column, if that bears on placement or on ids.
func (a *analysis) assign(write *writeDraft, s *scope, t *schema.Table, column *schema.Column, value sqltext.Span) {
	a.noteClash(write, t, column)
	for _, level := range t.KeyedBy(column) {
		write.NewKeys = append(write.NewKeys, plan.Assignment{Table: level, Value: value})
	}
	if column.AutoIncrement && !t.Whole() {
		write.NewIDs = append(write.NewIDs, plan.Assignment{Table: t, Value: value, Was: a.demandedOf(column, s)})
	}
	if !hasPlainID(t) && changesIDKey(t, column) {
		a.fail(wire.Refuse("this UPDATE of "+column.Name, "it may change a unique key that must hold over all shards", "delete the rows and insert them anew"))
	}
}

func (a *analysis) delete(n *ast.DeleteStmt, returning bool) (plan.Action, error) {
	s := a.changed(n.With, n.TableRefs, n.Where, n.Order)
	targets := a.deletedFrom(n, s)
	if returning && (n.Order != nil || a.hasSubquery(a.clause("RETURNING"))) {
		a.needsOneShard("RETURNING with an order or a subquery", "each shard returns its own rows")
	}
	return a.write(&writeDraft{Returning: returning}, s, targets, n.Limit != nil)
}

// write completes the plan of an UPDATE or a DELETE that changes rows of targets.
func (a *analysis) write(write *writeDraft, s *scope, targets []*source, limited bool) (plan.Action, error) {
	a.fail(a.checkWritable())
	if err := a.finish(a.All()); err != nil {
		return nil, err
	}
	global := false
	for _, src := range targets {
		if src.table != nil {
			if err := a.changes(src.database, src.table); err != nil {
				return nil, err
			}
			global = global || src.table.Rule.Global
			a.plan.ReadsClock = a.plan.ReadsClock || src.definition().ReadsClock()
		}
	}
	if global {
		return write, a.writeCopies(write, s, limited)
	}
	if limited {
		a.needsOneShard("UPDATE or DELETE with LIMIT", "each shard would apply the limit by itself")
	}
	if a.hasSplit() && slices.ContainsFunc(targets, func(src *source) bool { return src.table != nil && src.table.Split == nil }) {
		a.needsOneShard("a change of a table that is joined to a split one", "it would be made once for each physical table")
	}
	if a.requireAnchor(s); a.requalified != nil {
		a.plan.Direct = splice(a.All(), a.requalified)
	}
	write.route, write.refusal, write.Part = a.route, a.refusal, splice(a.All(), a.partEdits(s, nil))
	return write, nil
}

// writeCopies makes a write to a global table do the same on every shard.
func (a *analysis) writeCopies(write *writeDraft, s *scope, limited bool) error {
	for _, t := range a.tables {
		if !t.Rule.Global {
			return wire.Refuse("a write to a global table that involves "+t.Name(), "each copy would see other rows", "read the values first, then write them")
		}
		write.Global = append(write.Global, strings.ToLower(t.Name()))
	}
	slices.Sort(write.Global)
	write.Global = slices.Compact(write.Global)
	if err := a.checkIgnore(); err != nil {
		return err
	}
	var row *source // whose primary key tells apart the rows that are written
	if len(a.tables) == 1 && len(a.blocks) == 0 && s.sources[0].definition().Primary != nil {
		row = s.sources[0]
	}
	for n, block := range a.blocks {
		if n.Limit != nil || block.windows {
			return refuseCopies("LIMIT or a window in a subquery")
		}
	}
	for _, src := range s.sources {
		if src.table != nil && a.mentions(a.All(), "DEFAULT") && hasVolatileDefault(src.table) {
			return refuseCopies("a default that changes from call to call")
		}
	}
	if limited {
		if s.sources[0].definition().Primary == nil {
			return refuseCopies("LIMIT without a primary key")
		}
		order, lead := a.clause("ORDER"), ", "
		if order.Empty() {
			lead = " ORDER BY "
		}
		a.plan.Direct = splice(a.All(), []edit{insertion(order.To, plan.SQL("%s%s", lead, quoteAll(s.sources[0].definition().Primary)))})
	}
	return a.freezeByRow(a.All(), row)
}
