package backend

import (
	"context"
	"database/sql"
	"fmt"
)

// A Kill has a server stop what one of its connections is doing. Any goroutine may call it, and it takes seconds at most.
// It reports whether it is over: if not, it may still reach the server later, and the connection must not be used again.
type Kill func() (isOver bool)

// Interrupt makes what the connection is doing fail. Unlike all else, it may be called while the borrower uses it.
// A server does not notice that while it waits for a lock, so it must also be told, with the Kill.
func (c *Conn) Interrupt() Kill {
	c.wire.Close()
	return c.killer("KILL ", always)
}

// Canceller returns a Kill for the connection's query, if it has one. It may be called while the borrower
// uses the connection, who must wait for the Kill before sending anything that is not to be stopped.
func (c *Conn) Canceller() Kill { return c.CancellerIf(always) }

// CancellerIf is Canceller for a Kill that asks, at the last moment, whether it is still to be sent.
func (c *Conn) CancellerIf(isWanted func() bool) Kill { return c.killer("KILL QUERY ", isWanted) }

func always() bool { return true }

func (c *Conn) killer(verb string, isWanted func() bool) Kill {
	b, id, lock := c.Backend, c.ID, c.socket.lockName()
	return func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), inquiryTimeout)
		defer cancel()
		isOver := true
		_ = b.Server.liveControl(ctx, b.account, func(conn *sql.Conn) error { // the statement's Stop ends what this cannot
			var holder sql.Null[uint32]
			err := conn.QueryRowContext(ctx, "SELECT IS_USED_LOCK(?)", lock).Scan(&holder)
			isOurs := err == nil && holder.Valid && holder.V == id // so the id has not passed to a stranger
			if isOurs && isWanted() {
				_, err = conn.ExecContext(ctx, fmt.Sprint(verb, id))
				isOver = err == nil || ErrorNumber(err) != 0
			}
			return err
		})
		return isOver
	}
}
