package screen

import (
	"cmp"

	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/access"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/program"
)

// ErrWritingFunction refuses a stored function that changes rows.
var ErrWritingFunction = wire.Refuse("a stored function that writes", "a query that calls it would pass for a read", "make it a procedure")

// storedFunction notes the call of the function that token i names.
func storedFunction(b *draft.Builder, i int) error {
	if class := sqltext.FunctionOf([]byte(b.Name(i))); class >= sqltext.Session || class != sqltext.Unknown && b.Is(i-1, ".") {
		return wire.Refuse("this call of "+b.Name(i), "a shard would run its built-in function of that name", "rename the stored function")
	}
	if b.Is(i-1, ".") {
		i -= 2
	}
	d, name, _, err := b.ProgramAt("FUNCTION", i)
	if err != nil {
		return err
	}
	if _, exists := d.Programs[name]; !exists {
		return draft.MissingProgram(d, name)
	}
	b.Functions = cmp.Or(b.Functions, draft.NewDependencies(d))
	if b.Functions.Database != d {
		return wire.Refuse("stored functions of two databases in one statement", "they have different shards", "give each a statement of its own")
	}
	if err := program.AddStored(b, b.Functions, name.Kind, name.Name); err != nil {
		return err
	}
	if b.Functions.Writes {
		return ErrWritingFunction
	}
	if b.Functions.Tables != nil && !b.Is(0, "INSERT", "REPLACE", "UPDATE", "DELETE") { // the query then runs as one that locks
		b.Plan.Search.Unlocked = true
	}
	return access.Adopt(b, b.Functions)
}
