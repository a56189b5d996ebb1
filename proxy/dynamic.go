package proxy

import (
	"fmt"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// prepareNamed runs PREPARE or DEALLOCATE PREPARE.
func (c *client) prepareNamed(p *plan.Prepare) error {
	const maxNameBytes = 1 << 10
	if len(p.Name) > maxNameBytes {
		return wire.Errorf(mysql.ER_TOO_LONG_IDENT, "Identifier name '%.100s' is too long", p.Name)
	}
	all := &c.prepared
	if old := all.byName[p.Name]; old != nil {
		all.forget(old)
		delete(all.byName, p.Name)
	} else if p.Text.Empty() {
		return errUnknownStatement(p.Name, "DEALLOCATE PREPARE")
	}
	if p.Text.Empty() {
		return nil
	}
	s, err := c.prepareFrom(p.Text)
	if err == nil {
		all.byName[p.Name], c.job.Info = s, append(c.job.Info[:0], "Statement prepared"...)
	}
	return err
}

func errUnknownStatement(name, verb string) error {
	return wire.Errorf(mysql.ER_UNKNOWN_STMT_HANDLER, "Unknown prepared statement handler (%s) given to %s", name, verb)
}

func (c *client) prepareFrom(source sqltext.Span) (*preparedStatement, error) {
	j := &c.job
	text, err := valueOf(j, source)
	if err != nil {
		return nil, err
	}
	s, _, columns, err := c.newPrepared([]byte(text))
	if err != nil {
		return nil, err
	}
	if err := j.Memory.Keep(len(columns) * bytesPerColumn); err != nil {
		c.prepared.forget(s)
		return nil, err
	}
	s.columns = slices.Clone(columns)
	return s, nil
}

// executeNamed runs EXECUTE. Its values stay parameters, whose types differ from those of literals, but the rows come as text.
func (c *client) executeNamed(e *plan.Execute) (err error) {
	s := c.prepared.byName[e.Name]
	if !e.Text.Empty() {
		if s, err = c.prepareFrom(e.Text); err != nil {
			return err
		}
		defer c.prepared.forget(s)
	}
	switch {
	case s == nil:
		return errUnknownStatement(e.Name, "EXECUTE")
	case len(e.Using) != len(s.params):
		return wire.Errorf(mysql.ER_WRONG_ARGUMENTS, "Incorrect arguments to EXECUTE")
	case !s.suits(c.currentDialect()):
		return errOtherMode
	}
	arguments, err := argumentsOf(&c.job, e.Using)
	if err != nil {
		return err
	}
	size := len(s.text.Text)
	for _, a := range arguments {
		size += len(a.Data) + len(a.sql)
	}
	if err := c.job.Memory.Reserve(5 * size); err != nil { // the values, and their hexadecimal text as it grows
		return err
	}
	var q wire.Query
	var done int32
	for i, marker := range s.text.Markers {
		sql := arguments[i].sql
		if s.text.Is(0, "CALL") && c.job.Statement.At(e.Using[i].From).Kind == sqltext.UserVariable { // which may be an OUT parameter
			sql = string(c.job.Statement.Source(e.Using[i]))
		}
		if sql == "" {
			q.Params = append(q.Params, arguments[i].Value)
			continue
		}
		q.SQL, done = fmt.Appendf(q.SQL, "%s %s ", s.text.Text[done:marker], sql), marker+1
	}
	q.SQL = append(q.SQL, s.text.Text[done:]...)
	c.job.Described = s.columns
	return c.engine.RunPartIn(s.database, q)
}
