package ddl

import (
	"cmp"
	"strings"

	"shardgate/internal/plan"
	"shardgate/rewrite/internal/access"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/physical"
	"shardgate/rewrite/internal/syntax"
)

// Maintain plans ANALYZE, CHECK and OPTIMIZE TABLE.
func Maintain(b *draft.Builder) (plan.Action, error) {
	first := b.Skip(b.Skip(1, "NO_WRITE_TO_BINLOG"), "LOCAL") + 1
	if !b.Is(first-1, "TABLE", "TABLES") || b.HasSubquery(syntax.Span(first, len(b.Tokens))) {
		return b.Unsupported(strings.ToUpper(b.Name(0)) + " statements of this form"), nil
	}
	b.Plan.Reusable = false
	var names []draft.TableName
	for i := first; i == first || b.Is(i-1, ","); {
		name, err := b.TableAt(i)
		if err = cmp.Or(err, b.CheckWritable()); err == nil {
			err = access.Uses(b, b.Plan.Database, name.Table, true)
		}
		if err != nil {
			return nil, err
		}
		names, i = append(names, name), name.To+1
	}
	action, options := &plan.Maintain{Rebuilds: b.Is(0, "OPTIMIZE")}, syntax.Span(names[len(names)-1].To, len(b.Tokens))
	if !options.Empty() && !b.Is(options.From, "UPDATE", "DROP", "PERSISTENT", "FOR", "QUICK", "FAST", "MEDIUM", "EXTENDED", "CHANGED") {
		return nil, b.SyntaxError(options.From)
	}
	for _, name := range names {
		action.Tables = append(action.Tables, name.Table)
		action.SQL = append(action.SQL, plan.Join(plan.Source(syntax.Span(0, first)),
			plan.Wrap(" ", physical.StoredName(name.Table, name.Spelled), " "), plan.Source(options)))
	}
	return action, nil
}
