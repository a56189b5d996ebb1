package read

import (
	"slices"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// sortBy makes the shards send, with each row, what the proxy needs to put it in the order that they sort by.
func (m *merger) sortBy(order []output) {
	for _, o := range order {
		if o.windowed {
			m.result.Order = append(m.result.Order, m.windowKey(o))
			continue
		}
		if m.indexOf(m.groups, o) >= 0 {
			o = ofGroup(o)
		}
		key := m.sortKey(o)
		m.result.Order = append(m.result.Order, key)
		if o.volatile {
			m.edits = append(m.edits, syntax.Replace(o.item, plan.SQL(" %s", draft.HiddenName(key.Column))))
		}
	}
}

// ofGroup returns a grouping expression in a form that ONLY_FULL_GROUP_BY accepts inside a function.
func ofGroup(o output) output {
	if o.column == nil {
		o.value = plan.Wrap("MIN(", o.value, ")")
	}
	return o
}

// sortKey hides the columns by which a value is compared as the server compares it.
func (m *merger) sortKey(o output) plan.SortKey {
	if call, ok := o.expr.(*ast.FuncCallExpr); o.volatile && (!ok || call.FnName.L != "rand") {
		m.NeedsOneShard("ordering or grouping by a value that changes from call to call", "a shard would sort by one value and send another")
	}
	if o.column == nil {
		_, isCast := o.expr.(*ast.FuncCastExpr)
		if !isCast && slices.ContainsFunc(o.columns, m.passesForText) {
			m.NeedsOneShard("comparing an expression of a UUID or INET column", "the proxy cannot tell its type; CAST it to CHAR or BINARY")
		}
	} else if resolve.FamilyOf(o.column) == resolve.Incomparable {
		m.NeedsOneShard("comparing values of type "+o.column.Type, "the proxy cannot do it as the server does")
	}
	key, columns := OrderItem{o.value, o.column, o.descending}.SortKey(len(m.hidden))
	m.hidden = append(m.hidden, columns...)
	return key
}

// passesForText reports whether results show a column as a string, though it does not sort as one.
// A nil one may be any of the statement's.
func (m *merger) passesForText(c *schema.Column) bool {
	passes := func(c schema.Column) bool { return c.Type == "uuid" || c.Type == "inet4" || c.Type == "inet6" }
	if c != nil {
		return passes(*c)
	}
	return slices.ContainsFunc(m.Tables, func(t *schema.Table) bool {
		return t.Definition != nil && slices.ContainsFunc(t.Definition.Columns, passes)
	})
}
