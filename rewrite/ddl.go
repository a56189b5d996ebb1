package rewrite

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// ddl plans a schema change by its tokens. What it does to a table's columns and keys
// is learnt from a server, by a trial, rather than from the parser.
func (p *planner) ddl() (plan.Action, error) {
	if p.HasPhrase(0, "DROP", "PREPARE") {
		return p.dynamic()
	}
	p.plan.Reusable = false
	if err := p.checkWritable(); err != nil {
		return nil, err
	}
	object := p.Find(p.All(), "TABLE", "TABLES", "INDEX", "VIEW", "DATABASE", "SCHEMA", "TRIGGER", "PROCEDURE", "FUNCTION", "EVENT", "USER", "SEQUENCE")
	verb, kind := strings.ToUpper(p.Name(0)), strings.ToUpper(p.Name(object))
	switch {
	case verb == "TRUNCATE":
		return p.truncate()
	case p.Program() > 0 && kind != "EVENT":
		return p.createProgram(p.Program())
	case verb == "DROP" && p.Is(1, "PROCEDURE", "FUNCTION", "TRIGGER"):
		return p.dropProgram()
	case p.defaultCalls(p.All(), sqltext.Session):
		return nil, wire.Refuse("a default that reads the session", "it would see the proxy's connection to the shard, not the client's", "give the value in each INSERT")
	case verb == "CREATE" && kind == "TABLE" && object == p.Skip(1, "TEMPORARY"):
		return p.createTable(p.Skip(object+1, "IF", "NOT", "EXISTS"))
	case verb == "ALTER" && kind == "TABLE" && object == 1:
		return p.alterTable(p.Skip(2, "IF", "EXISTS"))
	case verb == "DROP" && object == p.Skip(1, "TEMPORARY") && p.Is(object, "TABLE", "TABLES"):
		return p.dropTables(object + 1)
	case verb == "RENAME" && object == 1 && p.Is(1, "TABLE", "TABLES"):
		return p.onOneShard(2, "TO", ",")
	case (verb == "CREATE" || verb == "DROP") && kind == "INDEX":
		return p.index()
	case verb != "RENAME" && kind == "VIEW":
		return p.view(object + 1)
	case kind == "DATABASE" || kind == "SCHEMA":
		if name := p.Name(5); verb == "CREATE" && p.HasPhrase(2, "IF", "NOT", "EXISTS") && p.catalog.Database(name) != nil {
			_, err := p.database(name)
			return &plan.Nothing{}, err
		}
		return nil, wire.Refuse(verb+" DATABASE", "databases are defined in the configuration file", "change the file, and the shards directly")
	}
	return p.unsupported(strings.TrimSpace(verb+" "+kind) + " statements of this form"), nil
}

func (p *planner) define(verb plan.DefineVerb, at int) (*plan.Define, tableName, error) {
	name, err := p.tableAt(at)
	switch {
	case err != nil:
	case p.Is(1, "TEMPORARY"):
		if !name.Temporary {
			name.Table = schema.NewTemporary(name.spelled)
		}
	case name.Temporary && verb == plan.Create:
		err = wire.Refuse("a table named "+name.spelled, "the session has a temporary one of that name", "drop that first")
	default:
		err = cmp.Or(p.uses(p.plan.Database, name.Table, true), checkAtRest(name.Table))
	}
	if err == nil {
		p.nameOfPart(name, partName)
	}
	if err == nil && !name.Whole() && (name.Definition != nil || name.Split != nil) && !p.isSameName(name.Name(), name.spelled) && verb == plan.Create {
		err = wire.Refuse("a table "+name.spelled+" beside "+name.Name(), "a rule holds for a name in any letter case", "choose another name")
	}
	return &plan.Define{Table: name.Table, Name: name.spelled, Verb: verb}, name, err
}

// readWait reads MariaDB's WAIT or NOWAIT, if that stands at token i, and returns the token after it.
func (p *planner) readWait(define *plan.Define, i int) int {
	seconds, errNoNumber := strconv.Atoi(string(p.Bytes(p.At(i + 1))))
	switch {
	case !p.Dialect.MariaDB:
	case p.Is(i, "NOWAIT"):
		define.Wait = new(time.Duration(0))
		return i + 1
	case p.Is(i, "WAIT") && errNoNumber == nil:
		define.Wait = new(time.Duration(seconds) * time.Second)
		return i + 2
	}
	return i
}

func (p *planner) truncate() (plan.Action, error) {
	define, name, err := p.define(plan.Truncate, p.Skip(1, "TABLE"))
	define.RestartsIDs = true
	p.readWait(define, name.to)
	return define, err
}

func (p *planner) index() (plan.Action, error) {
	define, name, err := p.define(plan.Alter, p.Find(p.All(), "ON")+1)
	if err != nil {
		return nil, err
	}
	head, rest := span(0, name.from), span(name.to, len(p.Tokens))
	p.readWait(define, p.Find(rest, "WAIT", "NOWAIT"))
	lenient := p.anyAlgorithm(rest)
	define.Trial, define.Lenient = plan.Gap{Before: splice(head), After: splice(rest, lenient)}, splice(p.All(), lenient)
	if p.Is(0, "DROP") {
		define.JudgesRows = p.refersTo(head, "PRIMARY")
		return define, nil
	}
	define.JudgesRows = p.mentions(head, "UNIQUE", "SPATIAL") || !p.indexesStoredColumns(name.Definition, rest)
	define.OnlyIndexes = !define.JudgesRows
	return define, nil
}

func (p *planner) dropTables(at int) (plan.Action, error) {
	drop := &plan.Drop{IfExists: p.HasPhrase(at, "IF", "EXISTS"), Temporary: p.Is(1, "TEMPORARY")}
	for i := p.Skip(at, "IF", "EXISTS"); ; {
		name, err := p.tableAt(i)
		if err == nil && !drop.Temporary {
			err = cmp.Or(p.uses(p.plan.Database, name.Table, true), checkAtRest(name.Table))
		}
		if err != nil {
			return nil, err
		}
		drop.Tables, drop.Names = append(drop.Tables, name.Table), append(drop.Names, name.spelled)
		if i = name.to + 1; p.Is(name.to, ",") {
			continue
		}
		if name.to == len(p.Tokens) || i == len(p.Tokens) && p.Is(name.to, "RESTRICT", "CASCADE") {
			return drop, nil
		}
		return nil, p.syntaxError(name.to)
	}
}

func (p *planner) view(at int) (plan.Action, error) {
	at = p.Skip(p.Skip(at, "IF", "EXISTS"), "IF", "NOT", "EXISTS")
	if p.Is(0, "DROP") {
		return p.onOneShard(at, ",")
	}
	p.dropDefiner(at)
	define, name, err := p.define(plan.Create, at)
	if err != nil {
		return nil, err
	}
	if !name.Whole() {
		return nil, wire.Refuse("a view named "+name.spelled, "that name has a rule for a table", "choose another name")
	}
	p.defining = true
	return define, p.judgeDefinition(span(name.to, len(p.Tokens)), name)
}

// onOneShard plans DDL that lists, from token i on, tables which must all be whole on one shard.
func (p *planner) onOneShard(i int, separators ...string) (plan.Action, error) {
	define, name, err := p.define(plan.Alter, i)
	for err == nil {
		if err = checkStaysPut(define.Table, name); !p.Is(name.to, separators...) {
			break
		}
		if err == nil {
			name, err = p.tableAt(name.to + 1)
		}
	}
	if err == nil && name.to < len(p.Tokens) && !p.Is(name.to, "RESTRICT", "CASCADE") {
		err = p.syntaxError(name.to)
	}
	return define, err
}

func checkStaysPut(t *schema.Table, newName tableName) error {
	if t.Temporary || newName.Temporary {
		return wire.Refuse("renaming a temporary table", "the session knows it by its name", "create the new table and copy the rows")
	}
	if !t.Whole() || !newName.Whole() || t.Holders != newName.Holders {
		return wire.Refuse("this change of the name of "+t.Name(),
			"a table's name decides where its rows are looked for, so they would be stranded", "create the new table and copy the rows")
	}
	return checkAtRest(newName.Table)
}
