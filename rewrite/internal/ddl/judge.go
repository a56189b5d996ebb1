package ddl

import (
	"slices"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/syntax"
)

// judgeClauses notes what the clauses of ALTER TABLE can do to the rows. It works from a list of those that no row can
// defeat, as long as the server does not copy the table, which only a trial shows.
func judgeClauses(s *syntax.SQL, define *plan.Define, clauses []sqltext.Span) {
	if len(clauses) == 0 {
		return
	}
	all, d := syntax.Span(clauses[0].From, len(s.Tokens)), define.Table.Definition
	define.TogglesKeys = all.To == all.From+2 && s.Is(all.From, "DISABLE", "ENABLE") && s.Is(all.From+1, "KEYS")
	define.UsesDefaults = s.Mentions(all, "CHARSET", "CHARACTER", "COLLATE", "TIMESTAMP")
	define.OnlyIndexes = true
	define.OnlyUniques = !slices.ContainsFunc(clauses, func(clause sqltext.Span) bool {
		isIndex := addsIndex(s, clause) || s.Is(clause.From, "ADD") && startsUnique(s, clause.From+1)
		return !s.Is(clause.From, "ALGORITHM", "LOCK") && (!isIndex || !indexesStoredColumns(s, d, clause) || s.Mentions(clause, "PARTITION"))
	})
	for _, clause := range clauses {
		if s.Is(clause.From, "ADD", "DROP", "TRUNCATE") && s.Is(clause.From+1, "PARTITION") { // the rest is a list of them
			define.OnlyIndexes = false
			break
		}
		define.JudgesRows = define.JudgesRows || !suitsAnyRow(s, d, clause)
		define.OnlyIndexes = define.OnlyIndexes && (addsIndex(s, clause) || s.Is(clause.From, "ALGORITHM", "LOCK", "FORCE"))
		if s.Is(clause.From, "MODIFY", "CHANGE") {
			define.Redefined = append(define.Redefined, redefinitionOf(s, clause))
		}
	}
	for i := all.From; i < all.To; i++ {
		if s.Is(i, "CONSTRAINT") && s.Is(i+2, "FOREIGN", "CHECK", "REFERENCES") {
			define.Constraints = append(define.Constraints, s.Name(i+1))
		}
	}
	isRenamed := func(r plan.Redefinition) bool { return !strings.EqualFold(r.Old, r.New) }
	define.Renames = s.Mentions(all, "RENAME") || slices.ContainsFunc(define.Redefined, isRenamed)
	addsOne := func(clause sqltext.Span) bool { return addsIndex(s, clause) }
	computes := s.Mentions(all, "AS") && (slices.ContainsFunc(clauses, addsOne) || define.Redefined != nil)
	define.JudgesRows = define.JudgesRows || computes
	define.OnlyIndexes = define.OnlyIndexes && !define.JudgesRows
}

func suitsAnyRow(s *syntax.SQL, d *schema.Definition, clause sqltext.Span) bool {
	i := clause.From
	switch {
	case s.Is(i, "DROP") && s.Is(i+1, "FOREIGN", "CHECK", "CONSTRAINT", "INDEX", "KEY"):
		return !s.RefersTo(clause, "PRIMARY") && !s.Mentions(clause, "PARTITION")
	case s.Mentions(clause, "UNIQUE", "PRIMARY", "SERIAL", "CHECK", "CONSTRAINT", "REFERENCES", "SPATIAL", "SRID", "PERIOD", "VERSIONING",
		"PARTITION", "PARTITIONING", "ROW_FORMAT", "KEY_BLOCK_SIZE", "PAGE_COMPRESSED", "TABLESPACE"):
		return false
	case addsIndex(s, clause):
		return indexesStoredColumns(s, d, clause)
	case s.Is(i, "ADD", "MODIFY", "CHANGE"):
		return !s.Mentions(clause, "KEY", "INDEX", "AUTO_INCREMENT")
	case s.Is(i, "DROP"):
		return d != nil && !narrowsUnique(d, s.Name(s.Skip(s.Skip(i+1, "COLUMN"), "IF", "EXISTS")))
	}
	return s.Is(i, "ALTER", "RENAME", "ALGORITHM", "LOCK", "FORCE", "ENGINE", "COMMENT", "AUTO_INCREMENT", "DEFAULT", "CHARSET", "CHARACTER", "COLLATE",
		"STATS_PERSISTENT", "STATS_AUTO_RECALC", "STATS_SAMPLE_PAGES")
}

func addsIndex(s *syntax.SQL, clause sqltext.Span) bool {
	return s.Is(clause.From, "ADD") && s.Is(clause.From+1, "INDEX", "KEY", "FULLTEXT")
}

// startsUnique reports whether the definition of a unique key starts at token i.
func startsUnique(s *syntax.SQL, i int) bool {
	return s.Is(i, "UNIQUE") || s.Is(i, "CONSTRAINT") && (s.Is(i+1, "UNIQUE") || s.Is(i+2, "UNIQUE"))
}

// indexesStoredColumns reports whether the first list in a span has no expression or generated column, which may fail for some row.
func indexesStoredColumns(s *syntax.SQL, d *schema.Definition, within sqltext.Span) bool {
	open := s.Find(within, "(")
	if d == nil || open == within.To || d.Column("FTS_DOC_ID") != nil { // for which FULLTEXT has rules
		return false
	}
	return !slices.ContainsFunc(s.Split(s.Inside(open)), func(part sqltext.Span) bool {
		column := d.Column(s.Name(part.From))
		return !s.IsName(part.From) || column != nil && column.Generated
	})
}

// narrowsUnique reports whether a unique key would outlive the loss of a column.
func narrowsUnique(d *schema.Definition, column string) bool {
	return slices.ContainsFunc(d.Uniques, func(key schema.Unique) bool {
		return key.Partial || len(key.Columns) > 1 && schema.IndexOf(key.Columns, column) >= 0
	})
}

func redefinitionOf(s *syntax.SQL, clause sqltext.Span) plan.Redefinition {
	old := s.Skip(s.Skip(clause.From+1, "COLUMN"), "IF", "EXISTS")
	if s.Is(clause.From, "CHANGE") {
		return plan.Redefinition{Old: s.Name(old), New: s.Name(old + 1)}
	}
	return plan.Redefinition{Old: s.Name(old), New: s.Name(old)}
}
