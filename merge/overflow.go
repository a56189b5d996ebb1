package merge

import (
	"bytes"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/wire"
)

// maxOverflowBytes bounds what one statement sets aside.
const maxOverflowBytes = 4 << 30

var errOverflow = wire.Errorf(mysql.ER_OUT_OF_SORTMEMORY,
	"The proxy cannot set aside the rows of a split table to put them in order: they are more than %d bytes; add a LIMIT, or leave out the order",
	int64(maxOverflowBytes))

// setAside keeps the rows of physical tables that must give up their connections before a merge can start.
func (s *scatter) setAside(streams []*stream) error {
	for _, stream := range streams {
		if err := s.open(stream); err != nil {
			return err
		}
		if stream.isSpent() {
			continue
		}
		if err := s.keepRows(stream); err != nil {
			return err
		}
	}
	return s.finish(streams...)
}

// keepRows copies the row that a stream has read ahead, and reads the rest into its backlog.
func (s *scatter) keepRows(stream *stream) error {
	if err := s.Memory.Reserve(len(stream.row.payload)); err != nil {
		return err
	}
	stream.row.payload = bytes.Clone(stream.row.payload)
	if stream.decodes {
		if err := stream.decode(); err != nil {
			return err
		}
	}
	if s.overflow == nil {
		s.overflow = s.Memory.NewRecords(s.Tuning.MaxMemoryBytes / 4)
	}
	for {
		row, err := stream.conn.ReadRow()
		switch {
		case err != nil:
			return err
		case row == nil:
			stream.backlog, err = s.overflow.Cut()
			return err
		case s.overflow.Size()+int64(len(row)) > maxOverflowBytes:
			return errOverflow
		}
		if err := s.overflow.Add(row); err != nil {
			return err
		}
	}
}
