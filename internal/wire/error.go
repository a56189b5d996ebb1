package wire

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/go-mysql-org/go-mysql/mysql"
)

const headerError = 0xff

// Error numbers that go-mysql has no name for.
const (
	CodeConnectionKilled    = 1927 // MariaDB's
	CodeQueryTimeout        = 3024
	CodeLockNowait          = 3572
	CodeIdleTooLong         = 4031
	CodeInvalidDefaultParam = 4032 // MariaDB's
)

// Error is an ERR packet.
type Error struct {
	Code    uint16
	State   string
	Message string
}

// Faults of the peer's framing, after which the connection cannot be used.
var (
	ErrMalformed      = Errorf(mysql.ER_MALFORMED_PACKET, "Malformed communication packet")
	ErrOutOfOrder     = Errorf(mysql.ER_NET_PACKETS_OUT_OF_ORDER, "Got packets out of order")
	ErrPacketTooLarge = Errorf(mysql.ER_NET_PACKET_TOO_LARGE, "Got a packet bigger than 'limits.max_packet_bytes'")
)

// ErrUnsupportedPrepared is a server's answer to a statement that it does not prepare, or does not run in bulk.
var ErrUnsupportedPrepared = Errorf(mysql.ER_UNSUPPORTED_PS, "This command is not supported in the prepared statement protocol yet")

// maxMessageBytes bounds a message that quotes the client's text, since a session keeps its last error.
const maxMessageBytes = 8 << 10

// Errorf makes an error with the SQLSTATE that belongs to code.
func Errorf(code uint16, format string, args ...any) *Error {
	state, ok := mysql.MySQLState[code]
	if !ok {
		state = mysql.DEFAULT_MYSQL_STATE
	}
	message := fmt.Sprintf(format, args...)
	if len(message) > maxMessageBytes {
		message = message[:maxMessageBytes] + "..."
	}
	return &Error{code, state, message}
}

// Refuse makes the error for SQL that the proxy cannot answer as one server would.
func Refuse(construct, reason, instead string) *Error {
	return Errorf(mysql.ER_NOT_SUPPORTED_YET, "shardgate does not support %s: %s; %s", construct, reason, instead)
}

func (e *Error) Error() string { return e.Message }

// AsError returns err as a client should see it.
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return Errorf(mysql.ER_UNKNOWN_ERROR, "%v", err)
}

// Code returns the error number of err, or 0 if it has none.
func Code(err error) uint16 {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	return 0
}

// IsError reports whether a reply packet is an error.
func IsError(payload []byte) bool { return len(payload) > 0 && payload[0] == headerError }

// ParseError decodes an ERR packet. The result is a copy.
func ParseError(payload []byte) *Error {
	d := decoder{rest: payload}
	d.take(1)
	e := &Error{Code: uint16(d.fixed(2)), State: mysql.DEFAULT_MYSQL_STATE}
	if len(d.rest) > 5 && d.rest[0] == '#' {
		e.State = string(d.take(6)[1:])
	}
	e.Message = string(d.rest)
	if d.truncated {
		return ErrMalformed
	}
	return e
}

// WriteError buffers an ERR packet.
func (c *Conn) WriteError(e *Error) error {
	head := binary.LittleEndian.AppendUint16([]byte{headerError}, e.Code)
	return c.WritePacket(head, []byte("#"+e.State+e.Message))
}

// WriteEarlyError buffers an ERR packet in place of the greeting. No protocol has been agreed on yet, so it has no SQLSTATE.
func (c *Conn) WriteEarlyError(e *Error) error {
	head := binary.LittleEndian.AppendUint16([]byte{headerError}, e.Code)
	return c.WritePacket(head, []byte(e.Message))
}
