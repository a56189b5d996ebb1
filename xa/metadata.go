package xa

import (
	"context"
	"fmt"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
)

// ALTER TABLE, FLUSH TABLES and SET GLOBAL read_only wait for the statements or transactions that are under way, and newcomers
// queue behind them. If one of those newcomers is a later step of what they wait for, on another connection, no server
// sees the cycle, and lock_wait_timeout may be a year. Not every server can say who holds a metadata lock, so the detector
// takes all who could for its holders, but only once the queue has stood for metadataPatience.

const metadataPatience = 2 * time.Second

// A process is a connection, as its server lists it.
type process struct {
	connection, database string
	waitsForTable        bool // for the metadata of something in a database
	waitsForServer       bool // for a lock on everything, which only statements that are running hold up
	isOverdue            bool // its statement has lasted for metadataPatience
}

func (p process) queues() bool { return p.waitsForTable || p.waitsForServer }

type processList map[string]process // by connection

func listProcesses(ctx context.Context, b *backend.Backend) (processList, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	query := fmt.Sprintf(`SELECT ID, DB, STATE LIKE 'Waiting for %% metadata lock',
		STATE IN ('Waiting for global read lock', 'Waiting for backup lock', 'Waiting for table flush'), TIME >= %v
		FROM information_schema.PROCESSLIST`, metadataPatience.Seconds())
	list := processList{}
	err := backend.EachRow(ctx, b.Leased, query, nil, func(row []string) {
		list[row[0]] = process{row[0], row[1], row[2] == "1", row[3] == "1", row[4] == "1"}
	})
	return list, err
}

// queue returns those who have long waited for metadata locks. One alone is no queue: it waits for a lock that has been granted.
func (l processList) queue() (waiters []process) {
	for _, p := range l {
		if p.queues() && p.isOverdue {
			waiters = append(waiters, p)
		}
	}
	if len(waiters) < 2 {
		return nil
	}
	return waiters
}

// blockings returns the pairs of one who queues and a transaction that may be what the head of its queue waits for.
func (l processList) blockings(view innodbView) (pairs [][2]innodbTransaction) {
	for _, waiter := range l.queue() {
		for _, t := range view.transactions {
			holder, isListed := l[t.connection]
			mayHold := waiter.waitsForTable && holder.database == waiter.database || waiter.waitsForServer && t.wanted != ""
			if isListed && mayHold && !holder.queues() {
				pairs = append(pairs, [2]innodbTransaction{{connection: waiter.connection}, t})
			}
		}
	}
	return pairs
}

// findQueues notes the primaries' servers that have a queue, if some step of this proxy could be caught in one.
func (c *Coordinator) findQueues(ctx context.Context) {
	queued := map[*backend.Server]bool{}
	if c.watch.anyLasts.Swap(false) {
		servers := c.fleet.Servers()
		hasQueue := make([]bool, len(servers))
		guard.Each(servers, func(i int, server *backend.Server) error {
			shards := c.primariesOn(server)
			if shards == nil {
				return nil
			}
			list, err := listProcesses(ctx, shards[0].Primary())
			hasQueue[i] = list.queue() != nil
			return err // the monitor reports a server that does not answer
		})
		for i, server := range servers {
			if hasQueue[i] {
				queued[server] = true
			}
		}
	}
	c.watch.queued.Store(&queued)
}
