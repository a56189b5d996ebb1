package rewrite

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// programName reads [database.]name at token i, and returns the token after it.
func (p *planner) programName(kind string, i int) (d *schema.Database, name schema.ProgramName, next int, err error) {
	database := ""
	if p.isQualifier(i) {
		p.dropQualifier(i)
		database, i = p.Name(i), i+2
	}
	if !p.IsName(i) {
		return nil, name, 0, p.syntaxError(i)
	}
	d, err = p.database(database)
	return d, schema.ProgramName{Kind: strings.ToUpper(kind), Name: strings.ToLower(p.Name(i))}, i + 1, err
}

// shardOf returns a shard that has a program or, to say that there is none, the home shard.
func shardOf(d *schema.Database, name schema.ProgramName) int {
	return max(schema.Home, slices.Index(d.Shards, d.Programs[name].Shard))
}

// createProgram puts a program where its tables are whole, and on every shard if it has no such table.
func (p *planner) createProgram(kind int) (plan.Action, error) {
	d, name, next, err := p.programName(p.Name(kind), p.Skip(kind+1, "IF", "NOT", "EXISTS"))
	if err != nil {
		return nil, err
	}
	if d.Moving {
		return nil, errProgramInMove
	}
	f := newFootprint(d)
	f.seen[name] = true
	if name.Kind == "TRIGGER" {
		on, err := p.tableAt(p.Find(span(next, len(p.Tokens)), "ON") + 1)
		if err != nil {
			return nil, err
		}
		if f.shards = on.Holders; !on.Whole() {
			return nil, wire.Refuse("a trigger on "+on.spelled, "that table is on several shards", "do its work in the application's transaction")
		}
	} else if !p.Is(next, "(") {
		return p.unsupported("CREATE " + name.Kind + " statements of this form"), nil
	}
	if err := p.addDefined(f); err != nil {
		return nil, err
	}
	if name.Kind == "FUNCTION" && f.writes {
		return nil, errWritingFunction
	}
	p.dropDefiner(kind)
	program := &plan.Program{Kind: name.Kind, Name: p.Name(next - 1), Shards: f.shards}
	program.HasText = p.mentions(p.All(), "CHAR", "CHARACTER", "VARCHAR", "TINYTEXT", "TEXT", "MEDIUMTEXT", "LONGTEXT", "ENUM")
	if f.shards.Len() == 0 {
		program.Shards = d.All
	}
	if _, exists := d.Programs[name]; exists && p.HasPhrase(1, "OR", "REPLACE") {
		program.Purges = true
	} else if exists {
		program.Shards = schema.Only(shardOf(d, name))
	}
	return program, nil
}

var errWritingFunction = wire.Refuse("a stored function that writes", "a query that calls it would pass for a read", "make it a procedure")

// dropDefiner leaves out a DEFINER before token end. The proxy's users are not the servers' accounts.
func (p *planner) dropDefiner(end int) {
	i := p.Find(span(0, end), "DEFINER")
	if !p.HasPhrase(i, "DEFINER", "=") || i+3 > end {
		return
	}
	next := i + 3
	if p.Is(next, "(") || p.At(next).Kind == sqltext.UserVariable {
		next = p.After(next)
	}
	p.substitute(span(i, next), nil)
}

func (p *planner) dropProgram() (plan.Action, error) {
	d, name, next, err := p.programName(p.Name(1), p.Skip(2, "IF", "EXISTS"))
	if err != nil {
		return nil, err
	}
	if d.Moving && name.Kind != "TRIGGER" && d.Programs[name].Shard != "" {
		return nil, errProgramInMove
	}
	if _, exists := d.Programs[name]; !exists && name.Kind == "FUNCTION" { // without a database, it could mean one of the server's own
		if next == len(p.Tokens) && p.Is(2, "IF") {
			return &plan.Nothing{Note: missingProgram(d, name)}, nil
		}
		return nil, missingProgram(d, name)
	}
	return &plan.Program{Kind: name.Kind, Name: p.Name(next - 1), Shards: schema.Only(shardOf(d, name)), Purges: true}, nil
}

func missingProgram(d *schema.Database, name schema.ProgramName) *wire.Error {
	return wire.Errorf(mysql.ER_SP_DOES_NOT_EXIST, "%s %s.%s does not exist", name.Kind, d.Name, name.Name)
}

func (p *planner) call() (plan.Action, error) {
	d, name, next, err := p.programName("PROCEDURE", 1)
	if err != nil {
		return nil, err
	}
	if _, exists := d.Programs[name]; !exists {
		return nil, missingProgram(d, name)
	}
	f, arguments := newFootprint(d), span(next, len(p.Tokens))
	if err := cmp.Or(p.addStored(f, name.Kind, name.Name), p.adopt(f)); err != nil {
		return nil, err
	}
	if f.shards.Len() == 0 {
		f.shards.Add(shardOf(d, name))
	}
	if p.readsTables(arguments) {
		_, err = p.judgeTokens(arguments, f.shards, false)
	} else {
		err = p.screen(arguments)
	}
	for i := next; i < len(p.Tokens) && err == nil; i++ {
		if p.Tokens[i].Kind == sqltext.UserVariable { // which may be an OUT parameter
			err = p.leaveVariable(i)
		}
	}
	if f.writes {
		p.leaves().InsertID, err = true, cmp.Or(err, p.checkWritable())
	}
	return &plan.Call{Shard: f.shards.First(), Writes: f.writes, Controls: f.controls}, err
}

// storedFunction notes the call of the function that token i names.
func (p *planner) storedFunction(i int) error {
	if class := sqltext.FunctionOf([]byte(p.Name(i))); class >= sqltext.Session || class != sqltext.Unknown && p.Is(i-1, ".") {
		return wire.Refuse("this call of "+p.Name(i), "a shard would run its built-in function of that name", "rename the stored function")
	}
	if p.Is(i-1, ".") {
		i -= 2
	}
	d, name, _, err := p.programName("FUNCTION", i)
	if err != nil {
		return err
	}
	if _, exists := d.Programs[name]; !exists {
		return missingProgram(d, name)
	}
	if p.functions = cmp.Or(p.functions, newFootprint(d)); p.functions.database != d {
		return wire.Refuse("stored functions of two databases in one statement", "they have different shards", "give each a statement of its own")
	}
	if err := p.addStored(p.functions, name.Kind, name.Name); err != nil {
		return err
	}
	if p.functions.writes {
		return errWritingFunction
	}
	return p.adopt(p.functions)
}

// changes notes that the statement writes rows of a table, and so fires its triggers.
func (p *planner) changes(d *schema.Database, t *schema.Table) error {
	f := newFootprint(d)
	if err := cmp.Or(p.uses(d, t, true), p.addTriggers(f, t)); err != nil {
		return err
	}
	if f.shards.Len() > 0 && f.shards != t.Holders {
		return wire.Refuse("a write to "+t.Name(), "it has a trigger that needs a table on another shard", "drop the trigger")
	}
	p.triggered = p.triggered || len(f.seen) > 0
	return p.adopt(f)
}

// adopt gives the plan the needs of programs that the statement runs.
func (p *planner) adopt(f *footprint) (err error) {
	if f.variables != nil || f.insertID {
		leaves := p.leaves()
		leaves.Variables, leaves.InsertID = append(leaves.Variables, f.variables...), leaves.InsertID || f.insertID
	}
	for _, t := range f.tables {
		err = cmp.Or(err, p.reaches(f.database, t, f.writes && t.Whole()))
	}
	return err
}
