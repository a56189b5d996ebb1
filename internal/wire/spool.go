package wire

import (
	"cmp"
	"io"
	"math"
	"net"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
)

const spoolLimit = 1 << 30

// SpoolBuffer is the memory that a spool takes besides its store.
const SpoolBuffer = streamBuffer

// Store keeps the bytes of a spool.
type Store interface {
	io.WriteCloser
	io.ReaderAt
}

// NewSpool returns a connection from which is read what has been written to it. Replay must come between, and Close in the end.
func NewSpool(store Store) *Conn {
	return NewConn(&spool{store: store, reader: io.NewSectionReader(store, 0, math.MaxInt64)}, spoolLimit)
}

// Replay ends the writing of a spool, so that it can be read from its first packet. It reports any fault of the store.
func (c *Conn) Replay() error {
	err := c.Flush()
	err = cmp.Or(c.socket.(*spool).fault, err)
	c.out, c.sequence = nil, 0
	return err
}

type spool struct {
	net.Conn // nil; nothing asks for its addresses
	store    Store
	reader   io.Reader
	size     int
	fault    error
}

// Write drops all that follows a fault of the store in silence, since a relay
// whose write fails gives up its backend connection, and any transaction on it.
func (s *spool) Write(p []byte) (n int, err error) {
	s.size += len(p)
	if s.size > spoolLimit {
		return 0, Errorf(mysql.ER_TOO_BIG_SELECT, "A result that the proxy must hold whole, such as a cursor's, can have %d bytes; read it in parts", spoolLimit)
	}
	if s.fault == nil {
		_, s.fault = s.store.Write(p)
	}
	return len(p), nil
}

func (s *spool) Read(p []byte) (int, error)       { return s.reader.Read(p) }
func (s *spool) Close() error                     { return s.store.Close() }
func (s *spool) SetWriteDeadline(time.Time) error { return nil }
