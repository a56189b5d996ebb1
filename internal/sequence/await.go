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
	"shardgate/internal/wire"
)

const (
	awaitPause      = 20 * time.Millisecond
	pendingPatience = 5 * backend.Lease // long enough to take a posting down, on a busy machine too
	maxStall        = time.Second       // between two writes, for the counter's shard to count as taking them
)

var errPending = wire.Errorf(mysql.ER_LOCK_WAIT_TIMEOUT,
	"An INSERT of another session has been assigned an id that this statement gives, and has yet to store it; try restarting transaction")

// Given reports whether a statement gives an id from first to last.
type Given func(first, last uint64) bool

// A view is the postings of other sequences, as they were last read. It is immutable.
type view struct {
	upTo     uint64         // no id up to here has become pending since
	read     backend.Moment // when the reading began
	postings []foreign
}

// A foreign is another sequence's posting.
type foreign struct {
	posting
	holder string
	since  backend.Moment // it has had its beat
}

// A run is the time from one write of the counter's shard to another, with no stall in between.
type run struct{ began, ended backend.Moment }

// AwaitPending returns when no statement that commits by itself can still store an id that a client gives.
// The counter must have been raised to those ids.
func (s *Sequence) AwaitPending(statement Statement, given Given) error {
	if s.isClear(given) {
		return nil
	}
	ctx, cancel := context.WithTimeout(statement.Context(), pendingPatience+patience)
	defer cancel()
	for start := time.Now(); time.Since(start) < pendingPatience; time.Sleep(awaitPause) {
		if err := s.lookAgain(ctx, given, time.Since(start) > recallAfter); err != nil || s.isClear(given) {
			return err
		}
	}
	return errPending
}

// isClear also recalls this sequence's own tickets that are in the way.
func (s *Sequence) isClear(given Given) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	isClear := true
	for ticket := range s.pending.tickets {
		if given(ticket.First, ticket.Last) {
			ticket.recall()
			isClear = false
		}
	}
	v, settled := s.block.view, s.block.settled
	isUnread := v.upTo < settled && given(v.upTo+1, settled)
	return isClear && !isUnread && !slices.ContainsFunc(v.postings, func(p foreign) bool { return v.inTheWay(p, given) != nil })
}

// inTheWay returns those of a posting's spans that have a given id.
func (v view) inTheWay(p foreign, given Given) (spans []span) {
	for _, ids := range p.Spans {
		if ids.First <= v.upTo && given(ids.First, min(ids.Last, v.upTo)) {
			spans = append(spans, ids)
		}
	}
	return spans
}

// lookAgain brings the view up to date, and with insists acts on the postings in the way. Those who wait take turns, and share a reading.
func (s *Sequence) lookAgain(ctx context.Context, given Given, insists bool) error {
	asked := backend.Now()
	select {
	case s.looking <- struct{}{}:
		defer func() { <-s.looking }()
	case <-ctx.Done():
		return s.unavailable(ctx.Err())
	}
	v, err := s.viewSince(ctx, asked)
	for _, p := range v.postings {
		if spans := v.inTheWay(p, given); spans != nil && insists && err == nil {
			err = s.insist(ctx, p, spans, v.read)
		}
	}
	return err
}

// viewSince returns a view that is no older than a moment.
func (s *Sequence) viewSince(ctx context.Context, moment backend.Moment) (next view, err error) {
	s.mu.Lock()
	last, resets := s.block.view, s.block.resets
	next = view{upTo: s.block.settled, read: backend.Now()}
	s.mu.Unlock()
	if last.read >= moment {
		return last, nil
	}
	if next.postings, err = s.readPostings(ctx, last); err != nil {
		return view{}, s.unavailable(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.block.resets == resets {
		s.block.view = next
	}
	return next, nil
}

func (s *Sequence) readPostings(ctx context.Context, last view) (all []foreign, err error) {
	host := s.host.Primary()
	var damage error
	err = backend.EachRow(ctx, host.Control, "SELECT holder, posting FROM "+host.Table(PendingTable)+" WHERE name = ? AND holder <> ?",
		[]any{s.stored.Name(), s.holder}, func(row []string) {
			p := foreign{holder: row[0], since: backend.Now()}
			damage = errors.Join(damage, json.Unmarshal([]byte(row[1]), &p.posting))
			if i := slices.IndexFunc(last.postings, func(old foreign) bool { return old.holder == p.holder && old.Beat == p.Beat }); i >= 0 {
				p.since = last.postings[i].since
			}
			all = append(all, p)
		})
	return all, cmp.Or(err, damage)
}

// insist asks a posting's proxy to recall some tickets. If that proxy is silent, though the counter's shard takes writes, it takes the posting down.
func (s *Sequence) insist(ctx context.Context, p foreign, wanted []span, read backend.Moment) error {
	if now := backend.Now(); now-s.writable.ended > postInterval {
		host := s.host.Primary()
		body, _ := json.Marshal(wanted) // it is numbers
		_, err := host.Leased.ExecContext(ctx, "UPDATE "+host.Table(PendingTable)+" SET wanted = ? WHERE name = ? AND holder = ?",
			body, s.stored.Name(), p.holder)
		now = backend.Now()
		if err != nil || now-s.writable.ended > maxStall {
			s.writable.began = now
		}
		s.writable.ended = now
	}
	if read-p.since > backend.Lease && read-s.writable.began > maxStall {
		return s.takeDown(ctx, p)
	}
	return nil
}

// takeDown ends the connections on which a silent proxy may still store its ids. If it wakes up, it finds that its term is over.
func (s *Sequence) takeDown(ctx context.Context, p foreign) error {
	errs := guard.Each(s.stored.Holders.Append(nil), func(_, shard int) error { return s.shards[shard].EndTagged(ctx, p.Proxy) })
	if err := cmp.Or(errs...); err != nil {
		return err
	}
	host := s.host.Primary()
	_, err := host.Control.ExecContext(ctx, "DELETE FROM "+host.Table(PendingTable)+
		" WHERE name = ? AND holder = ? AND JSON_EXTRACT(CONVERT(posting USING utf8mb4), '$.beat') = ?", s.stored.Name(), p.holder, p.Beat)
	if err != nil {
		return s.unavailable(err)
	}
	return nil
}
