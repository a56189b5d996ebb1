package proxy

import (
	"bytes"
	"cmp"
	"errors"

	"shardgate/internal/backend"
	"shardgate/internal/engine"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// query runs the statements of a COM_QUERY, up to the first that fails.
func (c *client) query(text []byte) {
	for copied := 0; text != nil; {
		var err error
		if text, err = c.readStatement(text, &copied); err == nil {
			c.session.MoreResults = text != nil
			mark := c.job.Memory.Mark()
			err = c.run(&c.text, c.session.Database, nil, false)
			c.job.Memory.Release(mark)
		}
		c.conclude(err)
		c.session.MoreResults = false
		if text == nil || err != nil || c.quits || c.conn.Flush() != nil {
			return
		}
		c.job.Reset()
	}
}

// readStatement reads the first statement of a text, and returns the others. copied is what has been reserved for copies of it.
func (c *client) readStatement(text []byte, copied *int) (rest []byte, err error) {
	if c.multiStatements {
		rest, err = c.text.ReadFirst(text, c.currentDialect())
	} else {
		err = c.text.Read(text, c.currentDialect())
	}
	if err == nil && len(c.text.Markers) > 0 {
		err = sqltext.SyntaxError(text, int(c.text.Markers[0]))
	}
	if err == nil && c.text.Is(0, "LOAD") { // whose file will overwrite the command
		if err := c.job.Memory.Cover(copied, 2*len(text)); err != nil {
			return nil, err
		}
		c.text.Text, rest = bytes.Clone(c.text.Text), bytes.Clone(rest)
	}
	return rest, err
}

// run is the one way of every statement, text or prepared: plan, bind, execute. conclude must follow.
// database is the default one at the time when the statement was written.
func (c *client) run(s *sqltext.Statement, database string, params []wire.Value, prepared bool) error {
	start := backend.Now()
	if err := cmp.Or(c.job.CheckHeld(), c.show(s.Text, start)); err != nil {
		c.quits = true
		c.showIdle()
		return err
	}
	err := c.engine.Run(engine.Statement{Text: s, Database: database, Params: params, Prepared: prepared}, start)
	c.quits = c.quits || errors.Is(err, errFileBroken)
	c.job.Held.Streak.EndStatement(err)
	end := backend.Now()
	_ = c.show(nil, end) // only an idle session is dismissed
	c.observe(s, database, end-start, err)
	return err
}
