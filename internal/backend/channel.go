package backend

import (
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/wire"
)

// A channel carries a connection's commands and replies. Commands may be sent ahead of their replies.
//
// An error is the server's answer to one command, unless Lost reports true; then
// the command may or may not have run, and every later call fails too.
type channel struct {
	Backend *Backend
	Shard   *Shard // the backend's

	// End is the OK or EOF that ended the last reply.
	End wire.OK

	RowsRead   int // over its whole life
	Transcript Transcript
	Digest     Digest

	wire    *wire.Conn
	scratch []byte
	leased  bool

	observer Observer

	due       []dueReply
	awaited   int // how many of those somebody is to read
	entry     int // in the transcript, of the reply that is being read; 0 if it has none
	inResult  bool
	inColumns bool // of that result
	outParams bool // that result holds a procedure's OUT parameters
	lost      bool
	loss      error
}

const codeInnoDBReadOnly = 1874

// A dueReply is one that the server has yet to send.
type dueReply struct {
	sequence uint8 // the number of its first packet
	awaited  bool
	entry    int
	use      func(row []string) error // see PrependQuery
}

// Lost reports whether the connection has broken or been closed.
func (c *channel) Lost() bool { return c.lost }

// Busy reports whether a reply has yet to be read to its end.
func (c *channel) Busy() bool { return c.inResult || c.awaited > 0 }

// Close ends the connection, and with it any transaction that is not prepared. It must still be released.
func (c *channel) Close() { _ = c.fail(errors.New("it was closed")) }

// SetDeadline bounds the wait for replies; missing it loses the connection. The zero time lifts the bound.
func (c *channel) SetDeadline(t time.Time) { c.wire.SetDeadline(t) }

// Quit ends a connection that is not lent out.
func (c *channel) Quit() {
	c.wire.ExpectSequence(0)
	_ = c.wire.WritePacket([]byte{mysql.COM_QUIT}) // only spares the server a log line
	_ = c.wire.Flush()
	c.wire.Close()
}

func (c *channel) fail(cause error) error {
	if !c.lost {
		if errors.Is(cause, io.EOF) {
			cause = errors.New("the server closed it")
		} else if errors.Is(cause, net.ErrClosed) {
			cause = errors.New("its server has stopped answering, or has been replaced")
		}
		c.lost, c.inResult, c.inColumns = true, false, false
		c.loss = fault{backend: c.Backend, reply: wire.Errorf(mysql.ER_QUERY_ON_FOREIGN_DATA_SOURCE,
			"Lost the connection to shard %s of %s: %v", c.Shard.Name, c.Shard.Database, c.Backend.Conceal(cause))}
		c.wire.Close()
	}
	return c.loss
}

// command buffers a command. A fault shows when its reply is awaited.
func (c *channel) command(code byte, body []byte) {
	c.unanswered(code, body)
	c.due, c.awaited = append(c.due, dueReply{sequence: c.wire.Sequence(), awaited: true}), c.awaited+1
}

func (c *channel) unanswered(code byte, body []byte) {
	if !c.inResult && len(c.due) == 0 && c.wire.HasUnread() { // which would pass for the reply
		_ = c.fail(errors.New("the server has sent what was not asked for"))
	}
	c.wire.ExpectSequence(0)
	_ = c.wire.WritePacket([]byte{code}, body) // Flush reports it
	c.report(0, 1+len(body))
}

// Post sends statements without waiting. Each must then be awaited.
func (c *channel) Post(statements ...string) {
	c.queries(statements)
	_ = c.wire.Flush() // Await reports it
}

func (c *channel) queries(statements []string) {
	for _, sql := range statements {
		c.scratch = append(c.scratch[:0], sql...)
		c.command(mysql.COM_QUERY, c.scratch)
	}
}

// Exec runs a statement of the proxy's own.
func (c *channel) Exec(sql string) error {
	c.Post(sql)
	_, err := c.Await()
	return err
}

// Ping updates End.Status.
func (c *channel) Ping() error {
	c.command(mysql.COM_PING, nil)
	_, err := c.Await()
	return err
}

// InTransaction reports whether the server had a transaction open when it last answered without an error.
func (c *channel) InTransaction() bool { return c.End.Status&mysql.SERVER_STATUS_IN_TRANS != 0 }

func (c *channel) read() ([]byte, error) {
	if c.lost {
		return nil, c.loss
	}
	payload, err := c.wire.ReadPacket()
	if isDropped(err) {
		return nil, err
	} else if err != nil {
		return nil, c.fail(err)
	}
	c.report(0, len(payload))
	if !wire.IsError(payload) {
		return payload, nil
	}
	c.inResult, c.inColumns = false, false
	e := wire.ParseError(payload)
	switch {
	case e.Code == mysql.ER_NET_PACKET_TOO_LARGE:
		c.Close()
	case strings.HasPrefix(e.State, "08") || e.Code == wire.CodeConnectionKilled || e.Code == wire.CodeIdleTooLong:
		return nil, c.fail(e)
	}
	e.Message = c.Backend.logicalNames(e.Code, e.Message)
	if e.Code == mysql.ER_OPTION_PREVENTS_STATEMENT || e.Code == mysql.ER_READ_ONLY_MODE || e.Code == codeInnoDBReadOnly {
		return nil, fault{backend: c.Backend, reply: e}
	}
	return nil, e
}

// first reads the first packet of the next reply that is awaited.
func (c *channel) first() ([]byte, error) {
	failure := c.Settle()
	sequence := c.due[0].sequence
	c.entry = c.due[0].entry
	c.due, c.awaited = c.due[:copy(c.due, c.due[1:])], c.awaited-1
	if failure != nil {
		return nil, failure
	}
	_ = c.wire.Flush() // if it failed, so will the read, unless the server has said why
	c.wire.ExpectSequence(sequence)
	return c.read()
}

// ReadReply reads the start of the next reply. If that has no columns, it is over and End is set.
// Otherwise the caller reads each column, calls EndColumns, and reads rows up to the last.
func (c *channel) ReadReply() (columns int, err error) {
	payload, err := c.first()
	if err != nil {
		return 0, err
	}
	if wire.IsOK(payload) {
		c.End, err = wire.ParseOK(payload)
		c.Digest.addOK(c.End)
		c.report(c.End.AffectedRows, 0)
		c.expectMore()
	} else {
		c.inResult, c.inColumns = true, true
		columns, err = wire.ParseColumnCount(payload)
	}
	if err != nil {
		return 0, c.fail(err)
	}
	return columns, nil
}

// ReadColumn reads a column's definition, with the logical name of its database. It is valid until the next read.
func (c *channel) ReadColumn() (wire.Column, error) {
	payload, err := c.read()
	if err != nil {
		return wire.Column{}, err
	}
	column, err := wire.ParseColumn(payload)
	if err != nil {
		return column, c.fail(err)
	}
	if string(column.Schema) == c.Backend.Schema {
		column.Schema = c.Shard.logicalName
	}
	return column, nil
}

// EndColumns reads the packet that follows the last column.
func (c *channel) EndColumns() (status uint16, err error) {
	payload, err := c.read()
	if err != nil {
		return 0, err
	}
	if !wire.IsEOF(payload) {
		return 0, c.fail(wire.ErrMalformed)
	}
	return c.endColumns(payload), nil
}

func (c *channel) endColumns(eof []byte) (status uint16) {
	status = wire.ParseEOF(eof).Status
	c.inColumns, c.outParams = false, status&mysql.SERVER_PS_OUT_PARAMS != 0
	return status
}

// ReadRow returns the next row, valid until the next read, or nil once End is set.
func (c *channel) ReadRow() ([]byte, error) {
	payload, err := c.read()
	if err != nil {
		return nil, err
	}
	if !wire.IsEOF(payload) {
		c.RowsRead++
		c.report(1, 0)
		if c.Digest.IsOn {
			c.Digest.add(payload)
		}
		if c.entry > 0 {
			c.Transcript.addRow(c.entry, payload)
		}
		return payload, nil
	}
	c.End, c.inResult = wire.ParseEOF(payload), false
	if c.outParams { // an OK follows them, though MySQL does not say so here
		c.End.Status |= mysql.SERVER_MORE_RESULTS_EXISTS
	}
	c.expectMore()
	return nil, nil
}

// expectMore makes a procedure's next result the next reply.
func (c *channel) expectMore() {
	if c.End.Status&mysql.SERVER_MORE_RESULTS_EXISTS != 0 {
		c.due, c.awaited = slices.Insert(c.due, 0, dueReply{sequence: c.wire.Sequence(), awaited: true}), c.awaited+1
	}
}
