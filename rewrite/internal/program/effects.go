package program

import (
	"slices"
	"strings"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/syntax"
)

// Two kinds of stored code run where no plan follows them: the functions in a view, and triggers that were put on the shards
// directly and name a physical table or database. A variable or a named lock that they set would stay on a pooled connection, for another session to find.

const unseenEffect = "sets a variable, takes a named lock, or runs code that the backend's account cannot read"

// CheckUnseenEffects refuses a statement that would run such code.
func CheckUnseenEffects(b *draft.Builder, d *schema.Database, t *schema.Table, writes bool) error {
	if len(d.Programs) == 0 || b.ChangesSchema() || b.Is(0, "LOCK", "SHOW", "DESC", "DESCRIBE") {
		return nil
	}
	search := effectSearch{Builder: b, database: d, seen: map[schema.ProgramName]bool{}}
	for _, t := range append(draft.BasesOf(d, t), t) {
		var view sqltext.Statement
		_ = view.Read([]byte(t.ViewText), sqltext.Dialect{}) // a table has no text, and so no tokens
		if search.inRoutinesOf(&view) {
			return wire.Refuse("the view "+t.Name(), "a function in it "+unseenEffect, "call the function in the statement itself")
		}
		if writes && !t.Whole() && search.inUnfollowedTriggersOf(t) {
			return wire.Refuse("a write to "+t.Name(), "a trigger on its shards "+unseenEffect, "drop the trigger, or change it")
		}
	}
	return nil
}

// An effectSearch looks for stored code that changes its connection. It goes by tokens, and errs on the large side.
type effectSearch struct {
	*draft.Builder
	database *schema.Database
	seen     map[schema.ProgramName]bool
}

func (e effectSearch) inUnfollowedTriggersOf(t *schema.Table) bool {
	if t.Split != nil {
		return e.inTriggersOf(t.Name())
	}
	return slices.ContainsFunc(triggersOf(e.database, t), func(name schema.ProgramName) bool {
		stored, err := readStored(e.Builder, e.database, name)
		return err != nil || isOfOneShard(stored.SQL, e.database) && e.inProgram(name)
	})
}

func (e effectSearch) inTriggersOf(table string) bool {
	for name, program := range e.database.Programs {
		if name.Kind == "TRIGGER" && strings.EqualFold(e.database.LogicalName(program.Table), table) && e.inProgram(name) {
			return true
		}
	}
	return false
}

func (e effectSearch) inRoutinesOf(s *sqltext.Statement) bool {
	for i := range s.Tokens {
		routine := schema.ProgramName{Name: strings.ToLower(s.Name(i))}
		if s.Is(i-1, "CALL") || s.Is(i-1, ".") && s.Is(i-3, "CALL") {
			routine.Kind = "PROCEDURE"
		} else if s.Is(i+1, "(") {
			routine.Kind = "FUNCTION"
		}
		if s.IsName(i) && e.inProgram(routine) {
			return true
		}
	}
	return false
}

func (e effectSearch) inProgram(name schema.ProgramName) bool {
	program, exists := e.database.Programs[name]
	if !exists || e.seen[name] {
		return false
	}
	e.seen[name] = true
	var s sqltext.Statement
	dialect := e.Dialect
	dialect.Mode = program.Mode
	if s.Read([]byte(program.Text), dialect) != nil || s.Program() == 0 { // the account cannot read it, so it may do anything
		return true
	}
	w := startWalk(draft.New(&s, e.Catalog, e.Session), draft.NewDependencies(e.database))
	for i := w.body; i < len(s.Tokens); i = s.After(i) {
		if w.statementPart(i) != nil { // it sets a system variable
			return true
		}
	}
	for i := w.body; i < len(s.Tokens); i++ {
		if mayAssignAt(&s, i) || w.Writes && s.IsName(i) && e.inTriggersOf(s.Name(i)) {
			return true
		}
	}
	return s.Calls(s.All(), sqltext.Lock) || e.inRoutinesOf(&s)
}

// mayAssignAt reports whether token i of a stored program may set a user variable.
func mayAssignAt(s *sqltext.Statement, i int) bool {
	if s.Is(i, "CALL") { // whose arguments may be OUT parameters
		rest := syntax.Span(i, s.Find(syntax.Span(i, len(s.Tokens)), ";"))
		return slices.ContainsFunc(s.Split(s.Inside(s.Find(rest, "("))), func(argument sqltext.Span) bool {
			for s.Is(argument.From, "(") {
				argument.From++
			}
			return argument.From < rest.To && s.At(argument.From).Kind == sqltext.UserVariable
		})
	}
	if s.Is(i, "INTO") {
		for i++; s.IsName(i) && s.Is(i+1, ","); { // local variables
			i += 2
		}
		return s.At(i).Kind == sqltext.UserVariable
	}
	startsItem := s.Is(i-1, "SET", ",", "DIAGNOSTICS") || s.Is(i-2, "CONDITION")
	return s.At(i).Kind == sqltext.UserVariable && (s.Is(i+1, ":=") || s.Is(i+1, "=") && startsItem)
}
