package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/wire"
)

var errFileBroken = errors.New("the file of LOAD DATA has not arrived whole")

// openFile asks the client for the file of LOAD DATA LOCAL.
func (c *client) openFile(name string) (io.Reader, error) {
	if c.login.Capabilities&mysql.CLIENT_LOCAL_FILES == 0 || c.job.Prepared || c.engine.IsNested() {
		return nil, wire.Errorf(mysql.ER_NOT_ALLOWED_COMMAND, "LOAD DATA LOCAL must be enabled in the client, and cannot be prepared")
	}
	_, _ = c.conn.WritePacket([]byte{mysql.LocalInFile_HEADER}, []byte(name)), c.conn.Flush() // reading reports it
	return &clientFile{conn: c.conn}, nil
}

// A clientFile reads the packets in which a client sends a file, up to the empty one.
type clientFile struct {
	conn   *wire.Conn
	unread []byte
	err    error
}

func (f *clientFile) Read(p []byte) (int, error) {
	for len(f.unread) == 0 && f.err == nil {
		f.unread, f.err = f.next()
	}
	n := copy(p, f.unread)
	f.unread = f.unread[n:]
	if n > 0 {
		return n, nil
	}
	return 0, f.err
}

// next returns a packet. After one for which there was no memory, it drops the rest of the file, and returns the refusal.
func (f *clientFile) next() ([]byte, error) {
	var refusal error
	for {
		packet, err := f.conn.ReadPacket()
		switch dropped, isDropped := errors.AsType[*wire.Dropped](err); {
		case isDropped:
			refusal = dropped.Refusal
		case err != nil:
			return nil, fmt.Errorf("%w: %v", errFileBroken, err) //nolint:errorlint // the end of the connection is not that of the file
		case len(packet) == 0:
			return nil, cmp.Or(refusal, io.EOF)
		case refusal == nil:
			return packet, nil
		}
	}
}
