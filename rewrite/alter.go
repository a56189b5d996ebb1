package rewrite

import (
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

func (p *planner) alterTable(at int) (plan.Action, error) {
	define, name, err := p.define(plan.Alter, at)
	if err != nil {
		return nil, err
	}
	rest := span(p.readWait(define, name.to), len(p.Tokens))
	if err := p.checkStorage(rest); err != nil {
		return nil, err
	}
	clauses := p.Split(rest)
	final, trial, err := p.foreignKeys(define, clauses)
	if err != nil {
		return nil, err
	}
	for _, clause := range clauses {
		if err := p.checkAlteration(name, clause); err != nil {
			return nil, err
		}
		define.RestartsIDs = define.RestartsIDs || p.mentions(clause, "AUTO_INCREMENT")
	}
	named, err := p.nameConstraints(define, clauses)
	if err != nil {
		return nil, err
	}
	p.plan.Direct, p.plan.ReadsClock = splice(p.All(), final, named), true
	if name.Whole() {
		return define, nil
	}
	lenient := p.anyAlgorithm(rest)
	define.Lenient, define.Trial.Before = splice(p.All(), final, named, lenient), plan.SQL("ALTER TABLE")
	var tried []plan.Template
	for _, clause := range clauses {
		if p.dropsForeignKey(name.Definition, clause) {
			define.DroppedKeys = append(define.DroppedKeys, p.Name(clause.To-1))
		} else if kept := p.forTrial(define, clause); !kept.Empty() {
			tried = append(tried, splice(kept, trial, lenient))
		}
	}
	define.Trial.After = list("", tried)
	p.judgeClauses(define, clauses)
	return define, nil
}

// forTrial returns the part of a clause that the scratch table gets, which has no foreign keys.
func (p *planner) forTrial(define *plan.Define, clause sqltext.Span) sqltext.Span {
	choosesMethod := p.Is(clause.From, "ALGORITHM", "LOCK") && define.AddedKeys != nil // the trial then has its own
	if choosesMethod || p.isForeignKey(clause) {
		return span(p.Find(clause, "PARTITION"), clause.To)
	}
	return clause
}

func (p *planner) dropsForeignKey(d *schema.Definition, clause sqltext.Span) bool {
	if p.HasPhrase(clause.From, "DROP", "CONSTRAINT") {
		return d != nil && d.HasForeignKey(p.Name(clause.To-1))
	}
	return p.HasPhrase(clause.From, "DROP", "FOREIGN", "KEY")
}

// anyAlgorithm returns the edits that let a server choose where a statement demands a change without work on the rows.
func (p *planner) anyAlgorithm(within sqltext.Span) (edits []edit) {
	for i := within.From; i < within.To; i = p.After(i) {
		if value := p.Skip(i+1, "="); p.Is(i, "ALGORITHM") && p.Is(value, "INSTANT", "NOCOPY") && !p.Is(i-1, "TO", "ADD", "DROP", "CHANGE", "COLUMN") {
			edits = append(edits, edit{span(value, value+1), plan.SQL(" DEFAULT")})
		}
	}
	return edits
}

// defaultCalls reports whether a column's default within a span calls a function of the given class.
func (p *planner) defaultCalls(within sqltext.Span, class sqltext.Function) bool {
	for i := within.From; i < within.To; i++ {
		if _, call := p.Call(i + 1); p.Is(i, "DEFAULT") && p.Calls(span(i+1, max(call.To, p.After(i+1))), class) {
			return true
		}
	}
	return false
}

// checkAlteration refuses the clauses whose harm a trial on an empty table would not show.
func (p *planner) checkAlteration(name tableName, clause sqltext.Span) error {
	i := clause.From
	switch {
	case p.hasSubquery(clause):
		return wire.Refuse("ALTER TABLE that involves a second table", "its rows may belong on other shards", "copy the rows with INSERT")
	case p.Is(i, "RENAME") && !p.Is(i+1, "COLUMN", "INDEX", "KEY"):
		newName, err := p.tableAt(p.Skip(p.Skip(i+1, "TO"), "AS"))
		if err != nil {
			return err
		}
		return checkStaysPut(name.Table, newName)
	case !name.Whole() && p.Is(i, "ANALYZE", "CHECK", "OPTIMIZE", "REPAIR") && p.Is(i+1, "PARTITION"):
		return wire.Refuse(p.phrase(span(i, i+2)), "each shard has a report of its own", "use ANALYZE, CHECK or OPTIMIZE TABLE")
	case name.Rule.Global && p.Is(i, "ADD") && p.defaultCalls(clause, sqltext.Volatile):
		return wire.Refuse("adding a column with a random default to a global table", "its copies would get different values",
			"add it without the default, fill it with UPDATE, then set the default")
	case !name.Sharded() || !p.Is(i, "DROP", "CHANGE", "RENAME"):
		return nil
	}
	column := p.Skip(p.Skip(i+1, "COLUMN"), "IF", "EXISTS")
	for _, level := range name.Levels() {
		isKey := func(i int) bool { return strings.EqualFold(p.Name(i), level.Rule.Key) }
		if isKey(column) && !p.Is(column, "KEY", "INDEX") && (!p.Is(i, "CHANGE") || !isKey(column+1)) {
			return wire.Refuse("dropping or renaming "+level.Rule.Key, "it is the "+level.KeyRole()+" of "+name.spelled+", so the rows would be stranded",
				"create a new table and copy the rows")
		}
	}
	return nil
}
