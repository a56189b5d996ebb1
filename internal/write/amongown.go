package write

import (
	"cmp"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// Many ids are cheapest to look for as a range. After the write, that range has the statement's own rows, whose locks
// would fail a probe. So the session reads between them itself, where the gaps that this locks keep nobody waiting.

var errTransactionEnded = wire.Errorf(mysql.ER_LOCK_WAIT_TIMEOUT, "Another transaction is writing one of these ids; try restarting transaction")

// An idRange is the ids from one to another.
type idRange struct{ first, last schema.ID }

func (r idRange) has(id schema.ID) bool { return r.first <= id && id <= r.last }

// mayLockGaps holds if the locks end with the statement, or if the gaps have room only for the statement's own ids.
func (in *insertion) mayLockGaps(claims []plan.Claim) bool {
	if len(claims) < manyIDs || in.Ignore || in.Upsert { // which may not store the rows at which the reading is to stop
		return false
	}
	d := in.Table.Definition
	isDense := true
	for i := 1; i < len(claims); i++ {
		isDense = isDense && claims[i].ID-claims[i-1].ID <= 1
	}
	isPrimary := len(d.Primary) == 1 && d.Column(d.Primary[0]) == d.AutoIncrement() // in which no gap before the first is locked
	return isDense && isPrimary || in.Session.CommitsByItself()
}

// lookAmongOwn reads each part's site from its first id to its last, and leaves the probe only the ids that it has not seen to be free.
func (p *probe) lookAmongOwn(conns []*backend.Conn, parts []plan.Part) (failure error) {
	own := map[schema.Site][]schema.ID{}
	for _, claim := range p.claims {
		own[claim.Site] = append(own[claim.Site], claim.ID)
	}
	p.free = map[schema.Site]idRange{}
	var asked []int
	for i, part := range parts {
		ids := slices.Compact(own[part.Site]) // REPLACE may give one twice
		r := idRange{ids[0], ids[len(ids)-1]}
		if !slices.ContainsFunc(p.claims, func(claim plan.Claim) bool { return claim.Site != part.Site && r.has(claim.ID) }) {
			p.free[part.Site] = r
			continue
		}
		conns[i].Post(p.inOrder(part.Site, p.between(r.first, r.last), len(ids)) + backend.WithoutWaiting)
		own[part.Site], asked = ids, append(asked, i)
	}
	var busy []*backend.Conn
	for _, i := range asked {
		site := parts[i].Site
		ids := own[site]
		result, err := conns[i].ReadResult(false)
		switch {
		case gaveUpOnLock(wire.Code(err)):
			busy = append(busy, conns[i])
		case err != nil:
			failure = cmp.Or(failure, err)
		case slices.EqualFunc(result.Rows, ids, func(row []wire.Value, id schema.ID) bool { return p.column.ParseID(row[0].Data) == id }):
			p.free[site] = idRange{ids[0], ids[len(ids)-1]}
		}
	}
	for _, conn := range busy { // some settings make a server end the transaction for that
		failure = cmp.Or(failure, conn.Ping())
		if failure == nil && !conn.InTransaction() {
			failure = errTransactionEnded
		}
	}
	return failure
}
