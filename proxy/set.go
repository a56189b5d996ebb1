package proxy

import (
	"cmp"
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// set has a server run a SET and then reads the variables back. The session keeps their
// values, not the expressions, so they are the same on every connection that it borrows.
func set(j *job.Job, s *plan.Set) error {
	own := *j.Session // nothing is set unless all can be
	for name, value := range s.Own {
		text, err := valueOf(j, value)
		if err = cmp.Or(err, own.SetOwn(name, text)); err != nil {
			return err
		}
	}
	if s.Next != (plan.Characteristics{}) {
		if err := j.Tx.SetNext(s.Next); err != nil {
			return err
		}
	}
	if s.Variables != nil {
		conns, err := j.Enter(shardFor(j, s), xa.Peek)
		if err != nil {
			return err
		}
		if err := j.Tx.Leave(setOn(j, s, conns[0])); err != nil {
			return err
		}
		sets := func(name string) bool {
			return slices.Contains(s.Variables, "transaction_"+name) || slices.Contains(s.Variables, "tx_"+name)
		}
		j.Tx.DropNext(sets("isolation"), sets("read_only"))
	}
	if own.Autocommit && !j.Session.Autocommit {
		if err := j.Tx.CommitInPassing(); err != nil {
			return err
		}
	}
	if !s.Own["last_insert_id"].Empty() || !s.Own["identity"].Empty() {
		j.Session.LastInsertID = own.LastInsertID
	}
	j.Session.LoadsBinary = own.LoadsBinary
	j.Session.Autocommit, j.Session.ReadsPrimary, j.Session.MaxLag = own.Autocommit, own.ReadsPrimary, own.MaxLag
	return nil
}

// shardFor prefers the home shard for a SET to DEFAULT, since its defaults are the session's. Otherwise any will do.
func shardFor(j *job.Job, s *plan.Set) []int {
	if s.Defaults != nil && j.Plan.Database.Unavailable == nil && j.Cluster().Shards[schema.Home].SeemsUp() {
		return []int{schema.Home}
	}
	return nil
}

func setOn(j *job.Job, s *plan.Set, conn *backend.Conn) error {
	names := s.Variables
	failure := j.Relay(conn, j.Query(j.Plan.Direct, 0))
	if failure == nil {
		failure = conn.ApplyDefaults(s.Defaults)
	}
	if failure != nil {
		conn.Spoil()
		names = perhapsSet(j, conn, names)
	}
	changes, err := conn.ReadVariables(names, j.Statement.Dialect)
	if err != nil {
		return cmp.Or(failure, j.Disown(conn, names, err))
	}
	for _, name := range s.Defaults {
		if failure == nil && changes[name] != "" && !j.Session.Settings.HasDefault(name) { // it takes each server's again
			changes[name] = ""
		}
	}
	return cmp.Or(j.Adopt(conn, changes), failure)
}

// perhapsSet returns those variables of a failed SET that the server may have set before it failed. Others may not even exist.
func perhapsSet(j *job.Job, conn *backend.Conn, names []string) []string {
	var known, doubtful []string
	for _, name := range names {
		switch {
		case session.IsTimeOut(name) || name == "timestamp": // the connection's value is not the session's
		case name[0] == '@' || j.Session.Settings.Has(name):
			known = append(known, name)
		default:
			doubtful = append(doubtful, name)
		}
	}
	return append(known, conn.Settable(doubtful)...)
}

// setForStatement runs MariaDB's SET STATEMENT ... FOR.
func (c *client) setForStatement(s *plan.SetForStatement) error {
	before := c.session.Settings
	if err := c.engine.RunInOtherWords(s.Set); err != nil {
		return err
	}
	during := c.session.Settings
	defer func() { c.session.Settings = c.session.Settings.Undo(before, during) }()
	written := c.job.Statement
	inner := preparedStatement{text: *written}
	if !inner.suits(c.currentDialect()) {
		return wire.Refuse("this sql_mode or character set in SET STATEMENT", "a shard would read the statement in another way", "SET it for the session")
	}
	c.job.Statement = &inner.text
	defer func() { c.job.Statement = written }()
	return c.engine.RunInOtherWords(s.Statement)
}

// valueOf has a server compute a value, unless it is a word or a plain literal.
func valueOf(j *job.Job, value sqltext.Span) (string, error) {
	if kind := j.Statement.At(value.From).Kind; value.To == value.From+1 && (kind == sqltext.Word || kind == sqltext.Integer || kind == sqltext.String) {
		return j.Statement.Name(value.From), nil
	}
	conns, err := j.Enter(nil, xa.Peek)
	if err != nil {
		return "", err
	}
	result, err := conns[0].Fetch(j.Query(plan.Join(plan.SQL("SELECT CAST(CONVERT(COALESCE(CONCAT(("), plan.Source(value),
		plan.SQL(")), 'NULL') USING %s) AS BINARY) LIMIT 1", j.Session.Settings.Charset)), 0))
	if err = j.Tx.Leave(err); err != nil {
		return "", err
	}
	return string(result.Rows[0][0].Data), nil
}
