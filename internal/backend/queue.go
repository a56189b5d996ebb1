package backend

import (
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/wire"
)

// graceWait is how long a statement may queue at one server while it has places at others.
// With no grace at all, a statement over several busy servers would never get all it needs.
const graceWait = 20 * time.Millisecond

// outerSize is how much of a pool those who may wait for locks can fill. The rest is kept for
// transactions that need one more shard, since these may be the ones that hold the locks.
func outerSize(size int) int { return size - size/16*2 }

type claim struct {
	server *Server
	first  *Backend // of those that it is for
	outer  bool
	places int64
}

func (c claim) queue() *Places {
	if c.outer {
		return c.server.outerSlots
	}
	return c.server.slots
}

// reserve takes a slot for each backend, and reports whether it has taken an outer one with each.
func reserve(backends []*Backend, need Need) (outer bool, err error) {
	mayBlock := need.MayBlock
	var few, fewOuter [8]claim
	claims, outerClaims := few[:0], fewOuter[:0]
	for _, b := range backends {
		i := slices.IndexFunc(claims, func(c claim) bool { return c.server == b.Server })
		if i < 0 {
			i, claims = len(claims), append(claims, claim{server: b.Server, first: b})
		}
		claims[i].places++
		if claims[i].places > int64(b.Server.slots.Size()) {
			return false, wire.Errorf(mysql.ER_CON_COUNT_ERROR,
				"The statement needs more connections to one server than pool.max_connections, which is %d", b.Server.slots.Size())
		}
		mayBlock = mayBlock && claims[i].places <= int64(b.Server.outerSlots.Size())
	}
	if !mayBlock {
		return false, acquire(claims, need)
	}
	for _, c := range claims {
		outerClaims = append(outerClaims, claim{c.server, c.first, true, c.places})
	}
	if err = acquire(outerClaims, need); err == nil {
		if err = acquire(claims, need); err != nil {
			release(outerClaims)
		}
	}
	return true, err
}

// acquire queues in earnest only while it holds none of the claims, so that one exhausted server does not drain the pools of the others.
func acquire(claims []claim, need Need) error {
	var deadline time.Time
	for held := 0; held < len(claims); {
		c := claims[held]
		if c.queue().tryTake(c.places) {
			held++
			continue
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(c.server.fleet.Patience())
		}
		if held == 0 && !c.queue().waitInEarnest(c.places, c.first, time.Until(deadline), need.Patient, need.Stop) {
			if err := need.Stop.Err(); err != nil {
				return err
			}
			c.server.fleet.PoolRefusals.Add(1)
			return Busy("All connections to a shard's server are busy; see pool.max_connections and pool.wait_timeout")
		}
		if held == 0 || c.queue().wait(c.places, c.first, graceWait, need.Stop) {
			held++
			continue
		}
		release(claims[:held])
		claims[0], claims[held], held = c, claims[0], 0
	}
	return nil
}

func release(claims []claim) {
	for _, c := range claims {
		c.queue().give(c.places)
	}
}

func (b *Backend) giveUpPlace(outer bool) {
	b.Server.slots.handOver(b)
	if outer {
		b.Server.outerSlots.handOver(b)
	}
}
