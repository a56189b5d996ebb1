package backend

import (
	"slices"
	"strings"

	"shardgate/internal/wire"
)

// Some of the proxy's own statements run on a session's connection, and so under that session's settings.

// Unguarded exempts such a statement from the session's guards against large ones.
func Unguarded(statement string) string {
	verb, rest, _ := strings.Cut(statement, " ")
	return "/*M! SET STATEMENT sql_safe_updates = 0, sql_big_selects = 1 FOR */ " + verb +
		" /*+ SET_VAR(sql_safe_updates = 0) SET_VAR(sql_big_selects = 1) */ " + rest
}

// PastSnapshot lets such a write change a row that is newer than the transaction's snapshot, which MariaDB can be set to refuse.
func (c *Conn) PastSnapshot(statement string) string {
	const refuses = "innodb_snapshot_isolation"
	if c.isMariaDB && c.settings.Has(refuses) && !c.settings.IsOff(refuses) && !slices.Contains(c.unsettable, refuses) {
		return "SET STATEMENT " + refuses + " = 0 FOR " + statement
	}
	return statement
}

// PrependQuery is Prepend for such a query. use gets each of its rows when Settle comes to them.
func (c *Conn) PrependQuery(query string, use func(row []string) error) {
	if c.settings.IsOff("sql_big_selects") {
		query = Unguarded(query)
	}
	c.Prepend(query)
	c.due[len(c.due)-1].use = use
}

// visitRows reads the reply to PrependQuery. It leaves no trace in what the connection counts.
func (c *channel) visitRows(use func(row []string) error) error {
	defer func(rows int, digest Digest) { c.RowsRead, c.Digest = rows, digest }(c.RowsRead, c.Digest)
	if o := c.observer; o != nil {
		c.observer = withoutRows{o}
		defer c.ReportTo(o)
	}
	n, err := c.ReadReply()
	for range n {
		_, _ = c.read() // a fault shows again below
	}
	if err == nil && n > 0 {
		_, err = c.EndColumns()
	}
	columns, row := make([]wire.Column, n), make([]string, n)
	var cells []wire.Value
	for err == nil && c.inResult {
		var payload []byte
		if payload, err = c.ReadRow(); payload == nil {
			break
		}
		if cells, err = wire.ParseRow(cells[:0], payload, columns, false); err != nil {
			break
		}
		for i := range cells {
			row[i] = string(cells[i].Data)
		}
		err = use(row)
	}
	return err
}

// WithoutWaiting ends a query so that it fails on a row that a transaction is inserting, changing or deleting. Each server skips the other's comment.
const WithoutWaiting = " /*!80000 FOR SHARE */ /*M! LOCK IN SHARE MODE */ NOWAIT"
