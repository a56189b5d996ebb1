package backend

import "github.com/go-mysql-org/go-mysql/mysql"

// A connection that has served a transaction stays manual: its autocommit is off. The start of its next transaction
// can then travel with the first write, since a start that fails leaves that write uncommitted.

// IsManual reports whether the server has said that autocommit is off.
func (c *channel) IsManual() bool { return c.End.Status&mysql.SERVER_STATUS_AUTOCOMMIT == 0 }

// Begin buffers the statements that start a transaction. It reports whether a write may follow them unawaited.
// If not, Settle must come first.
func (c *channel) Begin(statements []string) (isSafe bool) {
	isSafe = c.IsManual()
	if !isSafe {
		c.Prepend("SET autocommit = 0")
	}
	c.Prepend(statements...)
	return isSafe
}

// Autocommit makes each further statement commit by itself. No transaction may be open.
func (c *channel) Autocommit() {
	if c.IsManual() {
		c.Prepend("SET autocommit = 1")
		c.End.Status |= mysql.SERVER_STATUS_AUTOCOMMIT
	}
}
