package proxy

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/engine"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

func (c *client) answer(packet []byte) error {
	switch {
	case len(packet) == 0:
		return wire.ErrMalformed
	case packet[0] == mysql.COM_QUIT:
		return io.EOF
	}
	c.follow()
	c.command(packet[0], packet[1:])
	c.job.Reset()
	c.text.Shrink()
	if c.quits || c.draining.Load() && !c.holds() && packet[0] != mysql.COM_STMT_PREPARE {
		return cmp.Or(c.conn.Flush(), io.EOF)
	}
	return nil
}

// command runs a command and buffers its reply. A fault of the connection shows when that is flushed.
func (c *client) command(code byte, body []byte) {
	switch code {
	case mysql.COM_QUERY:
		c.query(body)
	case mysql.COM_STMT_EXECUTE:
		c.execute(body)
	case wire.ComStmtBulkExecute:
		c.conclude(c.executeBulk(body))
	case mysql.COM_STMT_PREPARE:
		if err := c.prepare(body); err != nil {
			c.conclude(err)
		}
	case mysql.COM_STMT_SEND_LONG_DATA:
		c.prepared.addLongData(body, c.config.Limits.MaxPacketBytes)
	case mysql.COM_STMT_CLOSE:
		c.prepared.close(body)
	case mysql.COM_STMT_RESET:
		c.reply(c.prepared.reset(body))
	case mysql.COM_STMT_FETCH:
		c.fetch(body)
		c.showIdle()
	case mysql.COM_CHANGE_USER:
		c.replyWithDatabase(c.changeUser(body))
	case mysql.COM_SET_OPTION:
		c.setOption(body)
	case mysql.COM_FIELD_LIST:
		c.reply(c.listFields(body))
	case mysql.COM_STATISTICS:
		c.statistics()
	case mysql.COM_PROCESS_INFO:
		c.query([]byte("SHOW PROCESSLIST"))
	case mysql.COM_PROCESS_KILL:
		id, _, _ := wire.ParseStatementID(body) // it has the same form, and no session has 0
		c.query(fmt.Append(nil, "KILL ", id))
	case mysql.COM_PING:
		c.reply(nil)
	case mysql.COM_INIT_DB:
		c.replyWithDatabase(c.useDatabase(string(body)))
		c.showIdle()
	case mysql.COM_RESET_CONNECTION:
		c.initialSettings = c.initialSettings.AfterReset()
		c.resetSession()
		c.showIdle()
		c.reply(nil)
	default:
		c.reply(errUnknownCommand(code))
	}
}

func errUnknownCommand(code byte) error {
	return wire.Errorf(mysql.ER_UNKNOWN_COM_ERROR, "Unknown command: shardgate does not support command %d of the protocol", code)
}

// reply buffers the packet that ends a reply.
func (c *client) reply(err error) {
	switch j := &c.job; {
	case err != nil:
		_ = c.conn.WriteError(wire.AsError(err))
	case j.HasRows:
		_ = c.conn.WriteEOF(j.Diagnostics.Warnings(), c.session.Status())
	default:
		_ = c.conn.WriteOK(wire.OK{
			AffectedRows: j.AffectedRows, InsertID: j.InsertID, Status: c.session.Status(), Warnings: j.Diagnostics.Warnings(),
			Info: j.Info, Changes: c.sessionChanges(),
		})
	}
}

// replyWithDatabase is reply for a command that has chosen the default database.
func (c *client) replyWithDatabase(err error) {
	if err != nil {
		c.reply(err)
		return
	}
	_ = c.conn.WriteOK(wire.OK{Status: c.session.Status(), Changes: c.databaseChange()}) // a fault shows when it is flushed
}

func (c *client) setOption(body []byte) {
	if len(body) != 2 || body[0] > 1 || body[1] != 0 {
		c.reply(wire.Errorf(mysql.ER_UNKNOWN_COM_ERROR, "Unknown command"))
		return
	}
	c.multiStatements = body[0] == 0
	_ = c.conn.WriteEOF(0, c.session.Status()) // a fault shows when it is flushed
}

// listFields has the rights and the shard of DESCRIBE.
func (c *client) listFields(body []byte) error {
	j := &c.job
	table, wildcard, _ := bytes.Cut(body, []byte{0})
	if err := c.text.Read([]byte("DESCRIBE "+sqltext.QuoteName(string(table))), c.currentDialect()); err != nil {
		return err
	}
	return c.engine.OnDescribingShard(engine.Statement{Text: &c.text, Database: c.session.Database}, func(conn *backend.Conn) error {
		j.HasRows = true
		if j.Plan.Splits != nil {
			first := j.Plan.Splits[0].NameAt(schema.Site{Shard: slices.Index(j.Cluster().Shards, conn.Shard)})
			body = append([]byte(first+"\x00"), wildcard...)
		}
		return conn.ListFields(body, func(column *wire.Column, more []byte) {
			if string(column.Name) == schema.RootColumn {
				return
			}
			j.NameLogically(column)
			_ = c.conn.WriteColumn(column, more...) // a fault shows when it is flushed
		})
	})
}

func (c *client) statistics() {
	threads := 0
	for range c.sessions.Range {
		threads++
	}
	uptime, questions := time.Since(c.started).Seconds(), c.metrics.totals().Statements
	_ = c.conn.WritePacket(fmt.Appendf(nil, "Uptime: %.0f  Threads: %d  Questions: %.0f  Queries per second avg: %.3f", // a fault shows when it is flushed
		uptime, threads, questions, questions/uptime))
}
