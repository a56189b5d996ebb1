package command

import (
	"cmp"

	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/access"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/program"
	"shardgate/rewrite/internal/screen"
	"shardgate/rewrite/internal/syntax"
)

// Call plans the call of a procedure, on the shard that has its tables.
func Call(b *draft.Builder) (plan.Action, error) {
	d, name, next, err := b.ProgramAt("PROCEDURE", 1)
	if err != nil {
		return nil, err
	}
	if _, exists := d.Programs[name]; !exists {
		return nil, draft.MissingProgram(d, name)
	}
	f, arguments := draft.NewDependencies(d), syntax.Span(next, len(b.Tokens))
	if err := cmp.Or(program.AddStored(b, f, name.Kind, name.Name), access.Adopt(b, f)); err != nil {
		return nil, err
	}
	if f.Shards.Len() == 0 {
		f.Shards.Add(draft.ShardOf(d, name))
	}
	if b.ReadsTables(arguments) {
		_, err = screen.JudgeTokens(b, arguments, f.Shards, false)
	} else {
		err = screen.Expressions(b, arguments)
	}
	for i := next; i < len(b.Tokens) && err == nil; i++ {
		if b.Tokens[i].Kind == sqltext.UserVariable { // which may be an OUT parameter
			err = b.LeaveVariable(i)
		}
	}
	if f.Writes {
		b.Effects().InsertID, err = true, cmp.Or(err, b.CheckWritable())
	}
	return &plan.Call{Shard: f.Shards.First(), Writes: f.Writes, Controls: f.Controls}, err
}
