package ddl

import (
	"cmp"
	"strings"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// onTemporary runs DDL on the session's pinned connection, and then looks which of the named temporary tables exist.
func onTemporary(j *job.Job, q wire.Query, names ...string) error {
	defer j.Settle()
	if _, err := j.PinHome(); err != nil {
		return err
	}
	conns, err := j.Enter([]int{schema.Home}, xa.Peek)
	if err != nil {
		return err
	}
	if j.Held.Temporary == nil {
		j.Held.Temporary = map[schema.TableName]*schema.Definition{}
	}
	failure := j.Relay(conns[0], q)
	plain := j.Session.Settings.With(map[string]string{ // as the catalog reads definitions
		"character_set_results": "'utf8mb4'", "sql_mode": "''", "sql_select_limit": sqltext.NoLimit, "sql_big_selects": "1", "sql_quote_show_create": "1",
	})
	err = conns[0].Adapt(backend.Need{Settings: plain, FoundRows: j.Session.FoundRows, Catalog: j.Snapshot.Version})
	for _, name := range names { // MariaDB drops what it can, also if it then fails
		err = cmp.Or(err, noteTemporary(j, conns[0], name))
	}
	if err != nil { // nobody knows which tables it has now
		conns[0].Close()
	}
	return j.Tx.Leave(cmp.Or(failure, err))
}

func noteTemporary(j *job.Job, conn *backend.Conn, name string) error {
	key := schema.TableName{Database: j.Plan.Database.Name, Table: strings.ToLower(name)}
	text, err := showCreate(conn, name)
	if strings.HasPrefix(text, "CREATE TEMPORARY ") {
		j.Held.Temporary[key], err = catalog.DescribeTemporary(conn, name)
		addDefaults(j.Held.Temporary[key], text, j.Statement.Dialect.MariaDB)
	} else if err == nil || backend.Blame(err) == nil && !conn.Lost() && j.Held.Temporary[key] == nil { // as for a name that is not valid
		delete(j.Held.Temporary, key)
		return nil
	}
	return err
}

// addDefaults takes them from SHOW CREATE TABLE, since SHOW COLUMNS does not tell a string from an expression.
func addDefaults(d *schema.Definition, create string, mariaDB bool) {
	var s sqltext.Statement
	_ = s.Read([]byte(create), sqltext.Dialect{}) // a server has written it
	for _, clause := range s.Split(s.Inside(4)) { // after CREATE TEMPORARY TABLE and the name
		column, start := d.Column(s.Name(clause.From)), s.Find(clause, "DEFAULT")+1
		if column == nil || start >= clause.To || s.Is(start, "NULL") {
			continue
		}
		value := sqltext.Span{From: start, To: s.After(start)}
		for value.To < clause.To && s.At(value.To).Start == s.At(value.To-1).End { // a server writes it without spaces
			value.To = s.After(value.To)
		}
		column.Default, column.ReadsClock = string(s.Source(value)), column.ReadsClock || s.Calls(value, sqltext.Clock)
		column.Computed = !mariaDB && s.Is(start, "(")
	}
}

func defineTemporary(j *job.Job, d *plan.Define) error {
	if d.Verb != plan.Create {
		if err := j.Tx.CommitImplicitly(); err != nil {
			return err
		}
	}
	return onTemporary(j, j.Query(j.Plan.Direct, schema.Home), d.Name)
}

func dropTemporary(j *job.Job, ifExists bool, names ...string) error {
	sql := "DROP TEMPORARY TABLE "
	if ifExists {
		sql += "IF EXISTS "
	}
	for _, name := range names {
		sql += sqltext.QuoteName(name) + ","
	}
	return onTemporary(j, wire.Query{SQL: []byte(strings.TrimSuffix(sql, ","))}, names...)
}
