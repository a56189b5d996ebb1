package backend

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/wire"
)

// Routing by an old placement is fenced off at no cost to a statement. Before a connection is first used for a
// shard, it takes a named lock that shows its epoch, and then reads the shard's. So whoever changes the placement
// can shut the shard's latch to new connections, find the others by their locks, and end those that their proxies have not given up.

// standingQuery reads the generation too, so that a proxy which has yet to learn of new duties gets no new connection to write by.
const standingQuery = "SELECT cluster, shard, IF(gate > 0, 0, epoch), CAST(JSON_EXTRACT(CONVERT(placement USING utf8mb4), '$.generation') AS SIGNED) FROM " +
	RecordTable + " LIMIT 1"

// generationPatience is how long a new connection waits for that, before its statement is planned again.
const generationPatience = 2 * time.Second

type standings map[*Backend]*standing

// errRerouted is the cause of a fault that a new plan may not meet.
var errRerouted = errors.New("its placement is changing, and this proxy does not have the new one yet")

// IsRerouted reports whether a statement was not sent because it was planned for another placement than a shard has.
func IsRerouted(err error) bool {
	f, _ := errors.AsType[fault](err)
	return f.rerouted
}

func (b *Backend) rerouted() error {
	return fault{reply: wire.AsError(b.Unavailable(errRerouted)), backend: b, rerouted: true}
}

// LockPrefix is followed by a connection's id in the name of its lock.
func (id Identity) LockPrefix() string { return fmt.Sprintf("shardgate:%s:%d:", id.Cluster, id.Epoch) }

// Registered returns the ids of the server's connections whose locks have a prefix.
func (b *Backend) Registered(ctx context.Context, lockPrefix string) (ids []string, err error) {
	err = EachRow(ctx, b.Control, "SELECT ID FROM information_schema.PROCESSLIST WHERE IS_USED_LOCK(CONCAT(?, ID)) = ID",
		[]any{lockPrefix}, func(row []string) { ids = append(ids, row[0]) })
	return ids, err
}

// OwnRegistered is Registered for the connections of this proxy. It asks no server.
func (b *Backend) OwnRegistered(lockPrefix string) (ids []string) {
	b.Server.mu.Lock()
	defer b.Server.mu.Unlock()
	for socket := range b.Server.sockets {
		if id, found := strings.CutPrefix(socket.lockName(), lockPrefix); found {
			ids = append(ids, id)
		}
	}
	return ids
}

// SetGeneration says which one the latest catalog has.
func (s *Shard) SetGeneration(generation int64) { s.generation.Store(generation) }

// awaitGeneration reports whether the catalog has reached one in time.
func (s *Shard) awaitGeneration(ctx context.Context, generation int64) bool {
	for start := Now(); s.generation.Load() < generation; time.Sleep(2 * time.Millisecond) {
		if ctx.Err() != nil || Now()-start > generationPatience {
			return false
		}
	}
	return true
}

func (s *socket) lockName() string {
	name, _ := s.lock.Load().(string)
	return name
}

func (c *Conn) noteLock(name string) {
	c.socket.lock.Store(name)
	c.confirmed = nil
}

// attach points the connection at a shard, and has the shard confirm who it is.
func (c *Conn) attach(b *Backend, standing *standing) error {
	if c.Backend != b {
		c.Backend, c.Shard = b, b.Shard
		c.command(mysql.COM_INIT_DB, []byte(b.Schema))
		if _, err := c.Await(); err != nil {
			return b.Unavailable(err)
		}
	}
	if c.confirmed[b] == standing {
		return nil
	}
	if name := fmt.Sprint(standing.LockPrefix(), c.ID); name != c.socket.lockName() {
		c.Unregister()
		c.noteLock(name)
		c.Prepend(Do("GET_LOCK('" + name + "', 0)"))
	}
	c.Autocommit() // or reading the table would start a transaction
	result, err := c.Fetch(wire.Query{SQL: []byte(standingQuery)})
	if err != nil {
		return b.Unavailable(err)
	}
	if len(result.Rows) == 0 || string(result.Rows[0][0].Data) != standing.Cluster || string(result.Rows[0][1].Data) != b.Shard.Name {
		return b.Unavailable(errors.New("its DSN leads to another shard"))
	}
	switch _, epoch := result.Rows[0][2].Integer(); {
	case epoch != 0 && int64(epoch) < standing.Epoch && b != b.Shard.Primary():
		return b.Unavailable(errors.New("its replica has yet to receive the latest record"))
	case int64(epoch) != standing.Epoch:
		return b.rerouted()
	}
	if _, generation := result.Rows[0][3].Integer(); !result.Rows[0][3].Null && !b.Shard.awaitGeneration(c.Context(), int64(generation)) {
		return b.rerouted()
	}
	if c.confirmed == nil {
		c.confirmed = standings{}
	}
	c.confirmed[b] = standing
	return nil
}

// Unregister lets a connection that its session keeps sit out a change of placement. Register must precede its next use.
func (c *Conn) Unregister() {
	if name := c.socket.lockName(); name != "" {
		c.PostAndForget(Do("RELEASE_LOCK('" + name + "')"))
		c.noteLock("")
	}
}

// Register does for a connection that its session keeps what Borrow does for the others.
func (c *Conn) Register(need Need) error {
	if err := c.Backend.awaitRelease(need); err != nil {
		return err
	}
	standing, err := c.Backend.standingFor(need)
	if err == nil {
		err = c.attach(c.Backend, standing)
	}
	return err
}

// standingFor returns what a connection must confirm, unless the borrower's plan is for an earlier placement.
func (b *Backend) standingFor(need Need) (*standing, error) {
	standing := b.Shard.standing.Load()
	if need.Catalog != 0 && need.Catalog < standing.since {
		return nil, b.rerouted()
	}
	return standing, standing.refusal
}

// IsFenced reports whether the placement has changed since the connection was lent, which has ended it.
func (c *Conn) IsFenced() bool {
	confirmed, now := c.confirmed[c.Backend], c.Shard.standing.Load()
	return confirmed != now && confirmed != nil && confirmed.Epoch < now.Epoch
}

// KeepOwnLock takes the epoch lock again, once, after the client's SQL has had its way with named locks.
func (c *Conn) KeepOwnLock(releasesAll bool) error {
	name := c.socket.lockName()
	if releasesAll {
		c.tag = ""
	}
	switch {
	case name == "" && releasesAll:
		return c.Exec(Do("RELEASE_ALL_LOCKS()"))
	case name == "":
		return nil
	case releasesAll:
		return c.Exec(Do("RELEASE_ALL_LOCKS(), GET_LOCK('" + name + "', 0)"))
	}
	return c.Exec(Do("IF(IS_FREE_LOCK('" + name + "'), GET_LOCK('" + name + "', 0), 0)"))
}
