package job

import (
	"slices"

	"shardgate/internal/plan"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// DropVariable notes that a user variable has a value which is too long to keep. Nothing could stop stored code from reading it.
func (j *Job) DropVariable(name string) error {
	for _, d := range j.Snapshot.Databases {
		for _, program := range d.Programs {
			var s sqltext.Statement
			if s.Read([]byte(program.Text), sqltext.Dialect{MariaDB: j.Session.MariaDB, Mode: program.Mode}) == nil && firstRead(&s, []string{name}) != "" {
				return session.ErrTooLarge
			}
		}
	}
	j.Session.Settings = j.Session.Settings.With(map[string]string{name: session.TooLong})
	return nil
}

// CheckVariables refuses a statement that would read such a variable.
func (j *Job) CheckVariables() error {
	dropped := j.Session.Settings.Dropped
	if dropped == nil {
		return nil
	}
	if _, assignsThem := j.Plan.Action.(*plan.Load); assignsThem {
		return nil
	}
	if name := firstRead(j.Statement, dropped); name != "" {
		return wire.Refuse("reading "+name+" now", "LOAD DATA has left more in it than a session keeps", "read the value from its table, or set the variable anew")
	}
	return nil
}

// firstRead returns the first of some user variables that a statement may read, or "".
func firstRead(s *sqltext.Statement, names []string) string {
	for i, token := range s.Tokens {
		if token.Kind != sqltext.UserVariable {
			continue
		}
		if _, name := s.Variable(i); slices.Contains(names, "@"+name) && !isAssigned(s, i) {
			return "@" + name
		}
	}
	return ""
}

// isAssigned reports whether the user variable at token i surely gets a value there.
func isAssigned(s *sqltext.Statement, i int) bool {
	startsItem := func(item sqltext.Span) bool { return item.From == i }
	if s.Is(i+1, ":=") || s.Is(0, "SET") && s.Is(i+1, "=") && slices.ContainsFunc(s.Split(sqltext.Span{From: 1, To: len(s.Tokens)}), startsItem) {
		return true
	}
	for s.Is(i-1, ",") && s.At(i-2).Kind == sqltext.UserVariable {
		i -= 2
	}
	return s.Is(i-1, "INTO")
}
