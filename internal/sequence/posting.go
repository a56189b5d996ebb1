package sequence

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"log/slog"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/schema"
)

// An INSERT with generated ids can be stored late, as behind a lock, when a client has given one of them meanwhile.
// In a transaction it can still yield. One that commits by itself cannot, if its proxy dies. So it needs a [Ticket],
// which a proxy issues only for ids that it has posted beside the counter, and whoever gives such an id waits; see await.go.

// PendingTable is the name of the table of postings, and PendingDefinition what follows it in CREATE TABLE.
const (
	PendingTable      = schema.OwnPrefix + "pending_ids"
	PendingDefinition = `(
		name       VARBINARY(256) NOT NULL,
		holder     VARBINARY(32) NOT NULL,
		posting    LONGBLOB NOT NULL COMMENT 'JSON',
		written_at DATETIME NOT NULL COMMENT 'UTC',
		wanted     LONGBLOB NULL COMMENT 'JSON: the spans for which a client is waiting',
		PRIMARY KEY (name, holder))`
)

const (
	postInterval   = 100 * time.Millisecond
	beatInterval   = time.Second            // at which a posting is written even if it has not changed
	linger         = 400 * time.Millisecond // for which a busy proxy expects to generate more ids
	recallAfter    = 500 * time.Millisecond
	outagePatience = 10 * time.Minute // for which a server that cannot be reached is tried

	beyondAll = math.MaxUint64 // ids
)

// A Poster is what the sequences of one proxy share.
type Poster struct {
	name string // in the tags of its connections
	crew *guard.Crew
	log  *slog.Logger
}

// NewPoster returns that of a proxy that starts. Stop must follow.
func NewPoster(log *slog.Logger) *Poster {
	return &Poster{name: rand.Text()[:20], crew: guard.NewCrew(context.Background()), log: log}
}

// Stop takes the postings down, so that nobody has to wait for them.
func (p *Poster) Stop() { p.crew.Stop() }

// A span is the ids from one to another.
type span struct {
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
}

// A posting is the ids that one Sequence may be storing: those of its tickets, and while it is busy all from its next on.
type posting struct {
	Proxy string `json:"proxy"`
	Beat  int64  `json:"beat"` // changes each time
	Spans []span `json:"spans"`
}

// pending is the state of a Sequence's own posting. Its mutex guards it.
type pending struct {
	tickets   map[*Ticket]bool
	from      uint64 // the ids from here on are posted
	term      *term
	busyUntil backend.Moment
	isPosting bool
}

// A term is a time in which a posting has been written so often that nobody can have taken it for a dead proxy's.
type term struct {
	until atomic.Int64 // a backend.Moment
}

func (t *term) lasts(at backend.Moment) bool { return t != nil && at < backend.Moment(t.until.Load()) }

// keepPosted renews the posting for as long as it has ids, and then takes it down.
func (s *Sequence) keepPosted(ctx context.Context) {
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.pending.isPosting = false
	}()
	var standing posting
	for written, hasWarned := backend.Now(), false; ; {
		isStopping := ctx.Err() != nil
		next, from := s.nextPosting(isStopping)
		var err error
		if next.Spans == nil || !slices.Equal(next.Spans, standing.Spans) || backend.Now()-written > beatInterval {
			if standing, err = (posting{}), s.post(context.WithoutCancel(ctx), next); err == nil {
				standing, written = next, backend.Moment(next.Beat)
				s.notePosted(written, from)
			}
		}
		if isStopping || next.Spans == nil && (err == nil || backend.Now()-written > outagePatience) {
			return
		}
		if err != nil && !hasWarned && backend.Now()-written > backend.Lease {
			hasWarned = true
			s.poster.log.Warn("generated ids cannot be posted, so their INSERTs run in transactions", "table", s.stored.Name(), "reason", s.unavailable(err))
		}
		s.recallWanted(ctx)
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
	next, from = posting{Proxy: s.poster.name, Beat: int64(now)}, beyondAll
	for ticket := range s.pending.tickets {
		next.Spans = append(next.Spans, ticket.span)
	}
	slices.SortFunc(next.Spans, func(a, b span) int { return cmp.Compare(a.First, b.First) })
	if !isStopping && now < s.pending.busyUntil && s.block.used < beyondAll {
		from = s.block.used + 1
		next.Spans = append(next.Spans, span{from, beyondAll})
	}
	s.pending.from = max(s.pending.from, from) // until it is known which of the two postings stands
	return next, from
}

func (s *Sequence) notePosted(began backend.Moment, from uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := &s.pending
	if !p.term.lasts(backend.Now()) {
		p.term = &term{}
	}
	p.term.until.Store(int64(began + backend.Lease))
	p.from = from
}

// post stores a posting, or deletes it if it has no ids. Those that dead proxies left long ago go with it.
func (s *Sequence) post(ctx context.Context, p posting) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	host := s.host
	primary := host.Primary()
	if p.Spans == nil {
		_, err := primary.Leased.ExecContext(ctx, "DELETE FROM "+primary.Table(PendingTable)+
			" WHERE name = ? AND (holder = ? OR written_at < UTC_TIMESTAMP() - INTERVAL 1 DAY) AND "+backend.Writable, s.stored.Name(), s.holder)
		return err
	}
	body, err := json.Marshal(p)
	if err != nil {
		return err
	}
	_, err = primary.Leased.ExecContext(ctx, "INSERT INTO "+primary.Table(PendingTable)+
		" VALUES (IF("+backend.Writable+", ?, NULL), ?, ?, UTC_TIMESTAMP(), NULL)"+
		" ON DUPLICATE KEY UPDATE posting = VALUES(posting), written_at = VALUES(written_at)", s.stored.Name(), s.holder, body)
	return err
}

// recallWanted recalls the tickets for which a client of another proxy is waiting. It asks only if one is old enough.
func (s *Sequence) recallWanted(ctx context.Context) {
	var old []*Ticket
	s.mu.Lock()
	for ticket := range s.pending.tickets {
		if !ticket.isRecalled && backend.Now()-ticket.issued > recallAfter {
			old = append(old, ticket)
		}
	}
	s.mu.Unlock()
	if old == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	var body []byte
	var wanted []span
	host := s.host.Primary()
	query := "SELECT wanted FROM " + host.Table(PendingTable) + " WHERE name = ? AND holder = ?"
	if host.Leased.QueryRowContext(ctx, query, s.stored.Name(), s.holder).Scan(&body) != nil || json.Unmarshal(body, &wanted) != nil {
		return // the next round asks again
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, ticket := range old {
		if slices.Contains(wanted, ticket.span) {
			ticket.recall()
		}
	}
}
