package backend

// A statement that cannot fail on a sound connection need not cost a round trip: nobody waits for its reply, which is
// read on the way to the next. If it has failed after all, the connection is closed, and its error stands in for that
// next reply. So what follows such a statement must be something that closing the connection undoes.

// Prepend buffers statements, which travel with the next command.
func (c *channel) Prepend(statements ...string) {
	c.queries(statements)
	for i := range statements {
		c.due[len(c.due)-1-i].awaited = false
	}
	c.awaited -= len(statements)
}

// PostAndForget sends such statements at once.
func (c *channel) PostAndForget(statements ...string) {
	c.Prepend(statements...)
	c.Flush()
}

// Flush sends what is buffered. A fault shows when a reply is read.
func (c *channel) Flush() { _ = c.wire.Flush() }

// Settle reads the replies that nobody waits for, up to the first that is awaited.
func (c *channel) Settle() (failure error) {
	for len(c.due) > 0 && !c.due[0].awaited && !c.inResult {
		c.due[0].awaited = true
		c.awaited++
		var err error
		if use := c.due[0].use; use != nil {
			err = c.visitRows(use)
		} else {
			_, err = c.Await()
		}
		if err != nil && failure == nil {
			failure = err
			_ = c.fail(err) // later calls get that
		}
	}
	if failure != nil {
		return failure
	}
	return c.loss
}
