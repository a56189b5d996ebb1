package read

import (
	"bytes"
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// An output is a column of a SELECT's result, or an expression that could be one.
type output struct {
	value    plan.Template
	source   *resolve.Source
	column   *schema.Column     // if the value is nothing but a table's column
	derived  resolve.DerivedRef // likewise for a derived table
	columns  []*schema.Column   // all that it refers to; nil for one that is not surely a table's
	expr     ast.ExprNode       // nil if it comes from a *
	tokens   sqltext.Span
	item     sqltext.Span // the item of ORDER BY that stands for it
	position int          // in the select list, from 1; 0 if it is not there

	volatile, aggregated, windowed, descending bool
	unknown                                    bool // it is a * whose columns the proxy cannot list
}

func (m *merger) listOutputs() {
	for i, selected := range m.block.Outputs {
		o := output{unknown: selected.Unknown}
		switch {
		case selected.Expr != nil:
			o = m.expression(selected.Expr, selected.Tokens)
		case selected.Column.Source != nil:
			o = columnOutput(selected.Column.Source, selected.Column.Column)
		case !selected.Unknown:
			o = output{value: starValue(selected), derived: selected.Derived, columns: []*schema.Column{nil}}
		}
		o.position = i + 1
		m.outputs = append(m.outputs, o)
	}
}

func (m *merger) expression(e ast.ExprNode, tokens sqltext.Span) output {
	o := output{value: plan.Source(tokens), expr: syntax.Bare(e), tokens: tokens, volatile: m.Calls(tokens, sqltext.Volatile)}
	o.source, o.column = m.ColumnOf(e)
	o.derived = m.MeaningOf(e).Derived
	e.Accept(syntax.Visitor(func(node ast.Node) bool {
		_, isAggregate := node.(*ast.AggregateFuncExpr)
		_, isSubquery := node.(*ast.SubqueryExpr)
		_, isWindow := node.(*ast.WindowFuncExpr)
		o.aggregated, o.windowed = o.aggregated || isAggregate, o.windowed || isWindow
		if name, ok := node.(*ast.ColumnNameExpr); ok {
			_, column := m.ColumnOf(name)
			o.columns = append(o.columns, column)
		}
		return !isSubquery
	}))
	return o
}

// same reports whether two outputs surely have equal values. Literals that decide it become guards.
func (m *merger) same(a, b output) bool {
	if a.column != nil || b.column != nil || a.derived.Source != nil || b.derived.Source != nil || a.tokens == b.tokens {
		return a.column == b.column && a.source == b.source && a.derived == b.derived
	}
	these, those := m.significant(a.tokens), m.significant(b.tokens)
	if a.volatile || !slices.EqualFunc(these, those, func(i, j int) bool {
		x, y := m.Tokens[i], m.Tokens[j]
		return x.Kind > sqltext.Marker && x.Kind == y.Kind || max(x.Kind, y.Kind) < sqltext.Marker && bytes.EqualFold(m.Unquote(x), m.Unquote(y))
	}) {
		return false
	}
	equal := true
	for n, i := range these {
		if j := those[n]; m.Tokens[i].Kind > sqltext.Marker {
			m.Guard(i)
			m.Guard(j)
			equal = equal && bytes.Equal(m.Bytes(m.Tokens[i]), m.Bytes(m.Tokens[j]))
		}
	}
	return equal
}

// significant returns the tokens of an expression, less qualifiers where there is only one table to mean.
func (m *merger) significant(within sqltext.Span) (tokens []int) {
	oneTable := len(m.block.Sources) == 1 && !m.HasSubquery(within)
	for i := within.From; i < within.To; i++ {
		if !oneTable || !m.Is(i, ".") && !m.Is(i+1, ".") {
			tokens = append(tokens, i)
		}
	}
	return tokens
}

// indexOf returns the place in a list of an output that is the same as o, or -1.
func (m *merger) indexOf(list []output, o output) int {
	return slices.IndexFunc(list, func(other output) bool { return m.same(o, other) })
}

func columnOutput(src *resolve.Source, column *schema.Column) output {
	return output{value: plan.SQL("%s", syntax.Qualified(src.Alias, column)), source: src, column: column, columns: []*schema.Column{column}}
}

func (o output) isBit() bool { return o.column != nil && o.column.Type == "bit" }
