package route

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"

	"shardgate/internal/schema"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// A column depends on another, its leader, if its row matters only where it equals the leader in some row that matters.
// Dropping the rows that do not matter leaves the result the same whatever the other tables hold. So it can be done for
// one table after another, and what is known of a leader's values holds along any chain of dependents, through any tables.

// maxCarrying bounds the tables of a statement whose chains are followed, as that relates each to every other.
const maxCarrying = 64

// dependents has, for each column, those that depend on it directly.
type dependents map[resolve.ColumnRef][]resolve.ColumnRef

func (d dependents) add(dependent, leader resolve.ColumnRef) {
	if compareAlike(dependent, leader) && !slices.Contains(d[leader], dependent) {
		d[leader] = append(d[leader], dependent)
	}
}

// of returns the columns of sharded tables that depend on a leader, directly or not.
func (d dependents) of(leader resolve.ColumnRef) []resolve.ColumnRef {
	return slices.DeleteFunc(closure(d, leader)[1:], func(ref resolve.ColumnRef) bool { return !ref.Sharded() })
}

// compareAlike reports whether two stored columns that are equal to each other also compare in the same way with any third value.
func compareAlike(a, b resolve.ColumnRef) bool {
	isStored := func(ref resolve.ColumnRef) bool { return ref.Listing == 0 && ref.Definition().Engine != "" }
	kind := a.Column.KeyKind()
	if kind == "" || kind != b.Column.KeyKind() || !isStored(a) || !isStored(b) {
		return false
	}
	return kind == schema.IntegerKey || a.Column.Type == b.Column.Type && a.Column.Precision == b.Column.Precision
}

// tie notes that a column depends on another.
func (r *Routing) tie(dependent, leader resolve.ColumnRef) {
	r.follow(dependent, leader)
	r.dependents.add(dependent, leader)
}

// carry follows the chains of dependents. It finds the tables that they co-locate, and the filters that they bring to keys.
func (r *Routing) carry() {
	if len(r.Sources) > maxCarrying || len(r.Sources) < 2 || r.Route.Tables == nil {
		return
	}
	for leader := range r.dependents {
		for _, dependent := range r.dependents.of(leader) {
			r.follow(dependent, leader)
		}
	}
	// From here on, an outer column may depend on a subquery's. That narrows its values, but no fragment can be led by it.
	r.eachTerm(func(term ast.ExprNode, c resolve.Condition) {
		for _, e := range r.demandedPartners(term) {
			if slices.Contains(c.Restricted, e[0].Source) {
				r.dependents.add(e[0], e[1])
			}
		}
	})
	r.eachTerm(func(term ast.ExprNode, c resolve.Condition) {
		for _, leader := range r.leadersIn(term, c) {
			for _, dependent := range r.dependents.of(leader) {
				r.carryTerm(term, leader, dependent)
			}
		}
	})
}

// eachTerm visits the operands of each condition's ANDs.
func (r *Routing) eachTerm(visit func(ast.ExprNode, resolve.Condition)) {
	for _, c := range r.Conditions {
		if c.Expr == nil {
			continue
		}
		for _, term := range syntax.Terms(c.Expr, opcode.LogicAnd, nil) {
			visit(term, c)
		}
	}
}

// leadersIn returns the columns with dependents that a term names, and whose rows it removes.
func (r *Routing) leadersIn(term ast.ExprNode, c resolve.Condition) (leaders []resolve.ColumnRef) {
	term.Accept(syntax.Visitor(func(node ast.Node) bool {
		if name, ok := node.(*ast.ColumnNameExpr); ok {
			ref := r.MeaningOf(name).Base
			if r.dependents[ref] != nil && slices.Contains(c.Restricted, ref.Source) && !slices.Contains(leaders, ref) {
				leaders = append(leaders, ref)
			}
		}
		_, isSubquery := node.(*ast.SubqueryExpr)
		return !isSubquery
	}))
	return leaders
}

// carryTerm gives a key what a term says about its leader, unless following that one's table does as much.
func (r *Routing) carryTerm(term ast.ExprNode, leader, dependent resolve.ColumnRef) {
	if AreTogether(leader, dependent) && Places(leader.Table, leader.Column) && slices.Contains(r.followers[leader.Reach], dependent.Reach) {
		return
	}
	key := routedKey{source: dependent.Source, table: dependent.Table, leader: leader}
	if Places(key.table, dependent.Column) {
		r.restrictShards(term, key)
	}
	if split := key.table.Split; split != nil && split.Key == dependent.Column {
		r.restrictParts(term, key)
	}
}
