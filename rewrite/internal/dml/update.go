package dml

import (
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/access"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/route"
	"shardgate/rewrite/internal/syntax"
)

// Update plans an UPDATE whose rows each shard finds by itself.
func Update(r *route.Routing, n *ast.UpdateStmt) (plan.Action, error) {
	s := r.Top
	assignments := r.Split(r.Assignments())
	if len(assignments) != len(n.List) {
		return nil, syntax.ErrNotParsed
	}
	write := &plan.Write{}
	var targets []*resolve.Source
	assigned := map[*resolve.Source][]*schema.Column{}
	for i, assignment := range n.List {
		value := syntax.Span(r.Find(assignments[i], "=", ":=")+1, assignments[i].To)
		for _, src := range resolve.AssignedTo(assignment.Column, s) {
			column := src.Definition().Column(assignment.Column.Name.O)
			targets, assigned[src] = append(targets, src), append(assigned[src], column)
			if other, same := r.ColumnOf(assignment.Expr); column != nil && (other != src || same != column) {
				if err := assign(r.SQL, write, s, src.Table, column, value); err != nil {
					return nil, err
				}
			}
		}
	}
	return planWrite(r, write, targets, assigned, n.Limit != nil)
}

// assign notes a new value for a column, if that bears on placement or on ids.
func assign(sql *syntax.SQL, write *plan.Write, s *resolve.Block, t *schema.Table, column *schema.Column, value sqltext.Span) error {
	if err := noteClash(sql, write, t, column); err != nil {
		return err
	}
	for _, level := range t.KeyedBy(column) {
		write.NewKeys = append(write.NewKeys, plan.Assignment{Table: level, Value: value})
	}
	if column.AutoIncrement && !t.Whole() {
		write.NewIDs = append(write.NewIDs, plan.Assignment{Table: t, Value: value, Was: demandedOf(sql, column, s)})
	}
	if !hasPlainID(t) && changesIDKey(t, column) {
		return plan.NeedsGather("this UPDATE of "+column.Name, "it may change a unique key that must hold over all shards", "delete the rows and insert them anew")
	}
	return nil
}

// Delete plans a DELETE whose rows each shard finds by itself.
func Delete(r *route.Routing, n *ast.DeleteStmt) (plan.Action, error) {
	returning := r.Is(0, "DELETE") && !r.Clause("RETURNING").Empty()
	if returning && (n.Order != nil || r.HasSubquery(r.Clause("RETURNING"))) {
		r.NeedsOneShard("RETURNING with an order or a subquery", "each shard returns its own rows")
	}
	return planWrite(r, &plan.Write{Returning: returning}, r.Targets, nil, n.Limit != nil)
}

// planWrite completes the plan of an UPDATE or a DELETE that changes rows of targets. assigned is nil for a DELETE.
func planWrite(r *route.Routing, write *plan.Write, targets []*resolve.Source, assigned map[*resolve.Source][]*schema.Column, limited bool) (plan.Action, error) {
	s := r.Top
	if err := r.CheckWritable(); err != nil {
		return nil, err
	}
	global := false
	for _, src := range targets {
		if src.Table != nil {
			if err := access.Changes(r.Builder, src.Database, src.Table); err != nil {
				return nil, err
			}
			global = global || src.Table.Rule.Global
			r.Plan.ReadsClock = r.Plan.ReadsClock || src.Definition().ReadsClock()
		}
	}
	if err := planKept(r, write, targets, assigned); err != nil {
		return nil, err
	}
	if global {
		return &plan.Mutate{Input: write}, writeCopies(r.Query, write, s, limited)
	}
	if limited && !r.LocksOneRow(s) {
		r.NeedsOneShard("UPDATE or DELETE with LIMIT", "each shard would apply the limit by itself")
	}
	if r.HasSplit() && slices.ContainsFunc(targets, func(src *resolve.Source) bool { return src.Table != nil && src.Table.Split == nil }) {
		r.NeedsOneShard("a change of a table that is joined to a split one", "it would be made once for each physical table")
	}
	r.RequireAnchor(s)
	if r.Requalified != nil {
		r.Plan.Direct = syntax.Splice(r.All(), r.Requalified)
	}
	r.Plan.Search.Blurs = len(r.Tables) > 1 // a shard only counts the rows of its targets
	write.OneRow = r.LocksOneRow(s) && write.NewIDs == nil
	write.Part = syntax.Splice(r.All(), r.PartEdits(s, nil))
	return r.LocateByID(s, draft.WriteTree(r.Route, write, r.Refusal)), nil
}

// writeCopies makes a write to a global table do the same on every shard.
func writeCopies(q *resolve.Query, write *plan.Write, s *resolve.Block, limited bool) error {
	for _, t := range q.Tables {
		if !t.Rule.Global {
			return plan.NeedsGather("a write to a global table that involves "+t.Name(), "each copy would see other rows", "read the values first, then write them")
		}
		write.Global = append(write.Global, strings.ToLower(t.Name()))
	}
	slices.Sort(write.Global)
	write.Global = slices.Compact(write.Global)
	if err := checkIgnore(q.Builder); err != nil {
		return err
	}
	var row *resolve.Source // whose primary key tells apart the rows that are written
	if len(q.Tables) == 1 && len(q.Blocks) == 0 && s.Sources[0].Definition().Primary != nil {
		row = s.Sources[0]
	}
	for n, block := range q.Blocks {
		if n.Limit != nil || block.Windows {
			return refuseCopies("LIMIT or a window in a subquery")
		}
	}
	for _, src := range s.Sources {
		if src.Table != nil && q.Mentions(q.All(), "DEFAULT") && hasVolatileDefault(src.Table) {
			return refuseCopies("a default that changes from call to call")
		}
	}
	if limited {
		if s.Sources[0].Definition().Primary == nil {
			return refuseCopies("LIMIT without a primary key")
		}
		order, lead := q.Clause("ORDER"), ", "
		if order.Empty() {
			lead = " ORDER BY "
		}
		q.Plan.Direct = syntax.Splice(q.All(), []syntax.Edit{syntax.Insertion(order.To, plan.SQL("%s%s", lead, sqltext.QuoteNames(s.Sources[0].Definition().Primary)))})
	}
	return freezeByRow(q.Builder, q.All(), row)
}
