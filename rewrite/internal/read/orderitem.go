package read

import (
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/rewrite/internal/resolve"
)

// An OrderItem is a value that shards sort by.
type OrderItem struct {
	Value      plan.Template
	Column     *schema.Column // if it is nothing but that
	Descending bool
}

// SortKey returns the columns by which the proxy can compare the value as a server does, and their key if they follow so many other hidden ones.
func (o OrderItem) SortKey(before int) (plan.SortKey, []plan.Template) {
	key, value := plan.SortKey{Column: before, Descending: o.Descending}, o.Value
	if o.Column == nil {
		key.Form = plan.Untyped
		return key, []plan.Template{value, plan.Wrap("WEIGHT_STRING(", value, ")"), plan.Wrap("COLLATION(", value, ")")}
	}
	switch resolve.FamilyOf(o.Column) {
	case resolve.Texts:
		value, key.Form, key.Collation = plan.Wrap("WEIGHT_STRING(", value, ")"), plan.Weights, o.Column.Collation
	case resolve.NumberedValues:
		value = plan.Wrap("CAST(", value, " + 0 AS UNSIGNED)")
	case resolve.Floats: // as text, FLOAT and DOUBLE(m, d) lose digits
		value = plan.Wrap("", value, " + 0e0")
	case resolve.Timestamps: // the wall clock repeats an hour each autumn
		value = plan.Wrap("UNIX_TIMESTAMP(", value, ")")
	}
	return key, []plan.Template{value}
}

// TieBreakers returns columns that make an order of one source's values unique, and whether an index gives that order.
func TieBreakers(src *resolve.Source, fixed []string, order []OrderItem) (columns []*schema.Column, indexed bool) {
	outputs := make([]output, len(order))
	for i, o := range order {
		outputs[i] = output{column: o.Column, descending: o.Descending}
		if o.Column != nil {
			outputs[i].source = src
		}
	}
	return tieBreakers(src, fixed, outputs)
}
