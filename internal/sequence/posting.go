package sequence

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/schema"
)

// An INSERT with generated ids can be stored late, as behind a lock, when a client has given one of them meanwhile.
// In a transaction it can still yield. One that commits by itself cannot, if its proxy dies, so it needs its ids to be
// pending: a proxy that is busy generating ids posts them on the home shard, ahead of time, and whoever gives one waits; see await.go.

// PendingTable is the name of the table of postings, and PendingDefinition what follows it in CREATE TABLE.
const (
	PendingTable      = schema.OwnPrefix + "pending_ids"
	PendingDefinition = `(
		name       VARBINARY(256) NOT NULL,
		holder     VARBINARY(32) NOT NULL,
		posting    LONGBLOB NOT NULL COMMENT 'JSON',
		written_at DATETIME NOT NULL COMMENT 'UTC',
		PRIMARY KEY (name, holder))`
)

const (
	postInterval = 100 * time.Millisecond
	linger       = 300 * time.Millisecond // after its lease, for which a proxy expects to take another block
	postPatience = 10 * time.Minute       // for which a server that cannot be reached is tried
	noID         = math.MaxUint64
)

var errLapsed = errors.New("this proxy could not tell it in time which ids it is storing")

// A Poster is what the sequences of one proxy share.
type Poster struct {
	name      string // in the tags of its connections
	crew      *guard.Crew
	makeTable func(context.Context, *backend.Shard) error
}

// NewPoster returns one that calls makeTable for a home shard which lacks PendingTable. Stop must follow.
func NewPoster(makeTable func(context.Context, *backend.Shard) error) *Poster {
	return &Poster{name: rand.Text()[:20], crew: guard.NewCrew(context.Background()), makeTable: makeTable}
}

// Stop takes the postings down, so that nobody has to wait for them.
func (p *Poster) Stop() { p.crew.Stop() }

// A span is the ids from one to another.
type span struct {
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
}

// A posting is the ids that one Sequence may be storing.
type posting struct {
	Proxy string `json:"proxy"`
	Beat  int64  `json:"beat"` // changes each time
	Spans []span `json:"spans"`
}

// pending is a Sequence's own posting. Its mutex guards it.
type pending struct {
	statements map[*Ticket]bool
	from       uint64 // the ids from here on are posted
	term       *term
	isPosting  bool
}

// A term is a time in which a posting has been renewed so often that nobody can have taken it for a dead proxy's.
type term struct {
	until atomic.Int64 // a backend.Moment
}

func (t *term) lasts(at backend.Moment) bool { return t != nil && at < backend.Moment(t.until.Load()) }

// A Ticket lets one statement with generated ids commit by itself. Return must follow.
type Ticket struct {
	span
	sequence *Sequence
	term     *term
}

// issue returns a ticket for new ids if they are posted, and otherwise sees to that for later ones, if those seem to be coming.
// It needs the mutex.
func (s *Sequence) issue(ids span, now backend.Moment) *Ticket {
	p := &s.pending
	if !p.isPosting && s.block.spare > 0 {
		p.isPosting = true
		s.poster.crew.Go(s.keepPosted)
	}
	if ids.First < p.from || !p.term.lasts(now+backend.Leash/2) {
		return nil
	}
	ticket := &Ticket{ids, s, p.term}
	p.statements[ticket] = true
	return ticket
}

// Show precedes the statement on its connection. If the proxy stalls after this, others end that connection before they give its ids.
func (t *Ticket) Show(conn *backend.Conn) error {
	if err := conn.Tag(t.sequence.poster.name); err != nil {
		return err
	}
	if !t.term.lasts(backend.Now()) {
		return t.sequence.unavailable(errLapsed)
	}
	return nil
}

// Return says that the statement is over, or will not commit by itself. It does nothing for nil, or the second time.
func (t *Ticket) Return() {
	if t != nil {
		t.sequence.mu.Lock()
		defer t.sequence.mu.Unlock()
		delete(t.sequence.pending.statements, t)
	}
}

// ReturnAfter is Return for a statement whose connection has been lost, and which its server may still be running.
func (t *Ticket) ReturnAfter(conn *backend.Conn) {
	poster, shard, id := t.sequence.poster, conn.Shard, conn.ID
	poster.crew.Go(func(ctx context.Context) {
		limited, cancel := context.WithTimeout(ctx, postPatience)
		defer cancel()
		for limited.Err() == nil && shard.EndTagged(limited, poster.name, id) != nil {
			time.Sleep(postInterval)
		}
		if ctx.Err() == nil { // or else the posting stays, for another proxy to settle
			t.Return()
		}
	})
}

// keepPosted renews the posting for as long as it has ids, and then takes it down.
func (s *Sequence) keepPosted(ctx context.Context) {
	for succeeded := time.Now(); ; {
		isStopping := ctx.Err() != nil
		next, from := s.nextPosting(isStopping)
		began := backend.Now()
		err := s.post(context.WithoutCancel(ctx), next)
		if err == nil {
			succeeded = time.Now()
		}
		isOver := isStopping || next.Spans == nil && (err == nil || time.Since(succeeded) > postPatience)
		if s.notePosted(err == nil, began, from, isOver); isOver {
			return
		}
		select {
		case <-ctx.Done():
		case <-time.After(postInterval):
		}
	}
}

// nextPosting returns what is pending now, and the first id that may yet become so.
func (s *Sequence) nextPosting(isStopping bool) (next posting, from uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := backend.Now()
	next, from = posting{Proxy: s.poster.name, Beat: int64(now)}, noID
	for ticket := range s.pending.statements {
		next.Spans = append(next.Spans, ticket.span)
	}
	if b := &s.block; !isStopping && now < b.expires+linger && b.used < noID {
		from = b.used + 1
		next.Spans = append(next.Spans, span{from, noID})
	}
	s.pending.from = max(s.pending.from, from) // until it is known which of the two postings stands
	return next, from
}

func (s *Sequence) notePosted(succeeded bool, began backend.Moment, from uint64, isOver bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := &s.pending
	if succeeded {
		if !p.term.lasts(backend.Now()) {
			p.term = &term{}
		}
		p.term.until.Store(int64(began + backend.Leash))
		p.from = from
	}
	p.isPosting = !isOver
}

// post stores a posting, or deletes it if it has no ids. Those that dead proxies left long ago go with it.
func (s *Sequence) post(ctx context.Context, p posting) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	home := s.shards[schema.Home]
	primary := home.Primary()
	if p.Spans == nil {
		_, err := primary.Leashed.ExecContext(ctx, "DELETE FROM "+primary.Table(PendingTable)+
			" WHERE name = ? AND (holder = ? OR written_at < UTC_TIMESTAMP() - INTERVAL 1 DAY) AND "+backend.Writable, s.stored.Name(), s.holder)
		return unlessAbsent(err)
	}
	body, err := json.Marshal(p)
	if err != nil {
		return err
	}
	_, err = primary.Leashed.ExecContext(ctx, "INSERT INTO "+primary.Table(PendingTable)+" VALUES (IF("+backend.Writable+", ?, NULL), ?, ?, UTC_TIMESTAMP())"+
		" ON DUPLICATE KEY UPDATE posting = VALUES(posting), written_at = VALUES(written_at)", s.stored.Name(), s.holder, body)
	if backend.ErrorNumber(err) == mysql.ER_NO_SUCH_TABLE { // as in a cluster of the first release
		return errors.Join(err, s.poster.makeTable(ctx, home))
	}
	return err
}

func unlessAbsent(err error) error {
	if backend.ErrorNumber(err) == mysql.ER_NO_SUCH_TABLE {
		return nil
	}
	return err
}
