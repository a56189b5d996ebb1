package xa

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"shardgate/internal/backend"
)

const (
	commitPatience = time.Second // then the commit goes ahead, and the reads in its way are not protected
	tryPatience    = 100 * time.Millisecond

	// An opening is far quicker than a commit. So it passes the waiting commits that have come just before it, to go with the openings that they wait for.
	openingLead = 3 * time.Millisecond
)

// A barrier keeps the opening of snapshots apart from the last two steps of this proxy's commits.
// Many of either may pass at once, in the order of arrival; those that share fewer
// than two shards ignore each other, since nothing can be torn there.
type barrier struct {
	mu     sync.Mutex
	passes []*pass // in the order of arrival
}

type pass struct {
	shards    []*backend.Shard
	commits   bool
	came      time.Time
	inside    bool
	overtaken bool // a commit could wait no longer
	admitted  chan struct{}
}

func (p *pass) conflictsWith(other *pass) bool {
	return p.commits != other.commits && shareTwo(p.shards, other.shards)
}

func shareTwo(some, others []*backend.Shard) bool {
	i := slices.IndexFunc(some, func(s *backend.Shard) bool { return slices.Contains(others, s) })
	return i >= 0 && slices.ContainsFunc(some[i+1:], func(s *backend.Shard) bool { return slices.Contains(others, s) })
}

// admitCommit is called before the decision, and leave after the last branch has committed.
func (b *barrier) admitCommit(shards []*backend.Shard) (leave func()) {
	p := b.admit(context.Background(), shards, true, commitPatience)
	return func() { b.leave(p) }
}

// tryOpening is admitOpening for snapshots that the marks will judge, and which can therefore do without.
func (b *barrier) tryOpening(ctx context.Context, shards []*backend.Shard) (leave func()) {
	p := b.admit(ctx, shards, false, tryPatience)
	if p == nil {
		return func() {}
	}
	return func() { b.leave(p) }
}

// admitOpening is called before snapshots are opened. leave then reports whether commits were kept out throughout.
func (b *barrier) admitOpening(ctx context.Context, shards []*backend.Shard) (leave func() bool, err error) {
	p := b.admit(ctx, shards, false, openPatience)
	if p == nil {
		return nil, cmp.Or(context.Cause(ctx), error(errNoSnapshot))
	}
	return func() bool { return !b.leave(p) }, nil
}

// admit returns nil if an opener's turn does not come in time, or ctx ends first.
func (b *barrier) admit(ctx context.Context, shards []*backend.Shard, commits bool, patience time.Duration) *pass {
	p := &pass{shards: shards, commits: commits, came: time.Now(), admitted: make(chan struct{})}
	b.mu.Lock()
	b.passes = append(b.passes, p)
	b.tryAdmit(len(b.passes) - 1)
	inside := p.inside
	b.mu.Unlock()
	if inside {
		return p
	}
	select {
	case <-p.admitted:
	case <-ctx.Done():
		b.leave(p)
		return nil
	case <-time.After(patience):
		if !commits {
			b.leave(p)
			return nil
		}
		b.overtake(p)
	}
	return p
}

func (b *barrier) tryAdmit(index int) {
	p := b.passes[index]
	for i, other := range b.passes {
		isAhead := other.inside || i < index && (p.commits || p.came.Sub(other.came) > openingLead)
		if p.inside || isAhead && !other.overtaken && p.conflictsWith(other) {
			return
		}
	}
	p.inside = true
	close(p.admitted)
}

func (b *barrier) overtake(commit *pass) {
	b.mu.Lock()
	defer b.mu.Unlock()
	commit.inside = true
	for _, other := range b.passes {
		other.overtaken = other.overtaken || other.inside && commit.conflictsWith(other)
	}
}

func (b *barrier) leave(p *pass) (overtaken bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.passes = slices.DeleteFunc(b.passes, func(other *pass) bool { return other == p })
	for i := range b.passes {
		b.tryAdmit(i)
	}
	return p.overtaken
}
