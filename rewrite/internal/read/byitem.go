package read

import (
	"cmp"
	"slices"

	"shardgate/internal/plan"
	"shardgate/rewrite/internal/resolve"
	"shardgate/rewrite/internal/syntax"
)

// byItems returns what the items of ORDER BY or GROUP BY stand for, in words that are valid in the select list.
// Constants, which do nothing there, are left out.
func (m *merger) byItems(items []resolve.Item) (outputs []output) {
	for _, item := range items {
		var o output
		switch {
		case item.Doubt != nil:
			m.Refusal = cmp.Or(m.Refusal, item.Doubt)
			return nil
		case item.Constant:
			continue
		case item.Output != nil:
			o = m.outputFor(item.Output)
		default:
			o = m.expression(item.Expr, item.Tokens)
			m.expandAliases(&o)
		}
		o.descending, o.item = item.Descending, item.Tokens
		outputs = append(outputs, o)
	}
	return outputs
}

func (m *merger) outputFor(o *resolve.Output) output {
	return m.outputs[slices.Index(m.block.Outputs, o)]
}

// expandAliases writes out the aliases in an expression, which the select list cannot refer to.
func (m *merger) expandAliases(o *output) {
	var edits []syntax.Edit
	for _, r := range m.ReferencesIn(o.tokens) {
		if !r.MayBeAlias && (r.Alias == nil || r.Block != m.block) {
			continue
		}
		if r.MayBeAlias || !m.canWriteOut(m.outputFor(r.Alias), r) {
			m.NeedsOneShard("the alias "+r.Name.Name.O+" inside this expression", "the proxy cannot be sure what it stands for")
			return
		}
		aliased := m.outputFor(r.Alias)
		if m.indexOf(m.groups, aliased) >= 0 {
			aliased = ofGroup(aliased)
		}
		value := plan.Wrap(" (", aliased.value, ")")
		if m.Is(r.At+1, "->", "->>") {
			value = plan.Wrap(" ", aliased.value, "")
		}
		o.aggregated, o.columns = o.aggregated || aliased.aggregated, append(o.columns, aliased.columns...)
		edits = append(edits, syntax.Replace(syntax.Span(r.At, r.At+1), value))
	}
	if edits != nil {
		o.value = syntax.Splice(o.tokens, edits)
	}
}

// canWriteOut reports whether an output's value can stand where its alias does. Only a name can precede a JSON arrow.
func (m *merger) canWriteOut(aliased output, r *resolve.Reference) bool {
	isPlainColumn := aliased.column != nil && !m.Is(aliased.tokens.From, "(", "+")
	return !aliased.volatile && !aliased.windowed && (isPlainColumn || !m.Is(r.At+1, "->", "->>"))
}
