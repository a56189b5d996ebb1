package reshard

import (
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-mysql-org/go-mysql/replication"

	"shardgate/internal/backend"
)

// An xaBranch is one that is in the log as prepared, and so cannot be read from its tables yet.
type xaBranch struct {
	xid      string
	changes  changes
	start    position
	seen     time.Time
	finished bool // the log says so, which may be a moment ahead of the tables
}

// An author is who has made a transaction.
type author int

const (
	byClient author = iota
	byEarlierMover
	byThisMover
)

// A follower reads one server's binary log.
type follower struct {
	*link
	*stream
	mover   string               // as in its marks
	watches map[[2]string]*watch // by schema and table, in lower case

	// Of the transaction that is being read.
	current changes
	author  author
	branch  *xaBranch
	mapped  int // how many tables its present statement may change

	mu sync.Mutex
	tracker
	committed changes
	branches  []*xaBranch
	suspects  bool      // a watched table may have changed in a way that the log does not tell
	heard     time.Time // when the last event came
	reached   int64     // the number of the mover's last mark
	marked    chan struct{}
}

// begin starts to read from a position.
func (f *follower) begin(ctx context.Context, from position) (err error) {
	f.tracker, f.current, f.committed, f.marked = newTracker(from), changes{}, changes{}, make(chan struct{}, 1)
	f.stream, err = f.openLog(ctx, from, func(e *replication.RowsEvent) bool {
		return f.isMarking(e) || f.author != byThisMover && f.watchOf(e) != nil
	}, f)
	return err
}

func (f *follower) watchOf(e *replication.RowsEvent) *watch {
	return f.watches[watchKey(string(e.Table.Schema), string(e.Table.Table))]
}

func watchKey(database, table string) [2]string {
	return [2]string{strings.ToLower(database), strings.ToLower(table)}
}

// HandleEvent takes the next event from the replication library, and notes the rows that it changes.
func (f *follower) HandleEvent(event *replication.BinlogEvent) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, isHeartbeat := event.Event.(*replication.HeartbeatEvent); !isHeartbeat {
		f.heard = time.Now()
	}
	if f.advance(event) {
		f.committed.absorb(f.current)
		clear(f.current)
		f.author, f.branch, f.mapped = byClient, nil, 0
		return nil
	}
	for _, inner := range unpack(event) {
		f.handle(inner)
	}
	return nil
}

// inertEvents change no row by themselves.
var inertEvents = []replication.EventType{
	replication.FORMAT_DESCRIPTION_EVENT, replication.ROTATE_EVENT, replication.STOP_EVENT, replication.XID_EVENT,
	replication.HEARTBEAT_EVENT, replication.HEARTBEAT_LOG_EVENT_V2, replication.PREVIOUS_GTIDS_EVENT, replication.ROWS_QUERY_EVENT,
	replication.INTVAR_EVENT, replication.RAND_EVENT, replication.USER_VAR_EVENT, replication.IGNORABLE_EVENT,
	replication.BEGIN_LOAD_QUERY_EVENT, replication.APPEND_BLOCK_EVENT, replication.DELETE_FILE_EVENT,
	replication.TRANSACTION_CONTEXT_EVENT, replication.VIEW_CHANGE_EVENT,
	replication.MARIADB_ANNOTATE_ROWS_EVENT, replication.MARIADB_BINLOG_CHECKPOINT_EVENT, replication.MARIADB_GTID_LIST_EVENT,
	replication.MARIADB_START_ENCRYPTION_EVENT,
}

func (f *follower) handle(event *replication.BinlogEvent) {
	switch e := event.Event.(type) {
	case *replication.TableMapEvent:
		f.mapped++
	case *replication.RowsEvent:
		f.noteMark(event)
		f.noteRows(e)
	case *replication.QueryEvent:
		f.noteStatement(string(e.Schema), e.Query)
	default:
		switch kind := event.Header.EventType; {
		case kind == replication.XA_PREPARE_LOG_EVENT:
			if generic, ok := e.(*replication.GenericEvent); ok && generic.Data[0] == 1 && f.branch != nil {
				f.branch.finished = true // it was XA COMMIT ... ONE PHASE
			}
		case !slices.Contains(inertEvents, kind) && event.Header.Flags&replication.LOG_EVENT_IGNORABLE_F == 0:
			f.suspectAll() // LOAD DATA as a statement, an incident, or what a later server has brought in
		}
	}
}

func (f *follower) noteMark(event *replication.BinlogEvent) {
	k, isMark := f.markIn(event)
	if isMark {
		f.at.Mark = k
	}
	if k.Mover == f.mover {
		f.author, f.reached = byThisMover, k.Number
		select {
		case f.marked <- struct{}{}:
		default:
		}
	}
}

func (f *follower) noteRows(e *replication.RowsEvent) {
	if f.isMarking(e) {
		f.author = max(f.author, byEarlierMover)
	} else if w := f.watchOf(e); w != nil && f.author != byThisMover {
		w.note(f.current, e)
		if w.leftover != nil && f.author == byClient {
			w.noteDirectWrites(f.current, e, f.mapped > 1)
		}
	}
	if e.Flags&replication.RowsEventStmtEndFlag != 0 {
		f.mapped = 0
	}
}

// suspectAll notes that any row of any watched table may have changed.
func (f *follower) suspectAll() {
	f.suspects = true
	for _, w := range f.watches {
		w.doubtStrays(f.current)
	}
}

// await returns when the log has been read up to a mark. All that precedes that can be read from the tables, but for XA branches.
func (f *follower) await(ctx context.Context, k mark) error {
	for start := time.Now(); ; {
		f.mu.Lock()
		reached, silence := f.reached, min(time.Since(f.heard), time.Since(start))
		f.mu.Unlock()
		if reached >= k.Number {
			return nil
		}
		select {
		case <-f.marked:
		case err := <-f.ended:
			return err
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(heartbeatPeriod):
			if silence > logPatience {
				return fmt.Errorf("the binary log of %s ends without the mover's last write", f.backends[0].Server.Addr)
			}
		}
	}
}

// take moves the changes that can be read from the tables to c. It returns the position from which the log tells of all others.
func (f *follower) take(ctx context.Context, c changes) (resume position, suspects bool, err error) {
	f.mu.Lock()
	finished := keep(f.branches, func(b *xaBranch) bool { return b.finished })
	f.mu.Unlock()
	if finished != nil {
		err = backend.EachRow(ctx, f.reader, "XA RECOVER", nil, func(row []string) {
			listed := hex.EncodeToString([]byte(row[3]))
			finished = slices.DeleteFunc(finished, func(b *xaBranch) bool { return b.xid == listed })
		})
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, b := range finished {
		c.absorb(b.changes)
		b.changes = nil
	}
	c.absorb(f.committed)
	clear(f.committed)
	resume, suspects, f.suspects = f.at, f.suspects, false
	f.branches = slices.DeleteFunc(f.branches, func(b *xaBranch) bool { return b.changes == nil })
	if len(f.branches) > 0 {
		resume = f.branches[0].start
	}
	return resume, suspects, err
}

// peek adds to c what the log has told of one selector since the last take, whether or not that can be read from the tables yet.
func (f *follower) peek(s *selector, c changes) {
	f.mu.Lock()
	defer f.mu.Unlock()
	c.absorbOne(s, f.committed)
	for _, b := range f.branches {
		c.absorbOne(s, b.changes)
	}
}

// hasStranded reports whether a branch has waited for its outcome for longer than a commit takes.
func (f *follower) hasStranded() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.branches) > 0 && time.Since(f.branches[0].seen) > time.Second
}

func (f *follower) hasBranches() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.branches) > 0
}
