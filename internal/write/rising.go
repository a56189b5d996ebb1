package write

import (
	"cmp"
	"slices"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sequence"
)

// A client that numbers its rows itself mostly gives ids above all others. Those need no look before the write, since the look
// after it finds any exception. In autocommit, they need not wait for the counter either: it is raised while the rows are written.
// If it had passed one of the ids after all, the write is undone and starts again, in the usual order.

// mayBeHasty reports whether a row that has a rival would be stored, and so be found out by the look after the write.
func (in *insertion) mayBeHasty() bool { return in.Races == 0 && !in.Upsert && in.Plan.Effects == nil }

func (in *insertion) givesOnlyAbove(id uint64) bool {
	floor := in.Table.Definition.AutoIncrement().ID(schema.Constant{Magnitude: id})
	return !slices.ContainsFunc(in.Batch.Claims, func(claim plan.Claim) bool { return claim.ID <= floor })
}

func (in *insertion) mayRaiseMeanwhile() bool {
	isOneRow := len(in.Batch.Claims) == 1 && in.Batch.HighestID > 0
	isPlain := in.mayBeHasty() && !in.Returning && !in.Table.Rule.Global && in.Session.CommitsByItself() && !in.holdsTable()
	return isOneRow && isPlain && in.Cluster().Sequence(in.Table).ExpectsUnused(in.Batch.HighestID)
}

// whileRaising writes the row and raises the counter at the same time, and then looks at the other sites.
func (in *insertion) whileRaising(p *probe) error {
	var raising guard.Group
	var ids sequence.IDs
	var failure error
	counter, statement, given := in.Cluster().Sequence(in.Table), in.Tx, in.Batch.HighestID
	raising.Go(func() { ids, failure = counter.Take(statement, sequence.Request{Given: given}) })
	defer raising.Wait()
	raised := duty{maintain: func([]*backend.Conn) error {
		raising.Wait()
		if failure != nil {
			return cmp.Or(in.Tx.CheckTime(), failure)
		}
		if !in.givesOnlyAbove(ids.Floor) {
			return errRace
		}
		return nil
	}}
	return in.toShards(raised, in.secondLook(p))
}
