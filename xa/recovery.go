package xa

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
)

const (
	scanInterval = 500 * time.Millisecond
	grace        = 400 * time.Millisecond // for which a prepared branch is left to its coordinator
)

// A recoverer finishes the branches that are left prepared on one server, whichever proxy made them.
// It remembers nothing that matters, and any number may work at once.
type recoverer struct {
	*Coordinator
	server *backend.Server
	urged  chan struct{}

	firstSeen atomic.Pointer[map[xid]time.Time]
	logged    string
}

// urge has a shard's branches looked at now.
func (c *Coordinator) urge(shard *backend.Shard) { nudge(c.recovererOf(shard).urged) }

func (c *Coordinator) recovererOf(shard *backend.Shard) *recoverer {
	return c.recovererOn(shard.Primary().Server)
}

func (c *Coordinator) recovererOn(server *backend.Server) *recoverer {
	r, known := c.recoverers.Load(server)
	if !known {
		r, _ = c.recoverers.LoadOrStore(server, &recoverer{Coordinator: c, server: server, urged: make(chan struct{}, 1)})
	}
	return r.(*recoverer)
}

// runRecoverers keeps one running for each server that the fleet has.
func (c *Coordinator) runRecoverers(ctx context.Context) {
	var work sync.WaitGroup
	defer work.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	running := map[*backend.Server]context.CancelFunc{}
	follow := func() {
		servers := c.fleet.Servers()
		for _, server := range servers {
			if running[server] == nil {
				ctx, cancel := context.WithCancel(ctx)
				running[server] = cancel
				work.Go(func() { guard.Keep(ctx, c.recovererOn(server).run) })
			}
		}
		for server, cancel := range running {
			if !slices.Contains(servers, server) {
				cancel()
				delete(running, server)
				c.recoverers.Delete(server)
			}
		}
	}
	follow()
	every(ctx, scanInterval, follow)
}

func (r *recoverer) run(ctx context.Context) {
	for {
		pause := scanInterval
		overdue, err := r.pass(ctx)
		r.report(ctx, err)
		if overdue {
			pause = retryInterval
		}
		select {
		case <-ctx.Done():
			return
		case <-r.urged:
		case <-time.After(pause):
		}
	}
}

// pass reports whether it has found branches that are overdue.
func (r *recoverer) pass(ctx context.Context) (bool, error) {
	shards := r.primariesOn(r.server)
	if shards == nil {
		r.firstSeen.Store(nil)
		return false, nil
	}
	inDoubt := r.inDoubt.on(shards)
	listed, _, err := listPrepared(ctx, shards)
	blind := isDenied(err)
	if blind { // it can still finish this proxy's own
		for _, d := range inDoubt {
			listed = append(listed, prepared{d.xid, d.shard})
		}
	} else if err != nil {
		r.inDoubt.fail(inDoubt, err)
		return false, err
	}
	r.inDoubt.discharge(inDoubt, func(d *inDoubtBranch) bool { return !slices.Contains(listed, prepared{d.xid, d.shard}) })

	overdue := r.overdue(listed, inDoubt)
	decided, commit, undecidable := r.decide(ctx, overdue, inDoubt)
	faults := []error{err, undecidable}
	for i, err := range finishAll(ctx, decided, commit) {
		if err == nil || blind && errors.Is(err, errAttached) {
			r.inDoubt.discharge(inDoubt, func(d *inDoubtBranch) bool { return d.xid == decided[i].xid })
		}
		if err == nil {
			r.count(decided[i], commit[i])
		} else if !errors.Is(err, errAttached) {
			faults = append(faults, err)
		}
	}
	return len(overdue) > 0, errors.Join(slices.CompactFunc(faults, func(a, b error) bool { return a != nil && b != nil && a.Error() == b.Error() })...)
}

func isDenied(err error) bool {
	number := backend.ErrorNumber(err)
	return number == mysql.ER_XAER_RMERR || number == mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR || number == mysql.ER_TABLEACCESS_DENIED_ERROR
}

// overdue notes when each branch was first listed, and returns those that no coordinator seems to be finishing.
func (r *recoverer) overdue(listed []prepared, inDoubt []*inDoubtBranch) (overdue []prepared) {
	firstSeen := make(map[xid]time.Time, len(listed))
	for _, b := range listed {
		age := r.age(b.xid)
		firstSeen[b.xid] = time.Now().Add(-age)
		if age > grace || slices.ContainsFunc(inDoubt, func(d *inDoubtBranch) bool { return d.xid == b.xid }) {
			overdue = append(overdue, b)
		}
	}
	r.firstSeen.Store(&firstSeen)
	return overdue
}

func (r *recoverer) age(x xid) time.Duration {
	if all := r.firstSeen.Load(); all != nil && !(*all)[x].IsZero() {
		return time.Since((*all)[x])
	}
	return 0
}

// decide returns the branches whose outcome is known. It asks the deciders at once, as some may not answer.
func (r *recoverer) decide(ctx context.Context, branches []prepared, inDoubt []*inDoubtBranch) (decided []prepared, commit []bool, fault error) {
	byDecider := map[*backend.Shard][]prepared{}
	for _, b := range branches {
		if slices.ContainsFunc(inDoubt, func(d *inDoubtBranch) bool { return d.xid == b.xid && d.acknowledged }) {
			decided, commit = append(decided, b), append(commit, true)
		} else {
			decider := r.shardAt(b.gtrid)
			byDecider[decider] = append(byDecider[decider], b)
		}
	}
	var mu sync.Mutex
	var work guard.Group
	for _, branches := range byDecider {
		work.Go(func() {
			q := r.newInquiry()
			for _, b := range branches {
				o, err := q.settle(ctx, b.gtrid, b.shard)
				mu.Lock()
				if err != nil {
					fault = err
				} else if o != undecided { // settle answers forgotten only if the peers show no commit
					decided, commit = append(decided, b), append(commit, o == committed)
				}
				mu.Unlock()
			}
		})
	}
	work.Wait()
	return decided, commit, fault
}

func (c *Coordinator) count(b prepared, commit bool) {
	o, counter := rolledBack, &c.Counts.RecoveredAborts
	if commit {
		o, counter = committed, &c.Counts.RecoveredCommits
	}
	counter.Add(1)
	b.shard.NoteChange()
	c.log.Info("recovered an XA branch", "transaction", b.gtrid, "shard", b.shard.String(), "outcome", string(o))
}

// report logs what is in recovery's way, when that changes.
func (r *recoverer) report(ctx context.Context, err error) {
	if err == nil || ctx.Err() != nil {
		r.logged = ""
	} else if err.Error() != r.logged {
		r.logged = err.Error()
		r.log.Warn("XA branches cannot be recovered for now; shardgate check may say more", "server", r.server.Addr, "reason", err)
	}
}

// OldestUnresolved returns for how long this proxy has known of the oldest branch that is still prepared.
func (c *Coordinator) OldestUnresolved() (oldest time.Duration) {
	for _, server := range c.fleet.Servers() {
		if all := c.recovererOn(server).firstSeen.Load(); all != nil {
			for _, seen := range *all {
				if age := time.Since(seen); age > scanInterval+grace { // a younger one has been listed only once
					oldest = max(oldest, age)
				}
			}
		}
	}
	return oldest
}
