package job

import (
	"slices"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// CheckVariables refuses a statement that may read a user variable whose value the session has dropped.
func (j *Job) CheckVariables() error {
	for _, name := range j.Session.Settings.Dropped {
		if _, assignsThem := j.Plan.Input().(*plan.Load); assignsThem {
			break
		}
		if mayRead(j.Statement, name) || j.mayRunReaderOf(name) {
			return wire.Refuse("this statement now", "it may read "+name+", in which LOAD DATA has left more than a session keeps",
				"SET that variable anew first")
		}
	}
	return nil
}

// mayRead holds wherever a statement names a variable, but as the target of SET. Other assignments may find no row.
func mayRead(s *sqltext.Statement, variable string) bool {
	var items []sqltext.Span
	if s.Is(0, "SET") {
		items = s.Split(sqltext.Span{From: 1, To: len(s.Tokens)})
	}
	for i, token := range s.Tokens {
		if token.Kind != sqltext.UserVariable {
			continue
		}
		if _, name := s.Variable(i); "@"+name == variable && !slices.ContainsFunc(items, func(item sqltext.Span) bool { return item.From == i }) {
			return true
		}
	}
	return false
}

// mayRunReaderOf holds if some stored program of the database names a variable, and the statement may run any.
func (j *Job) mayRunReaderOf(variable string) bool {
	d, s := j.Plan.Database, j.Statement
	if d == nil {
		return false
	}
	var hasReader bool
	var entries []string // the names through which a statement reaches a program
	for name, program := range d.Programs {
		var body sqltext.Statement
		err := body.Read([]byte(program.Text), sqltext.Dialect{MariaDB: j.Session.MariaDB, Mode: program.Mode})
		hasReader, entries = hasReader || err != nil || mayRead(&body, variable), append(entries, name.Name, program.Table)
	}
	for i := 0; hasReader && i < len(s.Tokens); i++ {
		if !s.IsName(i) {
			continue
		}
		if t := d.Tables[strings.ToLower(s.Name(i))]; schema.IndexOf(entries, s.Name(i)) >= 0 || t != nil && t.ViewText != "" {
			return true
		}
	}
	return false
}
