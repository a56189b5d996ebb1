package read

import (
	"bytes"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"

	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/syntax"
)

// byItems returns what the items of ORDER BY or GROUP BY stand for. Constants, which do nothing there, are left out.
func (m *merger) byItems(keyword string, items []*ast.ByItem) (outputs []output) {
	spans := m.Items(m.Clause(keyword))
	if len(spans) != len(items) {
		m.NeedsOneShard("this "+keyword+" BY", "the proxy cannot tell its items apart")
		return nil
	}
	for i, item := range items {
		o := m.item(item.Expr, spans[i])
		if src, column := m.block.ColumnOf(item.Expr); keyword == "GROUP" && src != nil && (o.source != src || o.column != column) {
			m.NeedsOneShard("grouping by "+column.Name, "it is both a column and an alias")
		}
		if o.descending, o.item = item.Desc, spans[i]; !o.constant {
			outputs = append(outputs, o)
		}
	}
	return outputs
}

// item returns what an item of ORDER BY or GROUP BY stands for, in words that are valid in the select list.
func (m *merger) item(e ast.ExprNode, tokens sqltext.Span) output {
	switch n := syntax.Bare(e).(type) {
	case *ast.PositionExpr, ast.ValueExpr:
		return m.position(tokens)
	case *ast.UnaryOperationExpr:
		if _, isLiteral := syntax.Bare(n.V).(ast.ValueExpr); isLiteral && n.Op == opcode.Minus {
			m.NeedsOneShard("a negative number in ORDER BY or GROUP BY", "servers differ on whether it is a position")
		}
	case *ast.ColumnNameExpr:
		if o, found := m.named(n.Name); found {
			return o
		}
		return m.expression(e, tokens)
	}
	o := m.expression(e, tokens)
	m.expandAliases(e, tokens, &o)
	return o
}

func (m *merger) position(tokens sqltext.Span) output {
	at := tokens.From
	for m.Is(at, "(", "+") {
		at++
	}
	if m.At(at).Kind == sqltext.Marker {
		m.NeedsOneShard("a parameter in ORDER BY or GROUP BY", "servers differ on whether it is a position")
	}
	if m.At(at).Kind != sqltext.Integer {
		return output{constant: true}
	}
	m.Guard(at)
	position, _ := strconv.Atoi(m.Name(at)) // one that overflows is past the end too
	for i, o := range m.outputs {
		if o.unknown {
			m.NeedsOneShard("a position after this *", "the proxy cannot count its columns")
			return o
		}
		if i+1 == position {
			return o
		}
	}
	m.Refusal = wire.Errorf(mysql.ER_BAD_FIELD_ERROR, "Unknown column '%s' in 'order clause'", m.Name(at))
	return output{}
}

// named finds the result column that a bare name means. If two differ, the server rejects the statement.
func (m *merger) named(name *ast.ColumnName) (output, bool) {
	var found output
	for _, o := range m.outputs {
		if name.Table.O == "" && m.isCalled(o, name.Name.O) {
			if found.value != nil && (found.column == nil || o.column == nil) {
				m.NeedsOneShard("ordering or grouping by "+o.name, "several columns have that name")
			}
			found = o
		}
	}
	return found, found.value != nil
}

// isCalled reports whether a result column has a name. Without an alias, an expression is named by its text.
func (m *merger) isCalled(o output, name string) bool {
	switch {
	case o.name != "" || o.unknown:
		return strings.EqualFold(o.name, name)
	case m.At(o.tokens.From).Kind == sqltext.String && o.tokens.To == o.tokens.From+1:
		m.Guard(o.tokens.From)
		return strings.EqualFold(m.Name(o.tokens.From), name)
	case bytes.EqualFold(m.Source(o.tokens), []byte(name)):
		m.Plan.Reusable = false // its spacing counts too
		return true
	}
	return false
}

// expandAliases writes out the aliases in an expression, which the select list cannot refer to.
func (m *merger) expandAliases(e ast.ExprNode, tokens sqltext.Span, o *output) {
	var edits []syntax.Edit
	e.Accept(syntax.Visitor(func(node ast.Node) bool {
		n, ok := node.(*ast.ColumnNameExpr)
		if !ok {
			return true
		}
		src, _ := m.block.Resolve(n.Name)
		if src != nil && !m.HasSubquery(tokens) { // inside an expression, a table's column comes before an alias
			return false
		}
		switch aliased, found := m.named(n.Name); {
		case !found || aliased.column != nil && strings.EqualFold(aliased.column.Name, aliased.name):
		case aliased.volatile || m.HasSubquery(tokens):
			m.NeedsOneShard("the alias "+aliased.name+" inside this expression", "the proxy cannot be sure what it stands for")
		default:
			if m.indexOf(m.groups, aliased) >= 0 {
				aliased = ofGroup(aliased)
			}
			o.aggregated, o.columns = o.aggregated || aliased.aggregated, append(o.columns, aliased.columns...)
			edits = append(edits, syntax.Replace(syntax.Span(m.Start(n), m.Start(n)+1), plan.Wrap(" (", aliased.value, ")")))
		}
		return false
	}))
	if edits != nil {
		o.value = syntax.Splice(tokens, edits)
	}
}
