package schema

import (
	"strings"

	"shardgate/internal/sqltext"
)

// TriggerMayAssign reports whether a table's trigger for an event may change a column of the row that is being written.
func (d *Database) TriggerMayAssign(t *Table, event string, column *Column) bool {
	return d.hasTrigger(t, func(s *sqltext.Statement) bool {
		for i, fires := 0, firesOn(s, event); fires && i < len(s.Tokens); i++ {
			mayBeResult := s.Is(i+3, ",", ")") && s.Find(s.All(), "CALL") < i
			if s.HasPhrase(i, "NEW", ".") && strings.EqualFold(s.Name(i+2), column.Name) && (s.Is(i-1, "SET", ",") && s.Is(i+3, "=", ":=") || mayBeResult) {
				return true
			}
		}
		return false
	})
}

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
