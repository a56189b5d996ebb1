package wire

import (
	"encoding/binary"

	"github.com/go-mysql-org/go-mysql/mysql"
)

const (
	headerOK  = 0x00
	headerEOF = 0xfe
)

// OK is an OK packet or, with only Status and Warnings, an EOF packet.
type OK struct {
	AffectedRows uint64
	InsertID     uint64
	Status       uint16
	Warnings     uint16
	Info         []byte  // such as "Rows matched: 1  Changed: 1  Warnings: 0"
	Changes      Changes // only between peers that have CLIENT_SESSION_TRACK
}

// IsOK reports whether the first packet of a reply is an OK packet.
func IsOK(payload []byte) bool { return len(payload) > 0 && payload[0] == headerOK }

// IsEOF tells the end of a result from a row that starts with the same byte.
func IsEOF(payload []byte) bool { return len(payload) == 5 && payload[0] == headerEOF }

// ParseOK decodes an OK packet.
func ParseOK(payload []byte) (OK, error) {
	d := decoder{rest: payload}
	d.take(1)
	ok := OK{AffectedRows: d.length(), InsertID: d.length(), Status: uint16(d.fixed(2)), Warnings: uint16(d.fixed(2))}
	if len(d.rest) > 0 {
		ok.Info = d.counted()
	}
	if len(d.rest) > 0 && ok.Status&mysql.SERVER_SESSION_STATE_CHANGED != 0 {
		ok.Changes = d.counted()
	}
	return ok, d.err()
}

// ParseEOF decodes a packet for which IsEOF holds.
func ParseEOF(payload []byte) OK {
	return OK{Warnings: binary.LittleEndian.Uint16(payload[1:]), Status: binary.LittleEndian.Uint16(payload[3:])}
}

// WriteOK buffers an OK packet.
func (c *Conn) WriteOK(ok OK) error {
	var changes []byte
	if len(ok.Changes) > 0 {
		ok.Status |= mysql.SERVER_SESSION_STATE_CHANGED
		changes = appendCounted(nil, ok.Changes)
	}
	var buffer [32]byte
	head := mysql.AppendLengthEncodedInteger(mysql.AppendLengthEncodedInteger(append(buffer[:0], headerOK), ok.AffectedRows), ok.InsertID)
	head = binary.LittleEndian.AppendUint16(head, ok.Status)
	head = binary.LittleEndian.AppendUint16(head, ok.Warnings)
	if len(ok.Info) > 0 || changes != nil {
		head = mysql.AppendLengthEncodedInteger(head, uint64(len(ok.Info)))
	}
	return c.WritePacket(head, ok.Info, changes)
}

// WriteEOF buffers an EOF packet.
func (c *Conn) WriteEOF(warnings, status uint16) error {
	return c.WritePacket([]byte{headerEOF, byte(warnings), byte(warnings >> 8), byte(status), byte(status >> 8)})
}
