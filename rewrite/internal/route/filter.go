package route

import (
	"cmp"
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// restrict learns from a condition that removes rows of the given sources. An equality or a filter
// fails for a NULL key, which is what makes it sound on the nullable side of a join. One that does not is used only for an intact source.
func (r *Routing) restrict(c resolve.Condition) {
	if c.Expr == nil {
		r.equate([2]resolve.ColumnRef{c.Using[0].Base, c.Using[1].Base}, c)
		return
	}
	for _, e := range r.equalities(c.Expr) {
		r.equate(e, c)
	}
	for _, term := range syntax.Terms(c.Expr, opcode.LogicAnd, nil) {
		r.noteFixed(term, c)
		for _, src := range c.Restricted {
			if src.Sharded() {
				key := routedKey{source: src, table: src.Table, isIntact: slices.Contains(c.Intact, src)}
				r.restrictParts(term, key)
				r.restrictShards(term, key)
			}
		}
	}
}

// restrictShards learns what a term says about a shard key.
func (r *Routing) restrictShards(term ast.ExprNode, key routedKey) {
	if f := r.filter(term, key); f != nil {
		reach := &r.Route.Tables[key.source.Reach]
		reach.Filters = append(reach.Filters, f)
	}
}

// A routedKey is the key of a source's table, or that of its split.
type routedKey struct {
	source   *resolve.Source
	table    *schema.Table
	isIntact bool              // no outer join has put NULL in its place
	leader   resolve.ColumnRef // if set, the condition is about this column, on which the key depends
}

func (k routedKey) isCarried() bool { return k.leader.Source != nil }

func (r *Routing) isKey(e ast.ExprNode, key routedKey) bool {
	ref := r.MeaningOf(e).Base
	if key.isCarried() {
		return ref == key.leader
	}
	return ref.Source == key.source && Places(key.table, ref.Column)
}

// placesNulls reports whether an expression is a key that is NULL only in the rows that were placed by NULL.
// Under sql_auto_is_null, IS NULL finds the last generated id.
func (r *Routing) placesNulls(e ast.ExprNode, key routedKey) bool {
	return key.isIntact && r.isKey(e, key) && r.MeaningOf(e).Base.Column == key.table.Key && !key.table.Key.AutoIncrement
}

// filter returns what a condition says about a key, or nil.
func (r *Routing) filter(condition ast.ExprNode, key routedKey) *plan.Filter {
	switch n := condition.(type) {
	case *ast.BinaryOperationExpr:
		if n.Op == opcode.LogicAnd || n.Op == opcode.LogicOr {
			return r.combination(n, key)
		}
		return r.comparison(n, key)
	case *ast.BetweenExpr:
		if n.Not || !r.isKey(n.Expr, key) {
			return nil
		}
		if from, to := r.bound(n.Left, key), r.bound(n.Right, key); !from.Empty() && !to.Empty() {
			return &plan.Filter{Op: plan.Between, Table: key.table, Values: []sqltext.Span{from, to}}
		}
	case *ast.PatternInExpr:
		if !n.Not && n.Sel == nil {
			return r.list(n, key)
		}
	case *ast.IsNullExpr:
		if !n.Not && r.placesNulls(n.Expr, key) {
			return &plan.Filter{Op: plan.IsNull, Table: key.table}
		}
	}
	return nil
}

func (r *Routing) combination(n *ast.BinaryOperationExpr, key routedKey) *plan.Filter {
	f := &plan.Filter{Op: plan.AllOf, Table: key.table}
	if n.Op == opcode.LogicOr {
		f.Op = plan.AnyOf
	}
	for _, term := range syntax.Terms(n, n.Op, nil) {
		if child := r.filter(term, key); child != nil {
			f.Children = append(f.Children, child)
		} else if f.Op == plan.AnyOf {
			return nil
		}
	}
	if f.Children == nil {
		return nil
	}
	return f
}

func (r *Routing) comparison(n *ast.BinaryOperationExpr, key routedKey) *plan.Filter {
	switch n.Op {
	case opcode.EQ, opcode.NullEQ:
		for _, pair := range slices.Concat(pairs(n.L, n.R), pairs(n.R, n.L)) {
			if !r.isKey(pair[0], key) {
				continue
			}
			if value := r.value(pair[1], key.table.Key); !value.Empty() {
				return &plan.Filter{
					Op: plan.In, Table: key.table, Values: []sqltext.Span{value},
					MatchesNulls: n.Op == opcode.NullEQ, PlacesNulls: r.placesNulls(pair[0], key),
				}
			}
		}
	case opcode.GT, opcode.GE:
		return r.atLeast(n.L, n.R, n.Op == opcode.GT, key)
	case opcode.LT, opcode.LE:
		return r.atLeast(n.R, n.L, n.Op == opcode.LT, key)
	}
	return nil
}

// atLeast returns the filter for a comparison of which one side is the key, or nil.
func (r *Routing) atLeast(greater, less ast.ExprNode, exclusive bool, key routedKey) *plan.Filter {
	var from, to sqltext.Span
	if r.isKey(greater, key) {
		from = r.bound(less, key)
	} else if r.isKey(less, key) {
		to = r.bound(greater, key)
	}
	if from.Empty() && to.Empty() {
		return nil
	}
	return &plan.Filter{Op: plan.Between, Table: key.table, Values: []sqltext.Span{from, to}, Exclusive: exclusive}
}

// bound is value for an end of a range. Only a table that is placed by ranges gains enough to have it computed.
func (r *Routing) bound(e ast.ExprNode, key routedKey) sqltext.Span {
	if key.table.Rule.Ranges == nil {
		return r.literal(e)
	}
	return r.value(e, key.table.Key)
}

func (r *Routing) list(n *ast.PatternInExpr, key routedKey) *plan.Filter {
	f := &plan.Filter{Op: plan.In, Table: key.table}
	if row, ok := n.Expr.(*ast.RowExpr); ok {
		position := slices.IndexFunc(row.Values, func(e ast.ExprNode) bool { return r.isKey(e, key) })
		for _, item := range n.List {
			values, ok := item.(*ast.RowExpr)
			if !ok || position < 0 || position >= len(values.Values) {
				return nil
			}
			f.Values = append(f.Values, r.value(values.Values[position], key.table.Key))
		}
		return f
	}
	if !r.isKey(n.Expr, key) {
		return nil
	}
	var isShort bool
	f.Values, isShort = r.listOf(n, key.table.Key)
	if f.Values == nil {
		return nil
	}
	if isShort && !key.isCarried() {
		r.keyLists = append(r.keyLists, syntax.Replace(r.Inside(r.Start(n.List[0])-1), plan.Template{{Kind: plan.KeyList, Filter: f}}))
	}
	return f
}

// listOf returns the values of a list that a column is compared with, or nil, and whether all are as short as literals.
func (r *Routing) listOf(n *ast.PatternInExpr, column *schema.Column) (values []sqltext.Span, isShort bool) {
	open := r.Start(n.List[0]) - 1
	if !r.HasPhrase(open-1, "IN", "(") {
		return nil, false
	}
	values = r.Split(r.Inside(open)) // from the tokens, as the outline keeps only the first literal
	isShort = !slices.ContainsFunc(values, func(value sqltext.Span) bool { return value.To-value.From > 2 })
	for i := 0; i < len(n.List) && len(n.List) == len(values); i++ {
		values[i] = cmp.Or(r.value(n.List[i], column), values[i])
	}
	return values, isShort
}
