package backend

import (
	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/session"
	"shardgate/internal/wire"
)

// Await reads the next reply to its end, dropping any rows. Info is valid until the next read.
func (c *channel) Await() (wire.OK, error) {
	if columns, err := c.ReadReply(); err != nil || columns == 0 {
		return c.End, err
	}
	err := c.SkipRows()
	return c.End, err
}

// SkipRows drops the rest of a result, with any of its columns that have not been read.
func (c *channel) SkipRows() error {
	for c.inColumns {
		payload, err := c.read()
		if err != nil {
			return err
		}
		if wire.IsEOF(payload) {
			c.endColumns(payload)
		}
	}
	for c.inResult {
		if _, err := c.ReadRow(); err != nil && !isDropped(err) {
			return err
		}
	}
	return nil
}

// Drain drops every reply that is due.
func (c *channel) Drain() {
	_ = c.SkipRows() // the statement has failed already
	for c.Busy() && !c.lost {
		_, _ = c.Await()
	}
}

// ReadColumns reads the definitions that follow ReadReply, as copies.
func (c *channel) ReadColumns(n int) ([]wire.Column, error) {
	columns := make([]wire.Column, n)
	for i := range columns {
		column, err := c.ReadColumn()
		if err != nil {
			return nil, err
		}
		columns[i] = column.Clone()
	}
	if n == 0 {
		return nil, nil
	}
	_, err := c.EndColumns()
	return columns, err
}

// Result is a small result, held whole.
type Result struct {
	Columns []wire.Column
	Rows    [][]wire.Value
}

// Fetch runs a query whose result is known to be small.
func (c *Conn) Fetch(q wire.Query) (Result, error) {
	if err := c.Send(q); err != nil {
		return Result{}, err
	}
	return c.ReadResult(q.Prepared)
}

// ReadResult reads the next reply whole. packed selects the binary protocol.
func (c *channel) ReadResult(packed bool) (result Result, err error) {
	n, err := c.ReadReply()
	if err != nil {
		return result, err
	}
	if result.Columns, err = c.ReadColumns(n); err != nil {
		return result, err
	}
	for c.inResult {
		payload, err := c.ReadRow()
		if payload != nil {
			payload, err = c.copyRow(payload)
		} else if isDropped(err) {
			_ = c.SkipRows() // the refusal is the error
		}
		if payload == nil {
			return result, err
		}
		row, err := wire.ParseRow(nil, payload, result.Columns, packed)
		if err != nil {
			return result, c.fail(err)
		}
		result.Rows = append(result.Rows, row)
	}
	return result, nil
}

// Diagnostics reads the warnings of the last statement, if it had any. It overwrites End.
func (c *Conn) Diagnostics() (session.Diagnostics, error) {
	d := session.Diagnostics{Count: int(c.End.Warnings)}
	if d.Count == 0 {
		return d, nil
	}
	result, err := c.Fetch(wire.Query{SQL: []byte("SHOW WARNINGS LIMIT 1024")})
	for _, row := range result.Rows {
		_, code := row[1].Integer()
		message := c.Backend.logicalNames(uint16(code), string(row[2].Data))
		d.Conditions = append(d.Conditions, session.Condition{Level: string(row[0].Data), Code: uint16(code), Message: message})
	}
	d.Count = max(d.Count, len(d.Conditions))
	return d, err
}

// ListFields sends COM_FIELD_LIST, and visits the columns in its reply.
func (c *channel) ListFields(body []byte, visit func(column *wire.Column, more []byte)) error {
	c.command(mysql.COM_FIELD_LIST, body)
	payload, err := c.first()
	for ; err == nil && !wire.IsEOF(payload); payload, err = c.read() {
		column, more, err := wire.ParseField(payload)
		if err != nil {
			return c.fail(err)
		}
		column.Schema = c.Shard.logicalName
		visit(&column, more)
	}
	return err
}

// Do returns a statement that evaluates some expressions for their effects. MySQL's own DO skips them under sql_select_limit = 0.
func Do(expressions string) string { return "SELECT " + expressions + " LIMIT 1" }
