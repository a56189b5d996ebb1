package ddl

import (
	"unicode/utf8"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/syntax"
)

// nameConstraints returns the edits that give each part of a split table its own names for foreign keys and checks.
func nameConstraints(s *syntax.SQL, define *plan.Define, clauses []sqltext.Span) (edits []syntax.Edit, err error) {
	t := define.Table
	for _, clause := range clauses {
		for i := clause.From; i < clause.To && t.Split != nil; i++ {
			at := constraintNamedAfter(s, t, i)
			if at == 0 {
				continue
			}
			if name := t.ConstraintAt(schema.Site{}, s.Name(at)); utf8.RuneCountInString(name) > maxNameLength {
				return nil, wire.Refuse("the name "+s.Name(at)+" for a constraint of a split table",
					"each physical table needs its own, and "+name+" is too long", "choose a shorter one")
			}
			edits = append(edits, syntax.Replace(syntax.Span(at, at+1), plan.Template{{Text: " "}, {Kind: plan.PartConstraint, Table: t, Text: s.Name(at)}}))
			define.NamesKeys = define.NamesKeys || s.Mentions(clause, "REFERENCES")
		}
	}
	return edits, nil
}

const maxNameLength = 64

// constraintNamedAfter returns the name after the keyword at token i, if no two tables of a schema can share it, or 0.
func constraintNamedAfter(s *syntax.SQL, t *schema.Table, i int) int {
	at := i + 1
	if s.HasPhrase(i, "FOREIGN", "KEY") {
		at++
	}
	at = s.Skip(s.Skip(at, "IF", "EXISTS"), "IF", "NOT", "EXISTS")
	var isShared bool
	switch exists := s.Is(i-1, "DROP", "ALTER"); {
	case !s.IsName(at):
	case s.HasPhrase(i, "FOREIGN", "KEY"): // on MySQL, that of a new one is its index's
		isShared = exists || s.Dialect.MariaDB && !s.Is(i-2, "CONSTRAINT")
	case s.Is(i, "CHECK"):
		isShared = exists
	case !s.Is(i, "CONSTRAINT"):
	case !exists:
		isShared = s.Is(at+1, "FOREIGN", "REFERENCES") || s.Is(at+1, "CHECK") && !s.Dialect.MariaDB
	case t.Definition == nil:
	case s.Dialect.MariaDB:
		isShared = t.Definition.HasForeignKey(s.Name(at))
	default:
		isShared = !t.Definition.HasUnique(s.Name(at))
	}
	if !isShared {
		return 0
	}
	return at
}
