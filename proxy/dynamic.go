package proxy

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/catalog"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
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
	defer func(p *plan.Plan, s *sqltext.Statement, snapshot *catalog.Snapshot) {
		j.Bind(p, s, nil, false)
		j.Snapshot = snapshot
	}(j.Plan, j.Statement, j.Snapshot)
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

// executeNamed runs EXECUTE. The client expects rows as text, so the values are written into the statement.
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
	values, err := literalsOf(&c.job, e.Using)
	if err != nil {
		return err
	}
	size := len(s.text.Text)
	for _, value := range values {
		size += len(value)
	}
	if err := c.job.Memory.Reserve(3 * size); err != nil { // the values, and the text as it grows
		return err
	}
	var q wire.Query
	var done int32
	for i, marker := range s.text.Markers {
		if s.text.Is(0, "CALL") && c.job.Statement.At(e.Using[i].From).Kind == sqltext.UserVariable { // which may be an OUT parameter
			values[i] = string(c.job.Statement.Source(e.Using[i]))
		}
		if next := bytes.TrimLeft(s.text.Text[marker+1:], " \t\r\n"); len(next) > 0 && (next[0] == '\'' || next[0] == '"') { // an alias, which would continue a string
			values[i] = "(" + values[i] + ")"
		}
		q.SQL, done = fmt.Appendf(q.SQL, "%s %s ", s.text.Text[done:marker], values[i]), marker+1
	}
	q.SQL = append(q.SQL, s.text.Text[done:]...)
	c.database, c.job.Described = s.database, s.columns
	return c.within(q, c.act)
}

// literalsOf has a server compute values, and returns them in a form that can lead to a shard.
func literalsOf(j *job.Job, values []sqltext.Span) ([]string, error) {
	if values == nil {
		return nil, nil
	}
	sql, lead := plan.Template{}, "SELECT"
	for _, value := range values {
		v := plan.Source(value)
		sql, lead = plan.Join(sql, plan.SQL("%s (", lead), v, plan.SQL("), CAST(("), v, plan.SQL(") AS BINARY), CAST(CHARSET(("), v, plan.SQL(")) AS BINARY)")), ","
	}
	conns, err := j.Enter(nil, xa.Peek)
	if err != nil {
		return nil, err
	}
	result, err := conns[0].Fetch(j.Query(plan.Join(sql, plan.SQL(" LIMIT 1")), 0))
	if err = j.Tx.Leave(err); err != nil {
		return nil, err
	}
	var literals []string
	for cells := range slices.Chunk(result.Rows[0], 3) {
		text, charset := string(cells[1].Data), string(cells[2].Data)
		switch class := wire.ClassOf(cells[0].Type); {
		case cells[0].Null:
			text = "NULL"
		case class == wire.Float && !strings.Contains(text, "e"):
			text += "e0"
		case class == wire.Integer || class == wire.Decimal || class == wire.Float:
		case class != wire.Bytes || charset == j.Session.Settings.Charset && j.Session.Settings.KeepsBytes:
			text = string(j.Statement.Dialect.AppendQuoted(nil, cells[1].Data))
		default:
			text = "_" + charset + " " + sqltext.QuoteBytes(cells[1].Data)
		}
		literals = append(literals, text)
	}
	return literals, nil
}
