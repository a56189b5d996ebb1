package ddl

import (
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/physical"
	"shardgate/rewrite/internal/syntax"
)

func alterTable(b *draft.Builder, at int) (plan.Action, error) {
	define, name, err := startDefine(b, plan.Alter, at)
	if err != nil {
		return nil, err
	}
	rest := syntax.Span(readWait(b.SQL, define, name.To), len(b.Tokens))
	if b.Is(rest.From, "ANALYZE", "CHECK", "OPTIMIZE", "REPAIR") && b.Is(rest.From+1, "PARTITION") { // which give a report
		sql := plan.Join(plan.Wrap("ALTER TABLE ", physical.StoredName(name.Table, name.Spelled), " "), plan.Source(rest))
		return &plan.Maintain{Tables: []*schema.Table{name.Table}, SQL: []plan.Template{sql}, Rebuilds: b.Is(rest.From, "OPTIMIZE")}, nil
	}
	if err := checkStorage(b.SQL, rest); err != nil {
		return nil, err
	}
	clauses := b.Split(rest)
	final, trial, err := foreignKeys(b, define, clauses)
	if err != nil {
		return nil, err
	}
	for _, clause := range clauses {
		if err := checkAlteration(b, name, clause); err != nil {
			return nil, err
		}
		define.RestartsIDs = define.RestartsIDs || b.Mentions(clause, "AUTO_INCREMENT")
	}
	named, err := nameConstraints(b.SQL, define, clauses)
	if err != nil {
		return nil, err
	}
	b.Plan.Direct, b.Plan.ReadsClock = syntax.Splice(b.All(), final, named), true
	noteNames(b.SQL, define, clauses)
	var renamed []syntax.Edit
	for _, clause := range clauses {
		if renamesTable(b.SQL, clause) { // a clause that changes nothing takes its place
			renamed = append(renamed, syntax.Replace(clause, plan.SQL(" COMMENT = ''")))
		}
	}
	define.Mock = plan.Gap{Before: plan.SQL("ALTER TABLE"), After: syntax.Splice(rest, final, renamed)}
	lenient := anyAlgorithm(b.SQL, rest)
	define.Lenient, define.Trial.Before = syntax.Splice(b.All(), final, named, lenient), plan.SQL("ALTER TABLE")
	var tried []plan.Template
	for _, clause := range clauses {
		if dropsUnenforced(b.SQL, name.Table, clause) {
			continue
		} else if dropsForeignKey(b.SQL, name.Definition, clause) {
			define.DroppedKeys = append(define.DroppedKeys, b.Name(clause.To-1))
		} else if kept := forTrial(b.SQL, define, clause); !kept.Empty() && !renamesTable(b.SQL, clause) {
			tried = append(tried, syntax.Splice(kept, trial, lenient))
		}
	}
	define.Trial.After = syntax.List("", tried)
	define.OnlyKeys, define.OnlyProves = tried == nil, b.Session.OnlyProvesKeys
	judgeClauses(b.SQL, define, clauses)
	return define, nil
}

func renamesTable(s *syntax.SQL, clause sqltext.Span) bool {
	return s.Is(clause.From, "RENAME") && !s.Is(clause.From+1, "COLUMN", "INDEX", "KEY")
}

// noteNames notes which columns the clauses rename or drop, and any new name of the table.
func noteNames(s *syntax.SQL, define *plan.Define, clauses []sqltext.Span) {
	for _, clause := range clauses {
		i := clause.From
		column := s.Skip(s.Skip(i+1, "COLUMN"), "IF", "EXISTS")
		switch {
		case renamesTable(s, clause):
			define.NewNames = []plan.Redefinition{{Old: define.Name, New: s.Name(s.EndOfName(s.Skip(s.Skip(i+1, "TO"), "AS")) - 1)}}
		case s.HasPhrase(i, "RENAME", "COLUMN"):
			define.Renamed = append(define.Renamed, plan.Redefinition{Old: s.Name(column), New: s.Name(column + 2)})
		case s.Is(i, "CHANGE"):
			define.Renamed = append(define.Renamed, redefinitionOf(s, clause))
		case s.Is(i, "DROP") && s.Skip(s.Skip(column+1, "RESTRICT"), "CASCADE") == clause.To:
			define.Dropped = append(define.Dropped, s.Name(column))
		}
	}
}

// forTrial returns the part of a clause that the scratch table gets, which has no foreign keys.
func forTrial(s *syntax.SQL, define *plan.Define, clause sqltext.Span) sqltext.Span {
	choosesMethod := s.Is(clause.From, "ALGORITHM", "LOCK") && define.AddedKeys != nil // the trial then has its own
	if choosesMethod || isForeignKey(s, clause) {
		return syntax.Span(s.Find(clause, "PARTITION"), clause.To)
	}
	return clause
}

func dropsForeignKey(s *syntax.SQL, d *schema.Definition, clause sqltext.Span) bool {
	if s.HasPhrase(clause.From, "DROP", "CONSTRAINT") {
		return d != nil && d.HasForeignKey(s.Name(clause.To-1))
	}
	return s.HasPhrase(clause.From, "DROP", "FOREIGN", "KEY")
}

// anyAlgorithm returns the edits that let a server choose where a statement demands a change without work on the rows.
func anyAlgorithm(s *syntax.SQL, within sqltext.Span) (edits []syntax.Edit) {
	for i := within.From; i < within.To; i = s.After(i) {
		if value := s.Skip(i+1, "="); s.Is(i, "ALGORITHM") && s.Is(value, "INSTANT", "NOCOPY") && !s.Is(i-1, "TO", "ADD", "DROP", "CHANGE", "COLUMN") {
			edits = append(edits, syntax.Replace(syntax.Span(value, value+1), plan.SQL(" DEFAULT")))
		}
	}
	return edits
}

// defaultCalls reports whether a column's default within a span calls a function of the given class.
func defaultCalls(s *syntax.SQL, within sqltext.Span, class sqltext.Function) bool {
	for i := within.From; i < within.To; i++ {
		if _, call := s.Call(i + 1); s.Is(i, "DEFAULT") && s.Calls(syntax.Span(i+1, max(call.To, s.After(i+1))), class) {
			return true
		}
	}
	return false
}

// checkAlteration refuses the clauses whose harm a trial on an empty table would not show.
func checkAlteration(b *draft.Builder, name draft.TableName, clause sqltext.Span) error {
	i := clause.From
	switch {
	case b.HasSubquery(clause):
		return wire.Refuse("ALTER TABLE that involves a second table", "its rows may belong on other shards", "copy the rows with INSERT")
	case renamesTable(b.SQL, clause):
		newName, err := b.TableAt(b.Skip(b.Skip(i+1, "TO"), "AS"))
		if err != nil {
			return err
		}
		return checkStaysPut(name.Table, newName)
	case !name.Whole() && b.Is(i, "ANALYZE", "CHECK", "OPTIMIZE", "REPAIR") && b.Is(i+1, "PARTITION"):
		return wire.Refuse(b.Phrase(syntax.Span(i, i+2)), "each shard has a report of its own", "use ANALYZE, CHECK or OPTIMIZE TABLE")
	case name.Rule.Global && b.Is(i, "ADD") && defaultCalls(b.SQL, clause, sqltext.Volatile):
		return wire.Refuse("adding a column with a random default to a global table", "its copies would get different values",
			"add it without the default, fill it with UPDATE, then set the default")
	case !name.Sharded() || !b.Is(i, "DROP", "CHANGE", "RENAME"):
		return nil
	}
	column := b.Skip(b.Skip(i+1, "COLUMN"), "IF", "EXISTS")
	for _, level := range name.Levels() {
		key, role := level.Rule.Key, level.KeyRole()
		if level.Descent.Parent != "" {
			key, role = level.Descent.Key, "key to the parent"
		}
		isKey := func(i int) bool { return strings.EqualFold(b.Name(i), key) }
		if isKey(column) && !b.Is(column, "KEY", "INDEX") && (!b.Is(i, "CHANGE") || !isKey(column+1)) {
			return wire.Refuse("dropping or renaming "+key, "it is the "+role+" of "+name.Spelled+", so the rows would be stranded",
				"create a new table and copy the rows")
		}
	}
	return nil
}
