package xa

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/marks"
	"shardgate/internal/wire"
)

// Torn is the Outcome of a transaction that some shards have committed, and another has lost.
const Torn = "torn"

// Report describes a transaction over several shards to an operator.
type Report struct {
	ID       string
	Age      time.Duration    // since this proxy first found a branch of it prepared, or found it torn
	Decider  *backend.Shard   // nil if this proxy does not have it
	Prepared []*backend.Shard // those that have yet to finish it
	Outcome  string
	Note     string           // why the outcome is unknown, or which shards lack it
	Tables   []string         // that it has written, if it is torn
	Lacking  []*backend.Shard // those that have lost it
}

// Unresolved describes the transactions that have prepared branches or are torn. unasked says which servers did not answer.
func (c *Coordinator) Unresolved(ctx context.Context) (reports []Report, unasked []error) {
	branches, unasked := c.allPrepared(ctx)
	byID := map[string][]prepared{}
	for _, b := range branches {
		byID[b.gtrid] = append(byID[b.gtrid], b)
	}
	torn, shards := c.losses.Load().unaccepted(), c.shardsByPeer()
	ids := slices.AppendSeq(slices.Collect(maps.Keys(byID)), maps.Keys(torn))
	slices.Sort(ids)
	ids = slices.Compact(ids)
	reports = make([]Report, len(ids))
	var work guard.Group
	for i, id := range ids {
		reports[i] = c.outline(id, byID[id])
		if torn[id] != nil {
			torn[id].annotate(&reports[i], shards)
		} else {
			work.Go(func() { c.addOutcome(ctx, &reports[i]) })
		}
	}
	work.Wait()
	return reports, unasked
}

// TornTransactions looks for lost commits, and describes those that are not accepted, without their prepared branches.
func (c *Coordinator) TornTransactions(ctx context.Context) (reports []Report) {
	c.Audit(ctx)
	torn, shards := c.losses.Load().unaccepted(), c.shardsByPeer()
	for _, id := range slices.Sorted(maps.Keys(torn)) {
		r := Report{ID: id}
		torn[id].annotate(&r, shards)
		reports = append(reports, r)
	}
	return reports
}

// Describe describes one transaction, which may be long finished.
func (c *Coordinator) Describe(ctx context.Context, id string) (r Report, unasked []error, err error) {
	branches, unasked, err := c.branchesOf(ctx, id)
	r = c.outline(id, branches)
	if torn := c.losses.Load().unaccepted()[id]; torn != nil {
		torn.annotate(&r, c.shardsByPeer())
		return r, unasked, nil
	}
	if err == nil {
		c.addOutcome(ctx, &r)
	}
	return r, unasked, err
}

func (c *Coordinator) outline(id string, branches []prepared) Report {
	r := Report{ID: id, Decider: c.shardAt(id)}
	for _, b := range branches {
		r.Age, r.Prepared = max(r.Age, c.recovererOf(b.shard).age(b.xid)), append(r.Prepared, b.shard)
	}
	r.Prepared = inLockOrder(r.Prepared)
	return r
}

func (c *Coordinator) addOutcome(ctx context.Context, r *Report) {
	o, err := c.lookUp(ctx, r.ID, r.Prepared)
	r.Outcome = string(o)
	if err != nil {
		r.Note = err.Error()
	}
}

func (c *Coordinator) shardsByPeer() map[marks.Peer]*backend.Shard {
	shards := map[marks.Peer]*backend.Shard{}
	for _, shard := range c.fleet.Shards() {
		shards[marks.PeerOf(shard)] = shard
	}
	return shards
}

// Resolve finishes a transaction's prepared branches as it is told, unless the decider can say otherwise.
// It returns the shards on which it has done so.
func (c *Coordinator) Resolve(ctx context.Context, id string, commit bool) (finished []*backend.Shard, unasked []error, err error) {
	branches, unasked, err := c.branchesOf(ctx, id)
	if branches == nil {
		c.Audit(ctx)
	}
	if torn := c.losses.Load().unaccepted()[id]; torn != nil && branches == nil {
		return nil, nil, wire.Errorf(mysql.ER_XAER_RMFAIL, "Transaction '%s' is torn, as %s; nothing was changed; %s", id, torn.whoLacks(), remedy(id))
	}
	if err != nil {
		return nil, nil, err
	}
	decider := c.shardAt(id)
	var holders []*backend.Shard
	for _, b := range branches {
		holders = append(holders, b.shard)
	}
	switch o, obstacle := c.lookUp(ctx, id, holders); {
	case errors.Is(obstacle, errPeerIsUp) || errors.Is(obstacle, errMayBeTorn):
		return nil, nil, wire.Errorf(mysql.ER_XAER_RMFAIL, "Transaction '%s' was not changed, as %v", id, obstacle)
	case c.isOnlyDelayed(decider, obstacle):
		return nil, nil, wire.Errorf(mysql.ER_XAER_RMFAIL, "The decider of transaction '%s' is not lost, so nothing was changed: %v", id, obstacle)
	case o == undecided:
		return nil, nil, wire.Errorf(mysql.ER_XAER_RMFAIL, "Transaction '%s' is still being committed; nothing was changed", id)
	case o != unknown && (o == committed) != commit:
		return nil, nil, wire.Errorf(mysql.ER_XAER_RMFAIL, "Transaction '%s' is %s, say its shards; nothing was changed", id, o)
	case o == unknown && branches == nil && unasked == nil:
		return nil, nil, wire.Errorf(mysql.ER_XAER_NOTA, "Transaction '%s' has no prepared branch", id)
	}
	var faults []error
	for _, b := range branches {
		if err := finishAll(ctx, []prepared{b}, []bool{commit})[0]; err != nil {
			faults = append(faults, fmt.Errorf("shard %s: %w", b.shard.Name, err))
			continue
		}
		c.log.Warn("an XA branch was resolved by hand", "transaction", id, "shard", b.shard.String(), "commit", commit)
		finished = append(finished, b.shard)
	}
	if faults != nil {
		err = wire.Errorf(mysql.ER_XAER_RMERR, "%d of %d branches are resolved; run the statement again for %v",
			len(finished), len(branches), errors.Join(faults...))
	}
	return inLockOrder(finished), unasked, err
}

func (c *Coordinator) branchesOf(ctx context.Context, id string) (branches []prepared, unasked []error, err error) {
	if gtridForm.MatchString(id) {
		branches, unasked = c.allPrepared(ctx)
		branches = only(branches, func(b prepared) bool { return b.gtrid == id })
		if branches != nil || c.shardAt(id) != nil {
			return branches, unasked, nil
		}
	}
	return nil, nil, unknownID(id)
}

func unknownID(id string) error {
	return wire.Errorf(mysql.ER_XAER_NOTA, "Unknown XID: '%.80s' is not the id of a transaction of these shards", id)
}

func (c *Coordinator) allPrepared(ctx context.Context) (branches []prepared, unasked []error) {
	servers := c.fleet.Servers()
	found, faults := make([][]prepared, len(servers)), make([]error, len(servers))
	var work guard.Group
	for i, server := range servers {
		if shards := c.primariesOn(server); shards != nil {
			work.Go(func() {
				found[i], _, faults[i] = listPrepared(ctx, shards)
				if faults[i] != nil {
					faults[i] = fmt.Errorf("%s, the server of shard %s, did not list its branches: %w", server.Addr, shards[0].Name, faults[i])
				}
			})
		}
	}
	work.Wait()
	return slices.Concat(found...), only(faults, func(err error) bool { return err != nil })
}
