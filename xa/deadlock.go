package xa

import (
	"context"
	"database/sql"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/wire"
)

var errDeadlock = wire.Errorf(mysql.ER_LOCK_DEADLOCK, "Deadlock found when trying to get lock; try restarting transaction")

// A detector finds the deadlocks that span shards. Each server knows which of its connections wait for which,
// and the wait registries say which connections are one transaction's. Every proxy with a suspect draws the same graph
// from these, picks the same victims, and interrupts only its own.
type detector struct {
	*Coordinator
	registries map[*sql.DB]*waitRegistry

	// Looks at several servers are not of one moment, so only what two in a row agree on counts.
	names   notices       // the suspects before the last look
	waits   map[wait]bool // in the last look
	lasting []wait        // in the last two

	warned sync.Map // of servers
}

// A wait is between two connections of a server, for as long as both stay in their transactions.
type wait struct {
	waiter, holder     endpoint
	waiterID, holderID string
}

type endpoint struct {
	server     *backend.Server
	connection string
}

func (c *Coordinator) breakDeadlocks(ctx context.Context) {
	d := &detector{Coordinator: c, registries: map[*sql.DB]*waitRegistry{}}
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-c.watch.suspicion:
		}
		for ctx.Err() == nil && d.round(ctx) {
			continue
		}
		d.exchange(ctx, nil)
		d.names, d.waits, d.lasting = nil, nil, nil
	}
}

// round reports whether there are suspects.
func (d *detector) round(ctx context.Context) bool {
	own := *d.watch.suspects.Load()
	if own == nil {
		return false
	}
	names := d.exchange(ctx, own)
	owners, contested := map[endpoint]string{}, map[*backend.Server]*backend.Backend{}
	first := map[*backend.Server]string{}
	for name, connections := range names {
		for _, connection := range connections {
			shard := d.reachable(connection)
			if shard == nil {
				continue
			}
			b := shard.Primary()
			if d.names[name] != nil {
				owners[endpoint{b.Server, connection[strings.LastIndex(connection, ":")+1:]}] = name
			}
			if first[b.Server] == "" {
				first[b.Server] = name
			}
			if first[b.Server] != name || (*d.watch.queued.Load())[b.Server] {
				contested[b.Server] = b
			}
		}
	}
	for _, victim := range victims(graphOf(d.lasting, owners), slices.Collect(maps.Values(owners))) {
		if i := slices.IndexFunc(own, func(s suspect) bool { return s.name == victim }); i >= 0 && own[i].sacrifice() {
			d.Counts.Deadlocks.Add(1)
		}
	}
	d.names = names
	d.look(ctx, contested)
	return true
}

// look takes at least some time, even if there is nothing to see.
func (d *detector) look(ctx context.Context, servers map[*backend.Server]*backend.Backend) {
	waits := map[wait]bool{}
	var mu sync.Mutex
	var work guard.Group
	for server, b := range servers {
		work.Go(func() {
			view, err := lookAtInnoDB(ctx, b, true)
			if err != nil {
				if _, warned := d.warned.LoadOrStore(server, true); !warned && isDenied(err) {
					d.log.Warn("deadlocks across shards cannot be detected; see shardgate check", "server", server.Addr, "reason", err)
				}
				return
			}
			pairs := view.blockings()
			if (*d.watch.queued.Load())[server] {
				list, _ := listProcesses(ctx, b) // the next look tries again
				pairs = append(pairs, list.blockings(view)...)
			}
			mu.Lock()
			defer mu.Unlock()
			for _, pair := range pairs {
				waits[wait{endpoint{server, pair[0].connection}, endpoint{server, pair[1].connection}, pair[0].id, pair[1].id}] = true
			}
		})
	}
	time.Sleep(watchInterval)
	work.Wait()
	d.lasting, d.waits = only(slices.Collect(maps.Keys(waits)), func(w wait) bool { return d.waits[w] }), waits
}

// A graph says whom each node waits for.
type graph map[string][]string

// graphOf has a node for each suspect, and one for each other connection.
func graphOf(waits []wait, owners map[endpoint]string) graph {
	node := func(e endpoint) string {
		if name, isSuspect := owners[e]; isSuspect {
			return name
		}
		return e.server.Addr + "/" + e.connection
	}
	g := graph{}
	for _, w := range waits {
		isGuess := w.waiterID == "" // see metadata.go; a suspect does not queue for its own other connection
		if waiter, holder := node(w.waiter), node(w.holder); waiter != holder || !isGuess {
			g[waiter] = append(g[waiter], holder)
		}
	}
	return g
}

// victims goes through the suspects from the oldest, and returns each that closes a cycle among those spared so far.
func victims(g graph, suspects []string) (victims []string) {
	slices.Sort(suspects)
	suspects = slices.Compact(suspects)
	absent := map[string]bool{}
	for _, name := range suspects {
		absent[name] = true
	}
	for _, name := range suspects {
		if g.leadsTo(name, name, maps.Clone(absent)) {
			victims = append(victims, name)
		} else {
			delete(absent, name)
		}
	}
	return victims
}

func (g graph) leadsTo(from, goal string, barred map[string]bool) bool {
	barred[from] = true
	return slices.ContainsFunc(g[from], func(next string) bool { return next == goal || !barred[next] && g.leadsTo(next, goal, barred) })
}
