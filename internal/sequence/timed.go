package sequence

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

const (
	counterPatience = 2 * time.Second // with one counter, if there is another to try
	avoidFor        = 3 * time.Second // a counter that has failed; by then a silent server is known to be down
	longAgo         = time.Minute     // far more than clocks differ
)

// Timed hands out ids that rise with time. It has a counter on the home shard and spare ones on a few others, and uses the first that answers.
//
// No two counters generate the same id, as each keeps to its band. The clock only makes a counter skip ahead, so no id depends on
// its being right. An id that a client gives raises them all.
type Timed struct {
	counters []*Sequence // the home shard's first
	avoided  []atomic.Int64
	latest   atomic.Uint64 // id that it has generated
}

// NewTimed returns the source of a table with `ids: time`. numbers are those of the shards in the record, which never gives one twice.
func NewTimed(t *schema.Table, shards []*backend.Shard, numbers []int, greatest uint64, poster *Poster) *Timed {
	timed := &Timed{}
	for i, number := range numbers {
		isFirstOfBand := !slices.ContainsFunc(numbers, func(other int) bool { return other < number && bandOf(other) == bandOf(number) })
		if isFirstOfBand {
			s := New(t, shards, greatest, poster)
			s.host, s.band, s.holder = shards[i], new(bandOf(number)), s.holder+timedSuffix
			timed.counters = append(timed.counters, s)
		}
	}
	timed.avoided = make([]atomic.Int64, len(timed.counters))
	return timed
}

// Take raises the counters to the given id, and returns new ids above that.
func (t *Timed) Take(statement Statement, r Request) (ids IDs, err error) {
	if r.Count > 0 && r.Count > maxSpan/r.Step {
		return IDs{}, wire.Refuse(fmt.Sprintf("generating %d ids with an auto_increment_increment of %d in one statement", r.Count, r.Step),
			"time ids cannot be consecutive over such a span", fmt.Sprintf("insert at most %d rows at a time", maxSpan/r.Step))
	}
	if t.needsAll(r.Given) {
		ids, err = t.raiseAll(statement, r.Given)
		if err != nil || r.Count == 0 {
			return ids, err
		}
	}
	return t.fromAny(statement, r)
}

// needsAll reports whether a given id must raise every counter. One from long ago is below what any of them will generate,
// and where a server or an index would notice a duplicate, nothing rests on the clock for that.
func (t *Timed) needsAll(given uint64) bool {
	return given > 0 && (t.counters[0].loose || given>>secondBits >= secondAt(time.Now().Add(-longAgo)))
}

// within is a Statement that goroutines can share.
type within struct{ ctx context.Context }

func (w within) Context() context.Context { return w.ctx }

func (t *Timed) raiseAll(statement Statement, given uint64) (ids IDs, err error) {
	statement = within{statement.Context()}
	floors := make([]uint64, len(t.counters))
	errs := guard.Each(t.counters, func(i int, s *Sequence) error {
		ids, err := s.Take(statement, Request{Given: given})
		floors[i] = ids.Floor
		return err
	})
	return IDs{Floor: slices.Max(floors)}, cmp.Or(errs...)
}

// fromAny asks the counters that seem to work, and then the home shard's once more, so that its failure is the one reported.
func (t *Timed) fromAny(statement Statement, r Request) (IDs, error) {
	for i, s := range t.counters {
		if len(t.counters) == 1 || !s.host.SeemsUp() || backend.Now() < backend.Moment(t.avoided[i].Load()) {
			continue
		}
		ids, err := t.from(s, statement, r, counterPatience)
		if err == nil || statement.Context().Err() != nil {
			return ids, err
		}
		t.avoided[i].Store(int64(backend.Now() + avoidFor))
	}
	return t.from(t.counters[0], statement, r, patience)
}

func (t *Timed) from(s *Sequence, statement Statement, r Request, patience time.Duration) (IDs, error) {
	if r.Count == 0 {
		ids, err := s.take(statement, r, patience)
		ids.Floor = beyondAll // the other counters have not been asked
		return ids, err
	}
	r.band, r.after = s.band, max(t.latest.Load(), secondAt(time.Now())<<secondBits)
	ids, err := s.take(statement, r, patience)
	if err != nil {
		return IDs{}, err
	}
	last := ids.First + (r.Count-1)*r.Step
	for latest := t.latest.Load(); latest < last && !t.latest.CompareAndSwap(latest, last); {
		latest = t.latest.Load()
	}
	return ids, nil
}

// ExpectsUnused reports false, since an id's counters are too many to be sure of.
func (t *Timed) ExpectsUnused(uint64) bool { return false }

// AwaitPending is Sequence.AwaitPending for all the counters.
func (t *Timed) AwaitPending(statement Statement, given Given) error {
	for _, s := range t.counters {
		if err := s.AwaitPending(statement, given); err != nil {
			return err
		}
	}
	return nil
}

// Prepare checks against the shards each counter that is new or may have gone back. That needs them all, so it cannot wait for an outage.
func (t *Timed) Prepare(ctx context.Context) (err error) {
	for _, s := range t.counters {
		if s.host.SeemsUp() {
			err = cmp.Or(err, s.prepare(ctx))
		}
	}
	return err
}

func (s *Sequence) prepare(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	tenure, primary := s.host.Tenure(), s.host.Primary()
	conn, err := primary.Leased.Conn(ctx)
	if err != nil {
		return primary.Unavailable(err)
	}
	c, err := s.read(ctx, conn, primary)
	_ = conn.Close() // it only goes back to its pool
	if err != nil {
		return primary.Unavailable(err)
	}
	c.tenure = tenure
	s.mu.Lock()
	b := s.block
	s.mu.Unlock()
	b.resolved = none // until a block is taken, other proxies know nothing of that check
	if b.doubt(&c) < unset || slices.ContainsFunc(s.stored.Sites(), func(site schema.Site) bool { return !s.shards[site.Shard].SeemsUp() }) {
		return nil
	}
	_, err = s.fromNewBlock(ctx, Request{renews: true})
	return err
}
