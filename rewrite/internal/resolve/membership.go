package resolve

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/rewrite/internal/syntax"
)

// A Membership asks whether a value, or a row of them, is among a subquery's. It is IN or = ANY, or their negation.
type Membership struct {
	Node    ast.ExprNode
	Negated bool
	Filters *Block // in whose WHERE or ON it stands, if it does

	sought, subquery ast.ExprNode
}

func (w *walker) membership(m Membership, s *scope) {
	if m.subquery == nil { // it has a list
		return
	}
	if s.place == inCondition {
		m.Filters = s.block
	}
	w.Memberships = append(w.Memberships, m)
}

// A Comparison is a value that a Membership seeks, and the column of the subquery's own sources in which it does.
type Comparison struct{ Sought, Selected Meaning }

// ComparisonsOf returns those of a membership whose subquery is one SELECT.
func (q *Query) ComparisonsOf(m Membership) (all []Comparison) {
	sought := []ast.ExprNode{m.sought}
	if row, ok := syntax.Bare(m.sought).(*ast.RowExpr); ok {
		sought = row.Values
	}
	b := q.BlockOf(m.subquery)
	if b == nil || len(b.Outputs) != len(sought) || slices.ContainsFunc(b.Outputs, func(o *Output) bool { return o.Unknown }) {
		return nil
	}
	for i, o := range b.Outputs {
		if o.Block == b && o.Base.Source != nil {
			all = append(all, Comparison{q.MeaningOf(sought[i]), o.Meaning})
		}
	}
	return all
}
