package write

import (
	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/wire"
)

// An INSERT with generated ids that commits by itself could not yield them if its proxy died; see renumber.go.
// So it runs in a transaction unless it has a ticket, which makes a client wait who gives one of those ids.

// errRecalled has the statement run again, with new ids.
var errRecalled = wire.Errorf(mysql.ER_LOCK_DEADLOCK,
	"The statement was undone, as other sessions keep giving the ids that it is assigned; try restarting transaction")

// mayUseTicket leaves out the sessions that would notice one more named lock on their connections.
func (in *insertion) mayUseTicket() bool { return in.Session.CommitsByItself() && !in.Tx.HasPinned() }

func (in *insertion) returnTicket() {
	in.ids.Ticket.Return()
	in.ids.Ticket = nil
}

// mayHaveReturnedAll reports whether RETURNING has sent so many rows that the statement may be over.
func (in *insertion) mayHaveReturnedAll() bool {
	return in.Sent > 0 && (in.Ignore || in.Upsert || int(in.Sent) >= in.Batch.Rows)
}

// underTicket sends the statement, under its ticket if it has one.
func (in *insertion) underTicket(conn *backend.Conn, send func() error) error {
	ticket := in.ids.Ticket
	if ticket == nil {
		return send()
	}
	if isValid, err := ticket.Attach(conn); err != nil {
		return err
	} else if !isValid {
		return conn.Backend.Conflict(errRecalled)
	}
	err := send()
	in.ids.Ticket = nil
	if !ticket.Detach(conn) || wire.Code(err) != mysql.ER_QUERY_INTERRUPTED || in.Tx.CheckTime() != nil || in.mayHaveReturnedAll() {
		return err
	}
	if in.AffectedRows > 0 { // only the reading of its warnings was stopped
		return nil
	}
	return conn.Backend.Conflict(errRecalled)
}
