// Package sequence hands out AUTO_INCREMENT values that are unique across proxies.
//
// A table's counter is a row on the home shard. A proxy takes a block of ids from it
// and may use the block only for a short id lease. An id that a client gives explicitly
// raises the counter first, and waits out other proxies' leases on lower ids; so once
// it is stored, no proxy generates it or anything below it. An id that was handed out
// before, and is stored late, is [IDs.Contested], or else its statement has a [Ticket].
//
// The row names the run of the server that wrote it. Under any other run it may have
// gone back, and is not used until it has been checked against every shard.
//
// A table with `ids: time` has several such counters; see [Timed].
package sequence

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

const (
	idLease  = 200 * time.Millisecond         // in which a block's ids are handed out
	hold     = idLease + 100*time.Millisecond // for which others keep off them, so that the last have time to be stored
	maxSpare = 1 << 14                        // ids taken beyond those asked for
	patience = 10 * time.Second
)

// A Source is where one proxy gets a table's ids: a Sequence, or a Timed.
type Source interface {
	Take(Statement, Request) (IDs, error)
	ExpectsUnused(id uint64) bool
	AwaitPending(Statement, Given) error
}

// Sequence is one proxy's access to the counter of one table.
type Sequence struct {
	stored   *schema.Table
	shards   []*backend.Shard // the home shard first
	host     *backend.Shard   // that has the counter
	band     *band            // nil unless its ids are time ids
	greatest uint64           // that the column can hold
	holder   string           // tells this Sequence's leases from others'
	loose    bool             // no server would notice an id that is stored twice
	poster   *Poster

	turn         chan struct{} // is full while someone renews the block
	looking      chan struct{} // is full while someone looks at the postings
	writable     run           // the latest; only whoever is looking uses it
	highestGiven atomic.Uint64 // of the ids that clients have given, and that may have been handed out before

	mu       sync.Mutex // is never held across I/O
	block    block
	renewing bool // the block must not be used, as its rest may go into the next
	pending  pending
}

// Request is what a statement needs of the counter.
type Request struct {
	Count        uint64 // of new ids
	Step, Offset uint64 // auto_increment_increment and auto_increment_offset, if there are new ids
	Given        uint64 // the highest id that the client itself gives, or zero
	WantsTicket  bool   // it would commit by itself

	band   *band  // to which new ids keep, if any
	after  uint64 // they are above this too
	renews bool   // no block serves it but a new one
}

// IDs are the new ids of a statement.
type IDs struct {
	First, Step uint64
	Floor       uint64  // no id above it had been generated, or given through this proxy
	Ticket      *Ticket // nil unless one was wanted, and can be had

	sequence *Sequence
	tenancy  *tenancy
}

// Contested reports whether a client may have given one of the ids since they were handed out. Ask once the rows
// are written: if it reports false, anyone who gives such an id later finds the row.
func (ids IDs) Contested() bool {
	return ids.sequence.highestGiven.Load() >= ids.First || backend.Now() >= backend.Moment(ids.tenancy.until.Load())
}

// New returns the sequence of a table that all the shards hold.
func New(t *schema.Table, shards []*backend.Shard, greatest uint64, poster *Poster) *Sequence {
	return &Sequence{
		stored: t, shards: shards, host: shards[schema.Home], greatest: greatest, holder: rand.Text()[:20], loose: t.IDKeys() != nil, poster: poster,
		turn: make(chan struct{}, 1), looking: make(chan struct{}, 1), pending: pending{tickets: map[*Ticket]bool{}, from: beyondAll},
	}
}

// Statement is the client's statement that ids are for. Its context is asked for only if there is a wait.
type Statement interface{ Context() context.Context }

// Take raises the counter to the given id, and returns new ids above that.
func (s *Sequence) Take(statement Statement, r Request) (IDs, error) {
	return s.take(statement, r, patience)
}

func (s *Sequence) take(statement Statement, r Request, patience time.Duration) (IDs, error) {
	g, ok := s.fromBlock(r)
	if ok && g.wait <= 0 {
		return g.IDs, nil
	}
	ctx, cancel := context.WithTimeout(statement.Context(), patience)
	defer cancel()
	if !ok {
		var err error
		if g, err = s.fromNewBlock(ctx, r); err != nil {
			return IDs{}, err
		}
	}
	if err := s.pause(ctx, g.wait); err != nil {
		return IDs{}, err
	}
	s.settle(r.Given, g.run)
	return g.IDs, nil
}

func (s *Sequence) pause(ctx context.Context, length time.Duration) error {
	if length <= 0 {
		return nil
	}
	select {
	case <-time.After(length):
		return nil
	case <-ctx.Done():
		return s.unavailable(ctx.Err())
	}
}

// A grant is ids, and how long other proxies may still generate the given one.
type grant struct {
	IDs
	wait time.Duration
	run  string
}

func (s *Sequence) fromBlock(r Request) (grant, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := backend.Now()
	if s.renewing || r.renews || !s.block.serves(r, now, s.loose) {
		return grant{}, false
	}
	return s.cut(r, now), true
}

// cut takes a request's ids off the block, under the mutex.
func (s *Sequence) cut(r Request, now backend.Moment) grant {
	b := &s.block
	if r.Given > 0 {
		s.highestGiven.Store(max(s.highestGiven.Load(), min(r.Given, b.used)))
	}
	first, last, _ := r.place(b.used, b.end) // the block is known to serve it
	floor := b.used
	b.used = last
	if now >= b.othersDone {
		b.settled = b.end
	}
	g := grant{IDs: IDs{First: first, Step: r.Step, Floor: floor, sequence: s, tenancy: b.tenancy}, run: b.run}
	if r.Given > b.settled {
		g.wait = b.othersDone - now
	}
	if r.WantsTicket && r.Given == 0 && s.loose && now < b.expires {
		g.Ticket = s.issue(span{first, last}, now)
	}
	return g
}

// settle notes that the other proxies' leases up to an id have been waited out.
func (s *Sequence) settle(id uint64, run string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.block.run == run {
		s.block.settled = max(s.block.settled, min(id, s.block.end))
	}
}

func (s *Sequence) fromNewBlock(ctx context.Context, r Request) (grant, error) {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return grant{}, s.unavailable(ctx.Err())
	}
	if g, ok := s.fromBlock(r); ok { // the one before has renewed it
		return g, nil
	}
	s.mu.Lock()
	next := s.block
	next.extendedFrom, s.renewing = 0, true
	s.mu.Unlock()

	err := s.renew(ctx, &next, r)

	s.mu.Lock()
	defer s.mu.Unlock()
	if next.resets == s.block.resets { // these may have moved on meanwhile
		next.settled, next.view = s.block.settled, s.block.view
	}
	if next.extendedFrom != 0 && next.view.upTo >= next.extendedFrom { // so nobody else can have one of the new ids pending
		next.view.upTo = next.end
	}
	s.block, s.renewing = next, false
	if err != nil {
		return grant{}, err
	}
	return s.cut(r, backend.Now()), nil
}

func (s *Sequence) unavailable(cause error) error { return s.host.Unavailable(cause) }

func (s *Sequence) exhausted() error {
	return wire.Errorf(mysql.ER_AUTOINC_READ_FAILED, "Failed to read auto-increment value: table '%s' has used all the values of its column", s.stored.Name())
}
