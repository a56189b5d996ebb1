package proxy

import (
	"cmp"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/wire"
)

// pressedPatience takes the place of wire.ReadPatience while others are refused the memory that a stalled packet holds.
const pressedPatience = 5 * time.Second

var errStalled = wire.Errorf(mysql.ER_NET_READ_INTERRUPTED, "The connection was closed, as the client has stalled in the middle of a large packet")

// serveCommand answers a command, or refuses one whose packet has had no memory, and gives back what it has reserved.
func (c *client) serveCommand(packet []byte, refusal error) (err error) {
	if refusal == nil || packet[0] == mysql.COM_STMT_CLOSE || packet[0] == mysql.COM_QUIT { // which need only their heads
		err = c.answer(packet)
	} else {
		c.refuseCommand(packet[0], packet[1:], refusal)
	}
	c.job.EndCommand()
	return err
}

// refuseCommand leaves a prepared statement as the client will take it to be after an error.
func (c *client) refuseCommand(code byte, head []byte, refusal error) {
	s, rest, unknown := c.prepared.find(head)
	switch {
	case code == mysql.COM_STMT_SEND_LONG_DATA: // it has no reply
		if unknown == nil {
			c.prepared.failLongData(s, refusal)
		}
		return
	case (code == mysql.COM_STMT_EXECUTE || code == wire.ComStmtBulkExecute) && unknown == nil:
		s.takeTypes(code, rest)
		c.prepared.dropLongData(s)
		c.prepared.closeCursor(s)
	}
	c.conclude(refusal)
}

// takeTypes reads the parameters' types from the head of an execution, since the client need not send them again.
func (s *preparedStatement) takeTypes(code byte, head []byte) {
	const mostBytesPerType = 3
	if code == mysql.COM_STMT_EXECUTE { // either fails, as the values are cut off
		_ = wire.ParseExecute(head, s.params, nil)
	} else {
		_, _ = wire.ParseBulk(head, s.params)
	}
	for i := range s.params {
		s.params[i].Data = nil
	}
	if len(head) < mostBytesPerType*len(s.params) { // so may the types be
		clear(s.params)
	}
}

// failLongData gives back a statement's long data at once, and leaves the error for its execution.
func (p *preparedStatements) failLongData(s *preparedStatement, fault error) {
	fault = cmp.Or(s.fault, fault)
	p.dropLongData(s)
	s.fault = fault
}

// keep counts a statement among the session's, until forget.
func (p *preparedStatements) keep(s *preparedStatement) error {
	err := s.text.Memory.Keep(s.size())
	if err == nil {
		p.textBytes += len(s.text.Text)
	}
	return err
}

func (p *preparedStatements) forget(s *preparedStatement) {
	p.dropLongData(s)
	p.closeCursor(s)
	p.textBytes -= len(s.text.Text)
	s.text.Memory.Drop(s.size())
}

// What a prepared statement takes besides its text and tokens.
const bytesPerStatement, bytesPerParam, bytesPerColumn = 400, 32, 200

func (s *preparedStatement) size() int {
	return bytesPerStatement + s.text.Size() + len(s.text.Markers)*bytesPerParam + len(s.columns)*bytesPerColumn
}
