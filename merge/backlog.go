package merge

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/memory"
	"shardgate/internal/wire"
)

const (
	// maxOverflowBytes bounds what one statement sets aside.
	maxOverflowBytes = 4 << 30
	backlogBuffer    = 4 << 10
)

// An overflow keeps the rows of the physical tables that must give up their connection before a merge can start.
type overflow struct {
	account  *memory.Account
	inMemory int // bytes, before it takes a file

	spill  *memory.Spill // nil until there are rows
	writer *bufio.Writer
}

// A backlog is one stream's rows, each after its length.
type backlog struct {
	account *memory.Account
	reader  *bufio.Reader
	row     []byte
}

// take reads the rest of a result.
func (o *overflow) take(conn *backend.Conn) (*backlog, error) {
	if o.spill == nil {
		o.spill = o.account.NewSpill(o.inMemory)
		o.writer = bufio.NewWriterSize(o.spill, backlogBuffer)
	}
	start := o.spill.Size()
	for {
		row, err := conn.ReadRow()
		if err != nil {
			return nil, err
		}
		if row == nil {
			break
		}
		if err := o.write(row); err != nil {
			return nil, err
		}
	}
	if err := o.writer.Flush(); err != nil {
		return nil, err
	}
	size := o.spill.Size() - start
	buffer := int(min(size, backlogBuffer))
	return &backlog{account: o.account, reader: bufio.NewReaderSize(io.NewSectionReader(o.spill, start, size), buffer)}, o.account.Reserve(buffer)
}

func (o *overflow) write(row []byte) error {
	if o.spill.Size()+int64(len(row)) > maxOverflowBytes {
		return overflowError(fmt.Errorf("they are more than %d bytes", int64(maxOverflowBytes)))
	}
	_, _ = o.writer.Write(binary.AppendUvarint(o.writer.AvailableBuffer(), uint64(len(row)))) // a fault stays
	_, err := o.writer.Write(row)
	return err
}

func overflowError(err error) error {
	return wire.Errorf(mysql.ER_OUT_OF_SORTMEMORY, "The proxy cannot set aside the rows of a split table to put them in order: %v; add a LIMIT, or leave out the order", err)
}

func (o *overflow) close() {
	if o.spill != nil {
		_ = o.spill.Close() // nothing more is read from it
	}
}

// next returns a row that is valid until the next call, or nil.
func (b *backlog) next() ([]byte, error) {
	length, err := binary.ReadUvarint(b.reader)
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	if err != nil {
		return nil, overflowError(err)
	}
	if b.row, err = memory.Grow(b.account, b.row[:0], int(length)); err != nil {
		return nil, err
	}
	if _, err := io.ReadFull(b.reader, b.row[:length]); err != nil {
		return nil, overflowError(err)
	}
	return b.row[:length], nil
}
