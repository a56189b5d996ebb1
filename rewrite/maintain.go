package rewrite

import (
	"cmp"
	"strings"

	"shardgate/internal/plan"
)

func (p *planner) maintain() (plan.Action, error) {
	first := p.Skip(p.Skip(1, "NO_WRITE_TO_BINLOG"), "LOCAL") + 1
	if !p.Is(first-1, "TABLE", "TABLES") || p.hasSubquery(span(first, len(p.Tokens))) {
		return p.unsupported(strings.ToUpper(p.Name(0)) + " statements of this form"), nil
	}
	p.plan.Reusable = false
	var names []tableName
	for i := first; i == first || p.Is(i-1, ","); {
		name, err := p.tableAt(i)
		if err = cmp.Or(err, p.checkWritable()); err == nil {
			err = p.uses(p.plan.Database, name.Table, true)
		}
		if err != nil {
			return nil, err
		}
		names, i = append(names, name), name.to+1
	}
	action, options := &plan.Maintain{Rebuilds: p.Is(0, "OPTIMIZE")}, span(names[len(names)-1].to, len(p.Tokens))
	if !options.Empty() && !p.Is(options.From, "UPDATE", "DROP", "PERSISTENT", "FOR", "QUICK", "FAST", "MEDIUM", "EXTENDED", "CHANGED") {
		return nil, p.syntaxError(options.From)
	}
	for _, name := range names {
		action.Tables = append(action.Tables, name.Table)
		action.SQL = append(action.SQL, plan.Join(plan.Source(span(0, first)), plan.Wrap(" ", storedName(name.Table, name.spelled), " "), plan.Source(options)))
	}
	return action, nil
}
