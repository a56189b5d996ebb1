package command

import (
	"cmp"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/access"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/program"
	"shardgate/rewrite/internal/screen"
	"shardgate/rewrite/internal/syntax"
)

// Call plans the call of a procedure, on the shard that has its tables, or the rows of its key.
func Call(b *draft.Builder) (plan.Action, error) {
	d, name, next, err := b.ProgramAt("PROCEDURE", 1)
	if err != nil {
		return nil, err
	}
	if _, exists := d.Programs[name]; !exists {
		return nil, draft.MissingProgram(d, name)
	}
	f := draft.NewDependencies(d)
	if err := program.AddStored(b, f, name.Kind, name.Name); err != nil {
		return nil, err
	}
	key, err := program.KeyOf(b, d, name)
	if err = cmp.Or(err, program.CheckKeyed(f, key, name)); err != nil {
		return nil, err
	}
	call, err := planRun(b, f, draft.ShardOf(d, name))
	if err != nil {
		return nil, err
	}
	if key != nil {
		call.Key, err = keyArgument(b, key, next)
	}
	return call, cmp.Or(err, screenArguments(b, syntax.Span(next, len(b.Tokens)), call))
}

// Compound plans a block, a branch or a loop like the call of a procedure with that body.
func Compound(b *draft.Builder) (plan.Action, error) {
	d, err := b.FindDatabase("")
	if err != nil {
		return nil, err
	}
	f := draft.NewDependencies(d)
	if err := program.AddDefined(b, f); err != nil {
		return nil, err
	}
	return planRun(b, f, schema.Home)
}

// planRun plans to run stored code on the shard of its whole tables or, if it has none, on the given one.
func planRun(b *draft.Builder, f *draft.Dependencies, shard int) (*plan.Call, error) {
	if f.Shards.Len() > 0 {
		shard = f.Shards.First()
	}
	call := &plan.Call{Shard: shard, Writes: f.Writes, Controls: f.Controls}
	if err := access.Adopt(b, f); err != nil || !f.Writes {
		return call, err
	}
	b.Effects().InsertID = true
	return call, b.CheckWritable()
}

// keyArgument finds the argument for a procedure's key in the list that starts at token open.
func keyArgument(b *draft.Builder, key *program.Key, open int) (*plan.CallKey, error) {
	arguments := b.Split(b.Inside(open))
	if key.Index >= len(arguments) { // a server rejects the call
		return nil, wire.Errorf(mysql.ER_SP_WRONG_NO_OF_ARGS, "Incorrect number of arguments for PROCEDURE %s; got %d", b.Name(open-1), len(arguments))
	}
	value := arguments[key.Index]
	if b.ReadsTables(b.Inside(open)) {
		return nil, wire.Refuse("a subquery in this CALL", "the procedure runs on the shard of its key", "put its value into a user variable first")
	}
	isRepeatable := b.SetsInsertID == 0 && !b.Mentions(b.All(), ":=") && !b.Calls(value, sqltext.Volatile) && !b.Calls(value, sqltext.Clock)
	for i := value.From; i < value.To; i++ {
		isRepeatable = isRepeatable && !screen.MayBeStored(b, i)
	}
	return &plan.CallKey{Value: value, IsRepeatable: isRepeatable, Parameter: key.Parameter, Tables: key.Tables}, nil
}

func screenArguments(b *draft.Builder, arguments sqltext.Span, call *plan.Call) (err error) {
	if b.ReadsTables(arguments) {
		_, err = screen.JudgeTokens(b, arguments, schema.Only(call.Shard), false)
	} else {
		err = screen.Expressions(b, arguments)
	}
	for i := arguments.From; i < arguments.To && err == nil; i++ {
		if b.Tokens[i].Kind == sqltext.UserVariable { // which may be an OUT parameter
			err = b.LeaveVariable(i)
		}
	}
	return err
}
