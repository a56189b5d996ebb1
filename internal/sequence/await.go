package sequence

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

const (
	awaitPause      = 20 * time.Millisecond
	pendingPatience = 2 * backend.Leash // no longer, since the statement that it waits for may be waiting for its locks
)

var errPending = wire.Errorf(mysql.ER_LOCK_WAIT_TIMEOUT,
	"An INSERT of another session has been assigned an id that this statement gives, and has yet to store it; try restarting transaction")

// Given reports whether a statement gives an id from first to last.
type Given func(first, last uint64) bool

// A view is the postings of other sequences, as they were last read. It is immutable.
type view struct {
	upTo     uint64         // no id up to here has become pending since
	read     backend.Moment // when the reading began
	postings []sighting
}

type sighting struct {
	posting
	holder string
	since  backend.Moment // it has had its beat
}

// AwaitPending returns when no statement that commits by itself can still store an id that a client gives.
// The counter must have been raised to those ids.
func (s *Sequence) AwaitPending(statement Statement, given Given) error {
	if s.isClear(given) {
		return nil
	}
	ctx, cancel := context.WithTimeout(statement.Context(), patience)
	defer cancel()
	for start := time.Now(); time.Since(start) < pendingPatience; time.Sleep(awaitPause) {
		if err := s.lookAgain(ctx, given); err != nil || s.isClear(given) {
			return err
		}
	}
	return errPending
}

func (s *Sequence) isClear(given Given) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ticket := range s.pending.statements {
		if given(ticket.First, ticket.Last) {
			return false
		}
	}
	v, settled := s.block.view, s.block.settled
	isUnread := v.upTo < settled && given(v.upTo+1, settled)
	return !isUnread && len(v.inTheWayOf(given)) == 0
}

func (v view) inTheWayOf(given Given) (found []sighting) {
	for _, p := range v.postings {
		if slices.ContainsFunc(p.Spans, func(ids span) bool { return ids.First <= v.upTo && given(ids.First, min(ids.Last, v.upTo)) }) {
			found = append(found, p)
		}
	}
	return found
}

// lookAgain reads the postings, and takes down those in the way whose proxies have stopped renewing them.
func (s *Sequence) lookAgain(ctx context.Context, given Given) error {
	s.mu.Lock()
	last, next := s.block.view, view{upTo: s.block.settled, read: backend.Now()}
	s.mu.Unlock()
	var err error
	if next.postings, err = s.readPostings(ctx, last); err != nil {
		return s.unavailable(err)
	}
	s.mu.Lock()
	if b := &s.block; b.settled >= next.upTo && b.view.read < next.read {
		b.view = next
	}
	s.mu.Unlock()
	for _, p := range next.inTheWayOf(given) {
		if next.read-p.since > backend.Leash {
			err = cmp.Or(err, s.takeDown(ctx, p))
		}
	}
	return err
}

func (s *Sequence) readPostings(ctx context.Context, last view) (all []sighting, err error) {
	home := s.shards[schema.Home].Primary()
	var damage error
	err = backend.EachRow(ctx, home.Control, "SELECT holder, posting FROM "+home.Table(PendingTable)+" WHERE name = ? AND holder <> ?",
		[]any{s.stored.Name(), s.holder}, func(row []string) {
			p := sighting{holder: row[0], since: backend.Now()}
			damage = errors.Join(damage, json.Unmarshal([]byte(row[1]), &p.posting))
			if i := slices.IndexFunc(last.postings, func(old sighting) bool { return old.holder == p.holder && old.Beat == p.Beat }); i >= 0 {
				p.since = last.postings[i].since
			}
			all = append(all, p)
		})
	return all, cmp.Or(unlessAbsent(err), damage)
}

// takeDown ends the connections on which a silent proxy may still store its ids. If it wakes up, it finds that its term is over.
func (s *Sequence) takeDown(ctx context.Context, p sighting) error {
	errs := guard.Each(s.stored.Holders.Append(nil), func(_, shard int) error { return s.shards[shard].EndTagged(ctx, p.Proxy, 0) })
	if err := cmp.Or(errs...); err != nil {
		return err
	}
	home := s.shards[schema.Home].Primary()
	_, err := home.Control.ExecContext(ctx, "DELETE FROM "+home.Table(PendingTable)+
		" WHERE name = ? AND holder = ? AND JSON_EXTRACT(CONVERT(posting USING utf8mb4), '$.beat') = ?", s.stored.Name(), p.holder, p.Beat)
	if err != nil {
		return s.unavailable(err)
	}
	return nil
}
