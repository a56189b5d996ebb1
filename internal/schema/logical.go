package schema

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"regexp"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// This file translates between the names that clients know and those of a split table's parts.

// GeneratedInfixes stand between a table's name and a number in the names that a server gives to constraints.
var GeneratedInfixes = []string{"_ibfk_", "_chk_"}

var (
	partSuffix    = regexp.MustCompile(`\$[0-9a-f]{8}$`)
	generatedName = regexp.MustCompile(`^(.+)((?:` + strings.Join(GeneratedInfixes, "|") + `)\d+)$`)
	nameInMessage = regexp.MustCompile("[^ '\"`.,()]+")
)

// ConstraintAt returns the name that a foreign key or a check of the table has at a site.
func (t *Table) ConstraintAt(site Site, name string) string {
	if t.Split == nil {
		return name
	}
	if match := generatedName.FindStringSubmatch(name); match != nil && match[1] == t.Name() {
		return t.NameAt(site) + match[2]
	}
	return name + t.SuffixAt(site)
}

// SuffixAt returns what ends the names of a part's constraints, which no two tables of a schema can share.
// It follows from the part's name, as a move has parts of two layouts side by side.
func (t *Table) SuffixAt(site Site) string {
	return fmt.Sprintf("$%08x", crc32.ChecksumIEEE([]byte(strings.ToLower(t.NameAt(site)))))
}

// LogicalName returns the name by which clients know a physical table.
func (d *Database) LogicalName(table string) string {
	if t := d.SplitTableOf(table); t != nil {
		return t.Name()
	}
	return table
}

// NameLogically gives a result's column the table's name, if it has that of one of its parts. It allocates nothing.
func (t *Table) NameLogically(column *wire.Column) {
	if _, found := t.physical.parts[string(column.OriginalTable)]; found {
		if bytes.Equal(column.Table, column.OriginalTable) { // it could not be given an alias
			column.Table = t.physical.logical
		}
		column.OriginalTable = t.physical.logical
	}
}

// LogicalConstraint undoes ConstraintAt.
func (d *Database) LogicalConstraint(name string) string {
	if d.Splits == nil {
		return name
	}
	if match := generatedName.FindStringSubmatch(name); match != nil {
		return d.LogicalName(match[1]) + match[2]
	}
	return partSuffix.ReplaceAllString(name, "")
}

// LogicalMessage puts logical names into a server's message, but not into a value that it quotes.
func (d *Database) LogicalMessage(code uint16, message string) string {
	start := 0
	switch code {
	case mysql.ER_PARSE_ERROR, mysql.ER_TRUNCATED_WRONG_VALUE, mysql.ER_BAD_FIELD_ERROR, mysql.ER_NOT_SUPPORTED_YET:
		return message
	case mysql.ER_YES: // the query that EXPLAIN has rewritten; see PlanNames
		return message
	case mysql.ER_DUP_ENTRY: // in any language, the key is quoted last
		start = lastQuote(message[:lastQuote(message)])
	case mysql.ER_TRUNCATED_WRONG_VALUE_FOR_FIELD: // only MariaDB names the table, in backticks
		start = lastQuote(message)
	}
	return message[:start] + nameInMessage.ReplaceAllStringFunc(message[start:], func(name string) string { return d.LogicalConstraint(d.LogicalName(name)) })
}

func lastQuote(text string) int { return max(0, strings.LastIndexByte(text, '\'')) }

// LogicalDefinition returns that of a physical table under logical names. It may be nil.
func (d *Database) LogicalDefinition(physical *Definition) *Definition {
	if physical == nil || d.Splits == nil {
		return physical
	}
	logical := *physical
	logical.Name, logical.ForeignKeys = d.LogicalName(physical.Name), slices.Clone(physical.ForeignKeys)
	for i := range logical.ForeignKeys {
		key := &logical.ForeignKeys[i]
		key.Name, key.Parent = d.LogicalConstraint(key.Name), d.LogicalName(key.Parent)
	}
	return &logical
}

// LogicalSQL puts logical names into a server's own SQL for a table or a view.
func (d *Database) LogicalSQL(text string, dialect sqltext.Dialect) string {
	var s sqltext.Statement
	if d.Splits == nil || s.Read([]byte(text), dialect) != nil {
		return text
	}
	return s.Rename(text, func(i int) string {
		switch name := s.Name(i); {
		case s.Is(i-1, "CONSTRAINT"):
			return d.LogicalConstraint(name)
		case s.Is(i-1, "TABLE", "REFERENCES"):
			return d.LogicalName(name)
		case isInFrom(&s, i) && s.IsName(i+1) && s.At(i+1).Kind == s.At(i).Kind && d.isFirstPart(name): // the proxy gives each an alias
			return d.LogicalName(name)
		case isInFrom(&s, i-1) && d.isFirstPart(s.Name(i-1)) && name == d.LogicalName(s.Name(i-1)):
			return ""
		default:
			return name
		}
	})
}

func (d *Database) isFirstPart(name string) bool {
	t := d.SplitTableOf(name)
	return t != nil && t.physical.parts[strings.ToLower(name)] == 0
}

func isInFrom(s *sqltext.Statement, i int) bool {
	if s.Is(i-1, ".") {
		i -= 2
	}
	for s.Is(i-1, "(") {
		i--
	}
	return s.Is(i-1, "FROM", "JOIN", "STRAIGHT_JOIN")
}

// CreateAt turns the SHOW CREATE TABLE of a table, in logical names, into that of one site. parent returns a table that it refers to.
func (t *Table) CreateAt(site Site, create string, dialect sqltext.Dialect, parent func(name string) *Table) string {
	var s sqltext.Statement
	_ = s.Read([]byte(create), dialect) // a server wrote it
	return s.Rename(create, func(i int) string {
		switch name := s.Name(i); {
		case s.Is(i-1, "TABLE"):
			return t.NameAt(site)
		case s.Is(i-1, "REFERENCES") && parent(name).Split != nil:
			return parent(name).NameAt(t.ParentSite(site, parent(name)))
		case s.Is(i-1, "CONSTRAINT") && (s.Is(i+1, "FOREIGN") || !dialect.MariaDB): // where each table has its own names for checks
			return t.ConstraintAt(site, name)
		default:
			return name
		}
	})
}
