// Package program finds, by their tokens, what stored programs depend on and what they may do.
package program

import (
	"cmp"
	"slices"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/syntax"
)

// foreignVerbs start the statements whose effects the proxy could not follow from inside a program.
var foreignVerbs = strings.Fields(`ALTER ANALYZE BACKUP BINLOG CACHE CHANGE CHECK CHECKSUM CLONE CREATE DEALLOCATE DESC DESCRIBE DROP EXECUTE EXPLAIN FLUSH GRANT HANDLER
	IMPORT INSTALL KILL LOAD LOCK OPTIMIZE PREPARE PURGE RENAME REPAIR RESET RESTART REVOKE SHOW SHUTDOWN START STOP TRUNCATE UNINSTALL UNLOCK USE XA`)

// AddStored adds a program of the catalog, if that has it.
func AddStored(b *draft.Builder, f *draft.Dependencies, kind, name string) error {
	key := schema.ProgramName{Kind: kind, Name: strings.ToLower(name)}
	program, exists := f.Database.Programs[key]
	if !exists || f.Seen[key] {
		return nil
	}
	f.Seen[key] = true
	var s sqltext.Statement
	dialect := b.Dialect
	if dialect.Mode = program.Mode; s.Read([]byte(program.Text), dialect) != nil || s.Program() == 0 {
		return wire.Refuse("the "+strings.ToLower(kind)+" "+name, "the backend's account cannot read its text", "create it anew through the proxy")
	}
	return AddDefined(draft.New(&s, b.Catalog, b.Session), f)
}

// AddTriggers adds the triggers that a write to a table or view fires.
func AddTriggers(b *draft.Builder, f *draft.Dependencies, t *schema.Table) (err error) {
	for _, t := range append(draft.BasesOf(f.Database, t), t) {
		for name, program := range f.Database.Programs {
			if program.Table == strings.ToLower(t.Name()) && t.Whole() && !t.Temporary {
				err = cmp.Or(err, AddStored(b, f, name.Kind, name.Name))
			}
		}
	}
	return err
}

// A programWalk goes through the statement that defines a program.
type programWalk struct {
	*draft.Builder
	*draft.Dependencies
	title      string
	qualifiers draft.Qualifiers
	blocks     [][]string // the local variables of each that is open
	body       int        // its first token
	statement  int        // the token that has ended the last statement
	verb       int        // the token that makes the current statement a write, or 0
	assigns    bool       // a SET in the rest of the current statement is a clause of it
}

// startWalk reads the head of the program that the planner's statement defines.
func startWalk(b *draft.Builder, f *draft.Dependencies) *programWalk {
	kind := b.Program()
	body := b.EndOfName(b.Skip(kind+1, "IF", "NOT", "EXISTS"))
	w := &programWalk{Builder: b, Dependencies: f, title: "the " + strings.ToLower(b.Name(kind)) + " " + b.Name(body-1), blocks: [][]string{nil}}
	if b.Is(kind, "TRIGGER") {
		body = b.Find(syntax.Span(body, len(b.Tokens)), "ROW") + 1
	} else {
		for _, parameter := range b.Split(b.Inside(body)) {
			w.declare(parameter.From, b.Skip(b.Skip(b.Skip(parameter.From, "IN"), "OUT"), "INOUT"))
		}
		body = b.After(body)
	}
	w.body = body
	return w
}

// AddDefined adds the program that the planner's statement defines.
func AddDefined(b *draft.Builder, f *draft.Dependencies) error {
	w := startWalk(b, f)
	w.qualifiers = b.QualifiersIn(b.All())
	for i, next := w.body, w.body; i < len(b.Tokens); i++ {
		var err error
		if i == next {
			err, next = w.statementPart(i), b.After(i)
		}
		if err = cmp.Or(err, w.operand(i), b.CheckLocking(i)); err != nil {
			return err
		}
	}
	if f.Shards.Len() > 1 {
		return w.refuse("its tables are on several shards")
	}
	return nil
}

func (w *programWalk) refuse(reason string) error {
	return wire.Refuse(w.title, reason, "a stored program must keep to tables that are whole on one shard, and reads of global ones")
}

func (w *programWalk) declare(tokens ...int) {
	for _, i := range tokens {
		w.blocks[len(w.blocks)-1] = append(w.blocks[len(w.blocks)-1], w.Name(i))
	}
}

// statementPart looks at a token outside parentheses.
func (w *programWalk) statementPart(i int) error {
	isOperand := w.At(i-1).Kind == sqltext.Symbol && !w.Is(i-1, ";", ":", ")") ||
		w.Is(i-1, "SELECT", "WHERE", "AND", "OR", "NOT", "BY", "SET", "DECLARE", "INTO", "FROM", "AS", "JOIN", "UPDATE", "IF", "WHEN", "RETURN",
			"CALL", "WHILE", "ELSEIF")
	switch {
	case w.Is(i, ";"):
		w.verb, w.assigns, w.statement = 0, false, i
	case w.Is(i, "CASE") && !w.Is(i-1, "END"), w.Is(i, "BEGIN") && !isOperand && !w.assigns:
		w.blocks = append(w.blocks, nil)
	case w.Is(i, "END") && !w.Is(i+1, "IF", "LOOP", "WHILE", "REPEAT", "FOR"):
		w.blocks = w.blocks[:max(1, len(w.blocks)-1)]
	case w.Is(i, "DECLARE") && !w.Is(i+2, "CONDITION", "CURSOR", "HANDLER"):
		for w.declare(i + 1); w.Is(i+2, ","); i += 2 {
			w.declare(i + 3)
		}
	case isOperand || w.assigns:
	case w.Is(i, "INSERT", "REPLACE", "DELETE", "UPDATE") && !w.Is(i-1, "FOR") && (!w.Is(i+1, "(") || w.Is(i, "UPDATE")):
		w.verb, w.assigns, w.Writes = i, true, true
	case w.Is(i, "SIGNAL", "RESIGNAL", "SELECT"):
		w.assigns = true
	case w.Is(i, "SET") && !w.Is(i-1, "CHARACTER", "CHAR") && !w.Is(i+1, "("):
		return w.checkSet(i)
	case w.Is(i, "COMMIT", "ROLLBACK", "SAVEPOINT") || w.HasPhrase(i, "START", "TRANSACTION"):
		w.Controls = true
	case w.Is(i, foreignVerbs...) && !w.HasPhrase(i, "TRUNCATE", "(") && !w.HasPhrase(i, "HANDLER", "FOR"):
		return w.refuse("it has a " + strings.ToUpper(w.Name(i)) + " statement")
	}
	return nil
}

func (w *programWalk) checkSet(i int) error {
	w.assigns = true
	for _, item := range w.Split(syntax.Span(i+1, w.Find(syntax.Span(i, len(w.Tokens)), ";"))) {
		isLocal := schema.IndexOf(slices.Concat(w.blocks...), w.Name(item.From)) >= 0 && w.Is(item.From+1, "=", ":=") && !w.Is(item.From, "PASSWORD")
		if !isLocal && w.At(item.From).Kind != sqltext.UserVariable && !w.HasPhrase(item.From, "NEW", ".") {
			return w.refuse("it sets a system variable")
		}
	}
	return nil
}

// operand looks at any token of the body.
func (w *programWalk) operand(i int) error {
	name := w.Name(i)
	if w.Is(i, "NEW", "OLD") { // a trigger's rows
		w.qualifiers.Standalone[name] = true
	}
	switch kind := w.Tokens[i].Kind; {
	case kind == sqltext.UserVariable:
		variable, err := w.UserVariable(i)
		w.Variables = append(w.Variables, variable)
		return err
	case kind == sqltext.SystemVariable:
		_, variable := w.Variable(i)
		if draft.SessionPieces[variable] != plan.Text && !strings.HasSuffix(variable, "_count") || session.IsTimeOut(variable) {
			return w.refuse("it would read @@" + variable + " of the proxy's connection")
		}
		return nil
	case w.HasPhrase(i, "INTO", "OUTFILE") || w.HasPhrase(i, "INTO", "DUMPFILE"):
		return draft.ErrServerFiles
	case !w.IsName(i):
		return nil
	case w.Is(i-1, ".") && !w.Is(i-3, "CALL", "INTO") && w.Is(i+1, "(") && sqltext.FunctionOf([]byte(name)) != sqltext.Unknown && w.IsRoutine(name):
		return w.refuse("a shard would run its built-in function " + name)
	case w.IsQualifier(i) && name == w.Dependencies.Database.Name && !w.qualifiers.Standalone[name]:
		w.DropQualifier(i)
		return nil
	case w.MayBeForeign(i, w.Dependencies.Database, w.qualifiers) || w.IsSequence(i):
		return w.refuse("it may name another database, or a sequence, at " + name)
	case w.Is(i-1, "CALL") || w.Is(i-1, ".") && w.Is(i-3, "CALL"):
		return AddStored(w.Builder, w.Dependencies, "PROCEDURE", name)
	}
	if w.Is(i+1, "(") || w.Is(i, "CURRENT_USER") {
		if err := w.function(name, syntax.Span(w.body, w.statement)); err != nil {
			return err
		}
	}
	return w.mention(i)
}

func (w *programWalk) function(name string, before sqltext.Span) error {
	switch class, name := sqltext.FunctionOf([]byte(name)), strings.ToUpper(name); {
	case name == "LAST_INSERT_ID":
		w.InsertID = true
	case name == "ROW_COUNT" && !w.Mentions(before, "SELECT", "INSERT", "REPLACE", "UPDATE", "DELETE", "CALL"), name == "FOUND_ROWS" && !w.Mentions(before, "SELECT", "CALL"):
		return w.refuse(name + "() would describe a statement of the proxy's connection, not the client's")
	case name == "ROW_COUNT" || name == "FOUND_ROWS" || w.Dependencies.Database.Tables[strings.ToLower(name)] != nil && name == "USER":
	case class >= sqltext.Session:
		return w.refuse(name + "() would act on the proxy's connection, not the client's")
	}
	return AddStored(w.Builder, w.Dependencies, "FUNCTION", name)
}

func (w *programWalk) mention(i int) error {
	t := w.Dependencies.Database.Tables[strings.ToLower(w.Name(i))]
	if t == nil {
		return nil
	}
	isWritten := w.verb > 0 && (w.Is(w.verb, "UPDATE", "DELETE") || !w.Mentions(syntax.Span(w.verb, i), "SELECT", "VALUES", "SET"))
	switch w.Tables = append(w.Tables, t); {
	case t.Sharded() || t.Rule.Global && isWritten:
		return w.refuse(t.Name() + " is on several shards")
	case t.Unusable != nil:
		return t.Unusable
	case t.Whole():
		w.Shards.Unite(&t.Holders)
	}
	if t.Holders != schema.Only(schema.Home) {
		if err := w.CheckNotHidden(w.Dependencies.Database, t, w.title); err != nil {
			return err
		}
	}
	if isWritten {
		return AddTriggers(w.Builder, w.Dependencies, t)
	}
	return nil
}
