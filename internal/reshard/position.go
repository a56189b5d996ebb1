package reshard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"shardgate/internal/backend"
)

// A position is where a transaction starts in a server's binary log.
type position struct {
	Server string `json:"server"`
	File   string `json:"file"`
	Offset uint32 `json:"offset"`
	Mark   mark   `json:"mark,omitzero"` // the last one read, by which the place is found in another server's log
}

// firstOffset is that of a file's first event.
const firstOffset = 4

// safeOffsets is how far into a file positions are taken. The protocol counts them in 32 bits, a transaction can
// make a file longer than that, and the gap between two events that are sent stays below this many bytes.
const safeOffsets = 1 << 31

// A tracker knows a position from which a log can be read again without missing the present event's transaction.
type tracker struct {
	at   position
	file string
	read uint64 // about how much of that
}

func newTracker(from position) tracker { return tracker{from, from.File, uint64(from.Offset)} }

// advance reports whether an event starts a transaction.
func (t *tracker) advance(event *replication.BinlogEvent) bool {
	switch e := event.Event.(type) {
	case *replication.HeartbeatEvent:
		return false
	case *replication.RotateEvent:
		t.file, t.read = string(e.NextLogName), e.Position
		return false
	}
	t.read = max(t.read+uint64(event.Header.EventSize), uint64(event.Header.LogPos))
	switch event.Event.(type) {
	case *replication.GTIDEvent, *replication.GtidTaggedLogEvent, *replication.MariadbGTIDEvent:
		if t.read < safeOffsets && event.Header.LogPos > 0 {
			t.at.File, t.at.Offset = t.file, event.Header.LogPos-event.Header.EventSize
		}
		return true
	}
	return false
}

// logStatus returns the binary log's file, its size, the only databases that it has if any, and those that it lacks.
func (l *link) logStatus(ctx context.Context) (status [4]string, err error) {
	note := func(row []string) { copy(status[:], row) }
	err = backend.EachRow(ctx, l.reader, "SHOW BINARY LOG STATUS", nil, note)
	if backend.ErrorNumber(err) == mysql.ER_PARSE_ERROR {
		err = backend.EachRow(ctx, l.reader, "SHOW MASTER STATUS", nil, note) // its name before MySQL 8.2, and on MariaDB
	}
	return status, err
}

// logsShards reports whether no filter keeps one of the link's shards out of the binary log.
func (l *link) logsShards(ctx context.Context) (bool, error) {
	status, err := l.logStatus(ctx)
	return !slices.ContainsFunc(l.backends, func(b *backend.Backend) bool {
		if status[2] != "" {
			return !slices.Contains(strings.Split(status[2], ","), b.Schema)
		}
		return slices.Contains(strings.Split(status[3], ","), b.Schema)
	}), err
}

// end returns the position of the next transaction.
func (l *link) end(ctx context.Context) (position, error) {
	status, err := l.logStatus(ctx)
	if err != nil {
		return position{}, err
	}
	offset, err := strconv.ParseUint(status[1], 10, 32)
	if err != nil {
		return position{}, fmt.Errorf("the binary log of %s has passed 4 GiB, and has yet to start a new file", l.backends[0].Server.Addr)
	}
	return position{Server: l.server, File: status[0], Offset: uint32(offset)}, nil
}

type logFile struct {
	name string
	size uint64
}

// logFiles returns those that the server has, the oldest first.
func (l *link) logFiles(ctx context.Context) (files []logFile, err error) {
	err = backend.EachRow(ctx, l.reader, "SHOW BINARY LOGS", nil, func(row []string) {
		size, _ := strconv.ParseUint(row[1], 10, 64) // a server wrote it
		files = append(files, logFile{row[0], size})
	})
	return files, err
}

// canResume reports whether a position is of this server, and in a file that it still has.
func (l *link) canResume(ctx context.Context, p position) (bool, error) {
	if p.Server != l.server {
		return false, nil
	}
	files, err := l.logFiles(ctx)
	return slices.ContainsFunc(files, func(f logFile) bool { return f.name == p.File && uint64(p.Offset) <= f.size }), err
}

// translate returns where this server's log has what another server's had at a position, or a little before.
// It returns the zero position if the log does not have that, as when a replica has not logged what it applied.
func (l *link) translate(ctx context.Context, p position) (position, error) {
	if p.Server == l.server || p.Mark == (mark{}) {
		return position{}, nil
	}
	files, err := l.logFiles(ctx)
	if err != nil {
		return position{}, err
	}
	for _, file := range slices.Backward(files) {
		s := &seeker{link: l, tracker: newTracker(position{Server: l.server, File: file.name, Offset: firstOffset}), within: file, wanted: p.Mark}
		if err := s.search(ctx); errors.Is(err, errUnreadable) {
			break
		} else if err != nil || s.found.File != "" {
			return s.found, err
		}
	}
	return position{}, nil
}

// A seeker looks through one file for a mark, or for the last one before it.
type seeker struct {
	*link
	tracker
	within logFile
	wanted mark
	found  position
}

var errSearched = errors.New("the search is over")

func (s *seeker) search(ctx context.Context) error {
	log, err := s.openLog(ctx, s.at, s.isMarking, s)
	if err != nil {
		return err
	}
	defer log.close()
	if err := <-log.ended; !errors.Is(err, errSearched) {
		return err
	}
	return nil
}

// HandleEvent takes the next event from the replication library, and ends the search at the wanted mark or the end of the file.
func (s *seeker) HandleEvent(event *replication.BinlogEvent) error {
	s.advance(event)
	for _, inner := range unpack(event) {
		if k, isMark := s.markIn(inner); isMark && k.Mover == s.wanted.Mover && k.Number <= s.wanted.Number {
			s.found = s.at
			s.found.Mark = k
		}
	}
	if s.found.Mark == s.wanted || s.file != s.within.name || uint64(event.Header.LogPos) >= s.within.size {
		return errSearched
	}
	return nil
}
