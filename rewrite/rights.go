package rewrite

import (
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// The servers know only the proxy's account, so a user's rights are enforced here.

func (p *planner) checkWritable() error {
	if p.refersTo(p.All(), "_rowid") {
		return wire.Refuse("_rowid in a write", "it may be another name for a shard key", "use the column's own name")
	}
	if p.session.User.ReadOnly {
		return p.deniedToReader(strings.ToUpper(p.Name(0)))
	}
	return nil
}

// checkLocking keeps a read-only user from the locks that only writers may take, if token i asks for one.
func (p *planner) checkLocking(i int) error {
	switch {
	case !p.session.User.ReadOnly:
	case p.HasPhrase(i, "FOR", "UPDATE") && p.mentions(span(0, i), "FROM", "TABLE"):
		return p.deniedToReader("SELECT with locking clause")
	case i == 0 && p.Is(0, "LOCK") && p.Is(1, "TABLE", "TABLES"):
		return wire.Errorf(mysql.ER_DBACCESS_DENIED_ERROR, "Access denied to LOCK TABLES for user '%s'@'%s', who is read-only; dump with --single-transaction",
			p.session.User.Name, p.session.Host)
	}
	return nil
}

func (p *planner) deniedToReader(command string) error {
	return wire.Errorf(mysql.ER_TABLEACCESS_DENIED_ERROR, "%s command denied to user '%s'@'%s', who is read-only", command, p.session.User.Name, p.session.Host)
}

// A qualifiers tells, in SQL that has not been parsed, which names before a dot are sure to be tables' or aliases.
type qualifiers struct {
	standalone map[string]bool // stand somewhere without a dot after them, as a table's name or its alias must
	objects    map[int]bool    // the tokens at which the name of a table or routine could start
}

func (p *planner) qualifiers(within sqltext.Span) qualifiers {
	q := qualifiers{standalone: map[string]bool{}, objects: objectPlaces(p.Statement, within)}
	for i := within.From; i < within.To; i++ {
		if p.IsName(i) && !p.Is(i+1, ".") {
			q.standalone[p.Name(i)] = true
		}
	}
	return q
}

// mayBeForeign reports whether the name at token i could reach past a logical database.
func (p *planner) mayBeForeign(i int, d *schema.Database, q qualifiers) bool {
	name := p.Name(i)
	if schema.IsOwn(name) || d.SplitTableOf(name) != nil {
		return true
	}
	if !p.isQualifier(i) {
		return false
	}
	startsColumn := q.standalone[name] && !q.objects[i] && !p.Is(i+3, ".", "(")
	return !startsColumn || d.Schemas[strings.ToLower(name)] || p.catalog.Database(name) != nil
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
		case s.Is(i, "SELECT", "WHERE", "HAVING", ";"), s.HasPhrase(i-1, "KEY", "UPDATE"), s.Is(i, "GROUP", "ORDER", "SET") && !s.Is(i-1, "FOR", "CHARACTER", "CHAR"):
			*top = level{}
		case s.Is(i, "FROM") && !top.isCall, s.Is(i, "JOIN", "UPDATE", "DELETE", "USING", "TABLE"):
			top.listsTables, expected = true, true
		case s.Is(i, "INSERT", "REPLACE", "CALL", "OF"):
			expected = !s.Is(i+1, "(")
		}
	}
	return found
}
