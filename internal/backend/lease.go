package backend

import (
	"fmt"
	"time"
)

// Lease is how long a server waits for a proxy that holds what others need, before it ends the connection.
// So a proxy that is frozen or cut off is soon as harmless as a dead one.
const Lease = 3 * time.Second

var leaseStatement = "SET wait_timeout = " + leaseValue

var leaseValue = fmt.Sprint(Lease.Seconds())

// StartLease has the server end the connection once it is idle for Lease, without waiting for the reply.
func (c *channel) StartLease() {
	c.PrependLease()
	c.Flush()
}

// PrependLease is StartLease for a statement that is to travel with the next.
func (c *channel) PrependLease() {
	c.leased = true
	c.Prepend(leaseStatement)
}

// PostLeased starts a lease, and sends statements. All must be awaited, and first the lease.
func (c *channel) PostLeased(statements ...string) {
	c.leased = true
	c.queries([]string{leaseStatement})
	c.Post(statements...)
}

// PostLast is Post for the statements that end a transaction, and with it any lease.
func (c *channel) PostLast(statements ...string) {
	c.queries(statements)
	if c.leased {
		c.leased = false
		c.Prepend("SET wait_timeout = " + neutral["wait_timeout"])
	}
	c.Flush()
}
