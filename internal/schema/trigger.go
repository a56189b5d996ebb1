package schema

import (
	"regexp"
	"strings"

	"shardgate/internal/sqltext"
)

// TriggerMayAssign reports whether a table's trigger for an event may change a column of the row that is being written.
func (d *Database) TriggerMayAssign(t *Table, event string, column *Column) bool {
	return d.hasTrigger(t, func(s *sqltext.Statement) bool {
		for i, fires := 0, firesOn(s, event); fires && i < len(s.Tokens); i++ {
			isColumn := s.HasPhrase(i, "NEW", ".") && strings.EqualFold(s.Name(i+2), column.Name)
			if isColumn && (s.Is(i-1, "SET", ",") && s.Is(i+3, "=", ":=") || s.Is(i+3, ",", ")") && d.callsWithResults(s, i)) {
				return true
			}
		}
		return false
	})
}

// callsWithResults reports whether the tokens before one may call a routine that assigns to its arguments, as MariaDB's functions can too.
func (d *Database) callsWithResults(s *sqltext.Statement, before int) bool {
	for i := range before {
		function, exists := d.Programs[ProgramName{"FUNCTION", strings.ToLower(s.Name(i))}]
		if s.Is(i, "CALL") || exists && (function.Text == "" || resultParameter.MatchString(function.Text)) {
			return true
		}
	}
	return false
}

var resultParameter = regexp.MustCompile(`(?i)\b(IN)?OUT\b`)

// HasTriggerOn reports whether a table has a trigger for one of some events, such as "DELETE".
func (d *Database) HasTriggerOn(t *Table, events ...string) bool {
	return d.hasTrigger(t, func(s *sqltext.Statement) bool { return firesOn(s, events...) })
}

func firesOn(trigger *sqltext.Statement, events ...string) bool {
	return trigger.Find(trigger.All(), events...) < trigger.Find(trigger.All(), "ON")
}

// hasTrigger takes one whose text is hidden to pass any test.
func (d *Database) hasTrigger(t *Table, passes func(*sqltext.Statement) bool) bool {
	for _, program := range d.Programs {
		if !strings.EqualFold(program.Table, t.Name()) {
			continue
		}
		var s sqltext.Statement
		if s.Read([]byte(program.Text), sqltext.Dialect{Mode: program.Mode}) != nil || len(s.Tokens) == 0 || passes(&s) {
			return true
		}
	}
	return false
}
