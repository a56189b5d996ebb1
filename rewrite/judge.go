package rewrite

import (
	"slices"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

// judgeClauses notes what the clauses of ALTER TABLE can do to the rows. It works from a list of those that no row can
// defeat, as long as the server does not copy the table, which only a trial shows.
func (p *planner) judgeClauses(define *plan.Define, clauses []sqltext.Span) {
	if len(clauses) == 0 {
		return
	}
	all, d := span(clauses[0].From, len(p.Tokens)), define.Table.Definition
	define.TogglesKeys = all.To == all.From+2 && p.Is(all.From, "DISABLE", "ENABLE") && p.Is(all.From+1, "KEYS")
	define.UsesDefaults = p.mentions(all, "CHARSET", "CHARACTER", "COLLATE", "TIMESTAMP")
	define.OnlyIndexes = true
	for _, clause := range clauses {
		if p.Is(clause.From, "ADD", "DROP", "TRUNCATE") && p.Is(clause.From+1, "PARTITION") { // the rest is a list of them
			define.OnlyIndexes = false
			break
		}
		define.JudgesRows = define.JudgesRows || !p.suitsAnyRow(d, clause)
		define.OnlyIndexes = define.OnlyIndexes && (p.addsIndex(clause) || p.Is(clause.From, "ALGORITHM", "LOCK", "FORCE"))
		if p.Is(clause.From, "MODIFY", "CHANGE") {
			define.Redefined = append(define.Redefined, p.redefinition(clause))
		}
	}
	for i := all.From; i < all.To; i++ {
		if p.Is(i, "CONSTRAINT") && p.Is(i+2, "FOREIGN", "CHECK", "REFERENCES") {
			define.Constraints = append(define.Constraints, p.Name(i+1))
		}
	}
	define.Renames = p.mentions(all, "RENAME") || slices.ContainsFunc(define.Redefined, func(r plan.Redefinition) bool { return !strings.EqualFold(r.Old, r.New) })
	computes := p.mentions(all, "AS") && (slices.ContainsFunc(clauses, p.addsIndex) || define.Redefined != nil)
	define.JudgesRows = define.JudgesRows || computes
	define.OnlyIndexes = define.OnlyIndexes && !define.JudgesRows
}

func (p *planner) suitsAnyRow(d *schema.Definition, clause sqltext.Span) bool {
	i := clause.From
	switch {
	case p.Is(i, "DROP") && p.Is(i+1, "FOREIGN", "CHECK", "CONSTRAINT", "INDEX", "KEY"):
		return !p.refersTo(clause, "PRIMARY") && !p.mentions(clause, "PARTITION")
	case p.mentions(clause, "UNIQUE", "PRIMARY", "SERIAL", "CHECK", "CONSTRAINT", "REFERENCES", "SPATIAL", "SRID", "PERIOD", "VERSIONING",
		"PARTITION", "PARTITIONING", "ROW_FORMAT", "KEY_BLOCK_SIZE", "PAGE_COMPRESSED", "TABLESPACE"):
		return false
	case p.addsIndex(clause):
		return p.indexesStoredColumns(d, clause)
	case p.Is(i, "ADD", "MODIFY", "CHANGE"):
		return !p.mentions(clause, "KEY", "INDEX", "AUTO_INCREMENT")
	case p.Is(i, "DROP"):
		return d != nil && !narrowsUnique(d, p.Name(p.Skip(p.Skip(i+1, "COLUMN"), "IF", "EXISTS")))
	}
	return p.Is(i, "ALTER", "RENAME", "ALGORITHM", "LOCK", "FORCE", "ENGINE", "COMMENT", "AUTO_INCREMENT", "DEFAULT", "CHARSET", "CHARACTER", "COLLATE",
		"STATS_PERSISTENT", "STATS_AUTO_RECALC", "STATS_SAMPLE_PAGES")
}

func (p *planner) addsIndex(clause sqltext.Span) bool {
	return p.Is(clause.From, "ADD") && p.Is(clause.From+1, "INDEX", "KEY", "FULLTEXT")
}

// indexesStoredColumns reports whether the first list in a span has no expression or generated column, which may fail for some row.
func (p *planner) indexesStoredColumns(d *schema.Definition, within sqltext.Span) bool {
	open := p.Find(within, "(")
	if d == nil || open == within.To || d.Column("FTS_DOC_ID") != nil { // for which FULLTEXT has rules
		return false
	}
	return !slices.ContainsFunc(p.Split(p.Inside(open)), func(part sqltext.Span) bool {
		column := d.Column(p.Name(part.From))
		return !p.IsName(part.From) || column != nil && column.Generated
	})
}

// narrowsUnique reports whether a unique key would outlive the loss of a column.
func narrowsUnique(d *schema.Definition, column string) bool {
	return slices.ContainsFunc(d.Uniques, func(key schema.Unique) bool {
		return key.Partial || len(key.Columns) > 1 && schema.IndexOf(key.Columns, column) >= 0
	})
}

func (p *planner) redefinition(clause sqltext.Span) plan.Redefinition {
	old := p.Skip(p.Skip(clause.From+1, "COLUMN"), "IF", "EXISTS")
	if p.Is(clause.From, "CHANGE") {
		return plan.Redefinition{Old: p.Name(old), New: p.Name(old + 1)}
	}
	return plan.Redefinition{Old: p.Name(old), New: p.Name(old)}
}
