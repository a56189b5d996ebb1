package draft

import (
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/syntax"
)

// The servers know only the proxy's account, so a user's rights are enforced here.

// CheckWritable returns an error unless the user may run the statement as a write.
func (b *Builder) CheckWritable() error {
	if b.RefersTo(b.All(), "_rowid") {
		return wire.Refuse("_rowid in a write", "it may be another name for a shard key", "use the column's own name")
	}
	if b.Session.User.ReadOnly {
		return b.deniedToReader(strings.ToUpper(b.Name(0)))
	}
	return nil
}

// CheckLocking keeps a read-only user from the locks that only writers may take, if token i asks for one.
func (b *Builder) CheckLocking(i int) error {
	switch {
	case !b.Session.User.ReadOnly:
	case b.HasPhrase(i, "FOR", "UPDATE") && b.Mentions(syntax.Span(0, i), "FROM", "TABLE"):
		return b.deniedToReader("SELECT with locking clause")
	case i == 0 && b.Is(0, "LOCK") && b.Is(1, "TABLE", "TABLES"):
		return wire.Errorf(mysql.ER_DBACCESS_DENIED_ERROR, "Access denied to LOCK TABLES for user '%s'@'%s', who is read-only; dump with --single-transaction",
			b.Session.User.Name, b.Session.Host)
	}
	return nil
}

func (b *Builder) deniedToReader(command string) error {
	return wire.Errorf(mysql.ER_TABLEACCESS_DENIED_ERROR, "%s command denied to user '%s'@'%s', who is read-only", command, b.Session.User.Name, b.Session.Host)
}

// A Qualifiers tells, in SQL that has not been parsed, which names before a dot are sure to be tables' or aliases.
type Qualifiers struct {
	Standalone map[string]bool           // stand somewhere without a dot after them, as a table's name or its alias must
	objects    map[int]bool              // the tokens at which the name of a table or routine could start
	cteScopes  map[string][]sqltext.Span // by the names in lower case
}

// QualifiersIn sorts the names in a span.
func (b *Builder) QualifiersIn(within sqltext.Span) Qualifiers {
	q := Qualifiers{Standalone: map[string]bool{}, objects: objectPlaces(b.Statement, within), cteScopes: map[string][]sqltext.Span{}}
	mayRecurse := b.Mentions(within, "RECURSIVE")
	for i := within.From; i < within.To; i++ {
		if b.IsName(i) && !b.Is(i+1, ".") {
			q.Standalone[b.Name(i)] = true
		}
		if b.MayDefineCTE(i) {
			rest, name := syntax.Span(i, within.To), strings.ToLower(b.Name(i))
			scope := syntax.Span(b.After(b.Find(rest, "AS")+1), b.Find(rest, ";", ")"))
			if mayRecurse {
				scope.From = within.From
			}
			q.cteScopes[name] = append(q.cteScopes[name], scope)
		}
	}
	return q
}

// DropOwnQualifier is DropQualifier for SQL that has not been parsed. It fails if a CTE would then take the table's place.
func (b *Builder) DropOwnQualifier(i int, q Qualifiers) error {
	for _, scope := range q.cteScopes[strings.ToLower(b.Name(i+2))] {
		if scope.Contains(syntax.Span(i, i+1)) {
			return RefuseCTEName(b.Name(i + 2))
		}
	}
	b.DropQualifier(i)
	return nil
}

// MayBeForeign reports whether the name at token i could reach past a logical database.
func (b *Builder) MayBeForeign(i int, d *schema.Database, q Qualifiers) bool {
	name := b.Name(i)
	if schema.IsOwn(name) || d.SplitTableOf(name) != nil {
		return true
	}
	if !b.IsQualifier(i) {
		return false
	}
	startsColumn := q.Standalone[name] && !q.objects[i] && !b.Is(i+3, ".", "(")
	return !startsColumn || d.Schemas[strings.ToLower(name)] || b.Catalog.Database(name) != nil
}

// objectPlaces errs on the large side, unlike tableNames: only a reserved word ends a list of tables.
func objectPlaces(s *sqltext.Statement, within sqltext.Span) map[int]bool {
	type level struct{ listsTables, isCall bool }
	found, levels, expected := map[int]bool{}, []level{{}}, false
	for i := within.From; i < within.To; i++ {
		top, wasExpected := &levels[len(levels)-1], expected
		if wasExpected {
			found[i] = true
		}
		expected = false
		switch {
		case s.Is(i, "(", "{"):
			levels = append(levels, level{listsTables: wasExpected, isCall: s.Is(i-1, "EXTRACT", "TRIM", "SUBSTRING", "SUBSTR", "MID")})
			expected = wasExpected
		case s.Is(i, ")", "}"):
			levels = levels[:max(1, len(levels)-1)]
		case s.Is(i-1, "{"), s.Is(i, "LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "IGNORE", "QUICK", "INTO"):
			expected = wasExpected
		case s.Is(i, ",", "STRAIGHT_JOIN"):
			expected = top.listsTables
		case s.Is(i, "SELECT", "WHERE", "HAVING", ";"), s.HasPhrase(i-1, "KEY", "UPDATE"),
			s.Is(i, "GROUP", "ORDER", "SET") && !s.Is(i-1, "FOR", "CHARACTER", "CHAR"):
			*top = level{}
		case s.Is(i, "FROM") && !top.isCall, s.Is(i, "JOIN", "UPDATE", "DELETE", "USING", "TABLE"):
			top.listsTables, expected = true, true
		case s.Is(i, "INSERT", "REPLACE", "CALL", "OF"):
			expected = !s.Is(i+1, "(")
		}
	}
	return found
}
