package ddl

import (
	"cmp"
	"slices"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/program"
	"shardgate/rewrite/internal/screen"
	"shardgate/rewrite/internal/syntax"
)

// createProgram puts a program where its tables are whole, and on every shard if it has no such table.
func createProgram(b *draft.Builder, kind int) (plan.Action, error) {
	d, name, next, err := b.ProgramAt(b.Name(kind), b.Skip(kind+1, "IF", "NOT", "EXISTS"))
	if err != nil {
		return nil, err
	}
	if d.Moving {
		return nil, draft.ErrProgramInMove
	}
	if name.Kind != "TRIGGER" && !b.Is(next, "(") {
		return b.Unsupported("CREATE " + name.Kind + " statements of this form"), nil
	}
	b.Defining = true
	created := &plan.Program{Kind: name.Kind, Name: b.Name(next - 1)}
	if err := placeProgram(b, d, created, next); err != nil {
		return nil, err
	}
	dropDefiner(b, kind)
	created.HasText = b.Mentions(b.All(), "CHAR", "CHARACTER", "VARCHAR", "TINYTEXT", "TEXT", "MEDIUMTEXT", "LONGTEXT", "ENUM")
	if _, exists := d.Programs[name]; exists && b.HasPhrase(1, "OR", "REPLACE") {
		created.Purges = true
		addTableOfTrigger(created, d, name)
	} else if exists {
		created.Shards, created.Tables = schema.Only(draft.ShardOf(d, name)), nil
	}
	return created, nil
}

// placeProgram checks the definition that follows a program's name at token next, and notes the shards that need it.
func placeProgram(b *draft.Builder, d *schema.Database, p *plan.Program, next int) error {
	name := schema.ProgramName{Kind: p.Kind, Name: strings.ToLower(p.Name)}
	f := draft.NewDependencies(d)
	f.Seen[name] = true
	if err := program.AddDefined(b, f); err != nil {
		return err
	}
	switch name.Kind {
	case "TRIGGER":
		on, err := b.TableAt(b.Find(syntax.Span(next, len(b.Tokens)), "ON") + 1)
		if err != nil {
			return err
		}
		p.Shards = on.Holders
		addTable(p, on.Table)
		return cmp.Or(draft.CheckUsable(d, on.Table, on.Spelled), program.CheckHolders(f, on.Table, "this trigger"))
	case "PROCEDURE":
		key, err := program.KeyOfDefined(b, d)
		if err = cmp.Or(err, program.CheckKeyed(f, key, name)); err != nil {
			return err
		}
	case "FUNCTION":
		if f.Writes {
			return screen.ErrWritingFunction
		}
	}
	p.Shards = cmp.Or(f.Shards, d.All)
	return nil
}

func addTable(p *plan.Program, t *schema.Table) {
	if !t.Whole() && !slices.Contains(p.Tables, t) {
		p.Tables = append(p.Tables, t)
	}
}

// addTableOfTrigger adds the table of an existing program, if that is a trigger.
func addTableOfTrigger(p *plan.Program, d *schema.Database, name schema.ProgramName) {
	if table := d.Programs[name].Table; table != "" {
		addTable(p, d.Table(table))
	}
}

// dropDefiner leaves out a DEFINER before token end. The proxy's users are not the servers' accounts.
func dropDefiner(b *draft.Builder, end int) {
	i := b.Find(syntax.Span(0, end), "DEFINER")
	if !b.HasPhrase(i, "DEFINER", "=") || i+3 > end {
		return
	}
	next := i + 3
	if b.Is(next, "(") || b.At(next).Kind == sqltext.UserVariable {
		next = b.After(next)
	}
	b.Substitute(syntax.Span(i, next), nil)
}

func dropProgram(b *draft.Builder) (plan.Action, error) {
	d, name, next, err := b.ProgramAt(b.Name(1), b.Skip(2, "IF", "EXISTS"))
	if err != nil {
		return nil, err
	}
	if d.Moving && name.Kind != "TRIGGER" && d.Programs[name].Shard != "" {
		return nil, draft.ErrProgramInMove
	}
	if _, exists := d.Programs[name]; !exists && name.Kind == "FUNCTION" { // without a database, it could mean one of the server's own
		if next == len(b.Tokens) && b.Is(2, "IF") {
			return &plan.Nothing{Note: draft.MissingProgram(d, name)}, nil
		}
		return nil, draft.MissingProgram(d, name)
	}
	dropped := &plan.Program{Kind: name.Kind, Name: b.Name(next - 1), Shards: schema.Only(draft.ShardOf(d, name)), Purges: true}
	addTableOfTrigger(dropped, d, name)
	return dropped, nil
}
