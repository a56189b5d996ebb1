// Package ddl plans schema changes, the definitions of stored programs, and table maintenance.
package ddl

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/access"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/physical"
	"shardgate/rewrite/internal/syntax"
)

// Plan plans a schema change by its tokens. What it does to a table's columns and keys
// is learnt from a server, by a trial, rather than from the parser.
func Plan(b *draft.Builder) (plan.Action, error) {
	b.Plan.Reusable = false
	if err := b.CheckWritable(); err != nil {
		return nil, err
	}
	object := b.Find(b.All(), "TABLE", "TABLES", "INDEX", "VIEW", "DATABASE", "SCHEMA", "TRIGGER", "PROCEDURE", "FUNCTION", "EVENT", "USER", "SEQUENCE")
	verb, kind := strings.ToUpper(b.Name(0)), strings.ToUpper(b.Name(object))
	switch {
	case verb == "TRUNCATE":
		return truncate(b)
	case b.Program() > 0 && kind != "EVENT":
		return createProgram(b, b.Program())
	case verb == "DROP" && b.Is(1, "PROCEDURE", "FUNCTION", "TRIGGER"):
		return dropProgram(b)
	case defaultCalls(b.SQL, b.All(), sqltext.Session):
		return nil, wire.Refuse("a default that reads the session", "it would see the proxy's connection to the shard, not the client's",
			"give the value in each INSERT")
	case verb == "CREATE" && kind == "TABLE" && object == b.Skip(afterVerb(b.SQL), "TEMPORARY"):
		return createTable(b, b.Skip(object+1, "IF", "NOT", "EXISTS"))
	case verb == "ALTER" && kind == "TABLE" && object == 1:
		return alterTable(b, b.Skip(2, "IF", "EXISTS"))
	case verb == "DROP" && object == b.Skip(1, "TEMPORARY") && b.Is(object, "TABLE", "TABLES"):
		return dropTables(b, object+1)
	case verb == "RENAME" && object == 1 && b.Is(1, "TABLE", "TABLES"):
		return onOneShard(b, 2, "TO", ",")
	case (verb == "CREATE" || verb == "DROP") && kind == "INDEX":
		return planIndex(b)
	case verb != "RENAME" && kind == "VIEW":
		return planView(b, object+1)
	case kind == "DATABASE" || kind == "SCHEMA":
		if name := b.Name(5); verb == "CREATE" && b.HasPhrase(2, "IF", "NOT", "EXISTS") && b.Catalog.Database(name) != nil {
			_, err := b.FindDatabase(name)
			return &plan.Nothing{}, err
		}
		return nil, wire.Refuse(verb+" DATABASE", "databases are defined in the configuration file", "change the file, and the shards directly")
	}
	return b.Unsupported(strings.TrimSpace(verb+" "+kind) + " statements of this form"), nil
}

// afterVerb returns the token after the first word, and after MariaDB's OR REPLACE.
func afterVerb(s *syntax.SQL) int {
	if s.Dialect.MariaDB {
		return s.Skip(1, "OR", "REPLACE")
	}
	return 1
}

func startDefine(b *draft.Builder, verb plan.DefineVerb, at int) (*plan.Define, draft.TableName, error) {
	name, err := b.TableAt(at)
	switch {
	case err != nil:
	case b.Is(afterVerb(b.SQL), "TEMPORARY"):
		if !name.Temporary {
			name.Table = schema.NewTemporary(name.Spelled)
		}
	case name.Temporary && verb == plan.Create:
		err = wire.Refuse("a table named "+name.Spelled, "the session has a temporary one of that name", "drop that first")
	default:
		err = cmp.Or(access.Uses(b, b.Plan.Database, name.Table, true), draft.CheckAtRest(name.Table))
	}
	if err == nil {
		physical.NameOfPart(b, name, physical.PartName)
	}
	if err == nil && !name.Whole() && (name.Definition != nil || name.Split != nil) && !b.IsSameName(name.Name(), name.Spelled) && verb == plan.Create {
		err = wire.Refuse("a table "+name.Spelled+" beside "+name.Name(), "a rule holds for a name in any letter case", "choose another name")
	}
	return &plan.Define{Table: name.Table, Name: name.Spelled, Verb: verb}, name, err
}

// readWait reads MariaDB's WAIT or NOWAIT, if that stands at token i, and returns the token after it.
func readWait(s *syntax.SQL, define *plan.Define, i int) int {
	seconds, errNoNumber := strconv.Atoi(string(s.Bytes(s.At(i + 1))))
	switch {
	case !s.Dialect.MariaDB:
	case s.Is(i, "NOWAIT"):
		define.Wait = new(time.Duration(0))
		return i + 1
	case s.Is(i, "WAIT") && errNoNumber == nil:
		define.Wait = new(time.Duration(seconds) * time.Second)
		return i + 2
	}
	return i
}

func truncate(b *draft.Builder) (plan.Action, error) {
	define, name, err := startDefine(b, plan.Truncate, b.Skip(1, "TABLE"))
	define.RestartsIDs = true
	readWait(b.SQL, define, name.To)
	return define, err
}

func planIndex(b *draft.Builder) (plan.Action, error) {
	define, name, err := startDefine(b, plan.Alter, b.Find(b.All(), "ON")+1)
	if err != nil {
		return nil, err
	}
	head, rest := syntax.Span(0, name.From), syntax.Span(name.To, len(b.Tokens))
	readWait(b.SQL, define, b.Find(rest, "WAIT", "NOWAIT"))
	lenient := anyAlgorithm(b.SQL, rest)
	define.Trial, define.Lenient = plan.Gap{Before: syntax.Splice(head), After: syntax.Splice(rest, lenient)}, syntax.Splice(b.All(), lenient)
	define.Mock = plan.Gap{Before: syntax.Splice(head), After: syntax.Splice(rest)}
	if b.Is(0, "DROP") {
		define.JudgesRows = b.RefersTo(head, "PRIMARY")
		return define, nil
	}
	define.JudgesRows = b.Mentions(head, "UNIQUE", "SPATIAL") || !indexesStoredColumns(b.SQL, name.Definition, rest)
	define.OnlyIndexes = !define.JudgesRows
	define.OnlyUniques = b.Mentions(head, "UNIQUE") && !b.Is(1, "OR") && indexesStoredColumns(b.SQL, name.Definition, rest)
	return define, nil
}

func dropTables(b *draft.Builder, at int) (plan.Action, error) {
	drop := &plan.Drop{IfExists: b.HasPhrase(at, "IF", "EXISTS"), Temporary: b.Is(1, "TEMPORARY")}
	for i := b.Skip(at, "IF", "EXISTS"); ; {
		name, err := b.TableAt(i)
		if err == nil && !drop.Temporary {
			err = cmp.Or(access.Uses(b, b.Plan.Database, name.Table, true), draft.CheckAtRest(name.Table))
		}
		if err != nil {
			return nil, err
		}
		drop.Tables, drop.Names = append(drop.Tables, name.Table), append(drop.Names, name.Spelled)
		i = name.To + 1
		if b.Is(name.To, ",") {
			continue
		}
		if name.To == len(b.Tokens) || i == len(b.Tokens) && b.Is(name.To, "RESTRICT", "CASCADE") {
			return drop, nil
		}
		return nil, b.SyntaxError(name.To)
	}
}

func planView(b *draft.Builder, at int) (plan.Action, error) {
	at = b.Skip(b.Skip(at, "IF", "EXISTS"), "IF", "NOT", "EXISTS")
	if b.Is(0, "DROP") {
		return onOneShard(b, at, ",")
	}
	dropDefiner(b, at)
	define, name, err := startDefine(b, plan.Create, at)
	if err != nil {
		return nil, err
	}
	if !name.Whole() {
		return nil, wire.Refuse("a view named "+name.Spelled, "that name has a rule for a table", "choose another name")
	}
	b.Defining = true
	return define, judgeDefinition(b, syntax.Span(name.To, len(b.Tokens)), name)
}

// onOneShard plans DDL that lists, from token i on, tables which must all be whole on one shard.
func onOneShard(b *draft.Builder, i int, separators ...string) (plan.Action, error) {
	define, name, err := startDefine(b, plan.Alter, i)
	for err == nil {
		err = checkStaysPut(define.Table, name)
		if !b.Is(name.To, separators...) {
			break
		}
		old := name
		if err == nil {
			name, err = b.TableAt(name.To + 1)
		}
		if b.Is(old.To, "TO") {
			define.NewNames = append(define.NewNames, plan.Redefinition{Old: old.Spelled, New: name.Spelled})
		}
	}
	if err == nil && name.To < len(b.Tokens) && !b.Is(name.To, "RESTRICT", "CASCADE") {
		err = b.SyntaxError(name.To)
	}
	return define, err
}

func checkStaysPut(t *schema.Table, newName draft.TableName) error {
	if t.Temporary || newName.Temporary {
		return wire.Refuse("renaming a temporary table", "the session knows it by its name", "create the new table and copy the rows")
	}
	if !t.Whole() || !newName.Whole() || t.Holders != newName.Holders {
		return wire.Refuse("this change of the name of "+t.Name(),
			"a table's name decides where its rows are looked for, so they would be stranded", "create the new table and copy the rows")
	}
	return draft.CheckAtRest(newName.Table)
}
