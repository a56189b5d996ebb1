package proxy

import (
	"strconv"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/session"
	"shardgate/internal/wire"
)

// conclude ends the reply to a statement, and remembers what later ones may ask about it.
func (c *client) conclude(err error) {
	c.reply(err)
	c.remember(err)
}

func (c *client) remember(err error) {
	j := &c.job
	if j.HasFound {
		c.session.Found = j.Found
	} else if j.HasRows && err == nil {
		if _, isShow := j.Plan.Action.(*plan.ShowDiagnostics); !isShow {
			c.session.Found = j.Sent
		}
	}
	c.session.RowCount = int64(j.AffectedRows)
	if err != nil || j.HasRows {
		c.session.RowCount = -1
	}
	if err != nil {
		e := wire.AsError(err)
		c.session.Diagnostics = session.Diagnostics{}
		c.session.Diagnostics.Add(session.Condition{Level: "Error", Code: e.Code, Message: e.Message})
	} else if !c.keepsDiagnostics() {
		c.session.Diagnostics = j.Diagnostics
	}
}

// keepsDiagnostics reports whether the last statement's warnings outlive this one.
func (c *client) keepsDiagnostics() bool {
	switch action := c.job.Plan.Simplest().(type) {
	case *plan.ShowDiagnostics:
		return true
	case *plan.Direct:
		return action.NoTables && c.dialect.MariaDB && c.job.Diagnostics.Count == 0
	}
	return false
}

func (c *client) showDiagnostics(show *plan.ShowDiagnostics) error {
	if d := &c.session.Diagnostics; show.Counts {
		column, n := wire.CountColumn("@@session.warning_count"), d.Count
		column.Type = mysql.MYSQL_TYPE_LONGLONG
		if show.ErrorsOnly {
			column.Name, n = []byte("@@session.error_count"), d.Errors()
		}
		return c.job.WriteTable([]wire.Column{column}, [][]string{{strconv.Itoa(n)}})
	}
	offset, count, err := c.job.Window(show.Limit)
	if err != nil {
		return err
	}
	var rows [][]string
	for _, condition := range c.session.Diagnostics.Conditions {
		if !show.ErrorsOnly || condition.Level == "Error" {
			rows = append(rows, []string{condition.Level, strconv.Itoa(int(condition.Code)), condition.Message})
		}
	}
	rows = rows[min(offset, uint64(len(rows))):min(offset+count, uint64(len(rows)))]
	return c.job.WriteTable([]wire.Column{wire.TextColumn("Level"), wire.CountColumn("Code"), wire.TextColumn("Message")}, rows)
}
