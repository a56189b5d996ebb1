package backend

import (
	"fmt"
	"time"
)

// Leash is how long a server waits for a proxy that holds what others need, before it ends the connection.
// So a proxy that is frozen or cut off is soon as harmless as a dead one.
const Leash = 3 * time.Second

var leashStatement = "SET wait_timeout = " + leashValue

var leashValue = fmt.Sprint(Leash.Seconds())

// Leash puts the connection on the leash, without waiting for the reply.
func (c *Conn) Leash() {
	c.leashed = true
	c.PostAndForget(leashStatement)
}

// PostLeashed puts the connection on the leash, and sends statements. All must be awaited, and first the leash.
func (c *Conn) PostLeashed(statements ...string) {
	c.leashed = true
	c.queries([]string{leashStatement})
	c.Post(statements...)
}

// PostLast is Post for the statements that end a transaction, and with it any leash.
func (c *Conn) PostLast(statements ...string) {
	c.queries(statements)
	if c.leashed {
		c.leashed = false
		c.Prepend("SET wait_timeout = " + neutral["wait_timeout"])
	}
	c.Flush()
}
