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
var foreignVerbs = strings.Fields(`ALTER ANALYZE BACKUP BINLOG CACHE CHANGE CHECK CHECKSUM CLONE CREATE DEALLOCATE DESC DESCRIBE
	DROP EXECUTE EXPLAIN FLUSH GRANT HANDLER IMPORT INSTALL KILL LOAD LOCK OPTIMIZE PREPARE PURGE RENAME REPAIR RESET RESTART REVOKE
	SHOW SHUTDOWN START STOP TRUNCATE UNINSTALL UNLOCK USE XA`)

// AddStored adds a program of the catalog, if that has it.
func AddStored(b *draft.Builder, f *draft.Dependencies, kind, name string) error {
	key := schema.ProgramName{Kind: kind, Name: strings.ToLower(name)}
	if _, exists := f.Database.Programs[key]; !exists || f.Seen[key] {
		return nil
	}
	f.Seen[key] = true
	stored, err := readStored(b, f.Database, key)
	if err != nil {
		return err
	}
	return AddDefined(stored, f)
}

// readStored returns a builder for the statement that has defined a program of the catalog.
func readStored(b *draft.Builder, d *schema.Database, name schema.ProgramName) (*draft.Builder, error) {
	var s sqltext.Statement
	program, dialect := d.Programs[name], b.Dialect
	dialect.Mode = program.Mode
	if s.Read([]byte(program.Text), dialect) != nil || s.Program() == 0 {
		return nil, wire.Refuse("the "+strings.ToLower(name.Kind)+" "+name.Name, "the backend's account cannot read its text",
			"create it anew through the proxy")
	}
	return b.For(&s), nil
}

// A programWalk goes through the statement that defines a program.
type programWalk struct {
	*draft.Builder
	*draft.Dependencies
	head
	qualifiers    draft.Qualifiers
	blocks        [][]string // the local variables of each that is open
	setsVariables bool       // of the user
	statement     int        // the token that has ended the last statement
	verb          int        // the token that makes the current statement a write, or 0
	assigns       bool       // a SET in the rest of the current statement is a clause of it
}

func startWalk(b *draft.Builder, f *draft.Dependencies) *programWalk {
	w := &programWalk{Builder: b, Dependencies: f, head: readHead(b.SQL), blocks: [][]string{nil}}
	for _, p := range w.parameters {
		w.declare(p.name)
	}
	return w
}

// AddDefined adds the program that the builder's statement defines, or is.
func AddDefined(b *draft.Builder, f *draft.Dependencies) error {
	w := startWalk(b, f)
	w.qualifiers = b.QualifiersIn(b.All())
	for i := w.body; i < len(b.Tokens); i++ {
		w.setsVariables = w.setsVariables || mayAssignAt(b.Statement, i)
	}
	for i, next := w.body, w.body; i < len(b.Tokens); i++ {
		var err error
		if i == next {
			err, next = w.statementPart(i), b.After(i)
		}
		f.ReadsUnlocked = f.ReadsUnlocked || w.startsUnlockedQuery(i)
		if err = cmp.Or(err, w.operand(i), b.CheckLocking(i)); err != nil {
			return err
		}
	}
	if f.Shards.Len() > 1 {
		return w.refuse("its tables are on several shards")
	}
	switch w.kind {
	case "PROCEDURE": // whose caller finds its key
		return nil
	case "TRIGGER":
		return checkTrigger(b, f.Database)
	}
	return checkUnsharded(b, f.Database)
}

// startsUnlockedQuery is false for a query inside a write, which locks what it reads.
func (w *programWalk) startsUnlockedQuery(i int) bool {
	if !w.Is(i, "SELECT") || w.verb != 0 {
		return false
	}
	hasTables := false
	for ; i < len(w.Tokens) && !w.Is(i, ";", ")"); i = w.After(i) {
		if w.Is(i, "FOR", "IN") && w.Is(i+1, "UPDATE", "SHARE") {
			return false
		}
		hasTables = hasTables || w.Is(i, "FROM")
	}
	return hasTables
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
	case kind == sqltext.UserVariable && !w.setsVariables:
		return nil
	case kind == sqltext.UserVariable:
		variable, err := w.UserVariable(i)
		w.Variables = append(w.Variables, variable)
		return err
	case kind == sqltext.SystemVariable:
		_, variable := w.Variable(i)
		w.Varies, w.ReadsKeyChecks = true, w.ReadsKeyChecks || variable == draft.KeyChecks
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
	case w.IsQualifier(i) && name == w.Database.Name && !w.qualifiers.Standalone[name]:
		return w.DropOwnQualifier(i, w.qualifiers)
	case w.MayBeForeign(i, w.Database, w.qualifiers) || w.IsSequence(i):
		return w.refuse("it may name another database, or a sequence, at " + name)
	case w.Is(i-1, "CALL") || w.Is(i-1, ".") && w.Is(i-3, "CALL"):
		return AddStored(w.Builder, w.Dependencies, "PROCEDURE", name)
	}
	class, _ := w.Call(i)
	w.ReadsClock, w.Varies = w.ReadsClock || class == sqltext.Clock, w.Varies || class == sqltext.Volatile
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
	case name == "ROW_COUNT" && !w.Mentions(before, "SELECT", "INSERT", "REPLACE", "UPDATE", "DELETE", "CALL"),
		name == "FOUND_ROWS" && !w.Mentions(before, "SELECT", "CALL"):
		return w.refuse(name + "() would describe a statement of the proxy's connection, not the client's")
	case name == "ROW_COUNT" || name == "FOUND_ROWS" || w.Database.Tables[strings.ToLower(name)] != nil && name == "USER":
	case class >= sqltext.Session:
		return w.refuse(name + "() would act on the proxy's connection, not the client's")
	}
	return AddStored(w.Builder, w.Dependencies, "FUNCTION", name)
}

func (w *programWalk) mention(i int) error {
	t := w.Database.Tables[strings.ToLower(w.Name(i))]
	if t == nil || isRowField(w.SQL, i-2) {
		return nil
	}
	isWritten := w.isWritten(i)
	w.ReadsClock = w.ReadsClock || isWritten && t.Definition.ReadsClock()
	w.Tables = append(w.Tables, t)
	switch {
	case t.Split != nil:
		return w.refuse(t.Name() + " is split into several physical tables")
	case t.Rule.Global && isWritten:
		return w.refuse(t.Name() + " is on several shards")
	case t.Unusable != nil:
		return t.Unusable
	case t.Whole():
		w.Shards.Unite(&t.Holders)
	}
	if t.Holders != schema.Only(schema.Home) {
		if err := w.CheckNotHidden(w.Database, t, w.title); err != nil {
			return err
		}
	}
	if isWritten {
		written := append(draft.BasesOf(w.Database, t), t)
		w.Written = append(w.Written, written...)
		return cmp.Or(w.checkDuties(written), addTriggers(w.Builder, w.Dependencies, t, w.verb))
	}
	return nil
}

// isWritten reports whether the current statement may change a table that token i names.
func (w *programWalk) isWritten(i int) bool {
	before := syntax.Span(w.verb, i)
	switch {
	case w.verb == 0:
		return false
	case w.Is(w.verb, "UPDATE", "DELETE"):
		return w.Find(before, "SET", "WHERE") >= i
	}
	return !w.Mentions(before, "SELECT", "VALUES", "SET")
}
