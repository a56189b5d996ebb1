package rewrite

import (
	"bytes"
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

// An output is a column of a SELECT's result, or an expression that could be one.
type output struct {
	name     string // empty for an expression without an alias
	value    plan.Template
	source   *source
	column   *schema.Column   // if the value is nothing but a table's column
	columns  []*schema.Column // all that it refers to; nil for one that is not surely a table's
	expr     ast.ExprNode     // nil if it comes from a *
	tokens   sqltext.Span
	item     sqltext.Span // the item of ORDER BY that stands for it
	position int          // in the select list, from 1; 0 if it is not there

	volatile, constant, aggregated, descending bool
	unknown                                    bool // it is a * whose columns the proxy cannot list
}

func (m *merger) listOutputs() {
	for _, field := range m.block.fields {
		if field.WildCard != nil {
			m.expand(field.WildCard)
			continue
		}
		tokens, name := m.valueSpan(field), nameOf(field)
		if last := m.fieldSpan(field).To - 1; field.AsName.O != "" && m.At(last).Kind == sqltext.String {
			m.guard(last)
			name = m.Name(last)
		}
		o := m.expression(field.Expr, tokens)
		o.name = name
		m.outputs = append(m.outputs, o)
	}
	for i := range m.outputs {
		m.outputs[i].position = i + 1
	}
}

func (m *merger) expression(e ast.ExprNode, tokens sqltext.Span) output {
	o := output{value: plan.Source(tokens), expr: bare(e), tokens: tokens, volatile: m.Calls(tokens, sqltext.Volatile)}
	o.source, o.column = m.block.column(e)
	e.Accept(visitor(func(node ast.Node) bool {
		_, isAggregate := node.(*ast.AggregateFuncExpr)
		_, isSubquery := node.(*ast.SubqueryExpr)
		o.aggregated = o.aggregated || isAggregate
		if name, ok := node.(*ast.ColumnName); ok {
			_, column := m.block.resolve(name)
			o.columns = append(o.columns, column)
		}
		return !isSubquery
	}))
	return o
}

// same reports whether two outputs surely have equal values. Literals that decide it become guards.
func (m *merger) same(a, b output) bool {
	if a.column != nil || b.column != nil || a.tokens == b.tokens {
		return a.column == b.column && a.source == b.source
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
			m.guard(i)
			m.guard(j)
			equal = equal && bytes.Equal(m.Bytes(m.Tokens[i]), m.Bytes(m.Tokens[j]))
		}
	}
	return equal
}

// significant returns the tokens of an expression, less qualifiers where there is only one table to mean.
func (m *merger) significant(within sqltext.Span) (tokens []int) {
	oneTable := len(m.block.sources) == 1 && !m.hasSubquery(within)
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

func (m *merger) expand(star *ast.WildCardField) {
	for _, src := range m.block.sources {
		if star.Table.O == "" && (src.definition() == nil || src.merged != nil || src.allMerged) || m.isSameName(star.Table.O, src.alias) && src.definition() == nil {
			m.outputs = append(m.outputs, output{unknown: true})
			return
		}
	}
	for _, src := range m.block.sources {
		if star.Table.O != "" && !m.isSameName(star.Table.O, src.alias) {
			continue
		}
		for i := range src.definition().Columns {
			if column := &src.definition().Columns[i]; !column.Invisible {
				m.outputs = append(m.outputs, columnOutput(src, column))
			}
		}
	}
}

func columnOutput(src *source, column *schema.Column) output {
	return output{name: column.Name, value: plan.SQL("%s", qualified(src.alias, column)), source: src, column: column, columns: []*schema.Column{column}}
}
