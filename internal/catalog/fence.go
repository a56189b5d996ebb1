package catalog

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/schema"
)

// The record's generation rises whenever writers get new duties. A fence waits until no write can run that was planned before that.
// It holds no statement, and waits for no idle transaction.
//
//   - A write is counted on the latest snapshot while it runs, and is planned again if its plan is of an earlier generation.
//   - A connection is first used for a shard only once its proxy has that shard's generation; see backend/epoch.go.
//   - So only the connections that are there when all shards have the generation are in doubt. A live proxy vouches for
//     its own, once its earlier writes have ended. Those of a proxy that says nothing for silencePatience are ended.

const (
	vouchRow        = "vouch " // starts the names of the proxies' rows in MoveTable
	vouchInterval   = 20 * time.Millisecond
	vouchRenewal    = 500 * time.Millisecond
	silencePatience = 5 * time.Second
	vouchedAt       = "CAST(SUBSTRING_INDEX(value, ' ', 1) AS SIGNED)"
)

// BeginWrite returns the latest snapshot, on which a write is counted until EndWrite.
func (c *Cluster) BeginWrite() *Snapshot {
	for {
		s := c.Latest()
		s.writes.Add(1)
		if c.tracker.catalog.current.Load() == s { // or it may have been taken for unused
			return s
		}
		s.writes.Add(-1)
	}
}

// EndWrite undoes BeginWrite.
func (s *Snapshot) EndWrite() { s.writes.Add(-1) }

// forgetUnused drops the earlier snapshots on which no write is counted. The caller holds publishing.
func (c *Catalog) forgetUnused() {
	c.earlier = slices.DeleteFunc(c.earlier, func(s *Snapshot) bool { return s.writes.Load() == 0 })
}

// oldestGeneration returns the earliest by which a write to a database may still be running.
func (c *Catalog) oldestGeneration(database string) int64 {
	c.publishing.Lock()
	defer c.publishing.Unlock()
	c.forgetUnused()
	oldest := c.current.Load()
	if len(c.earlier) > 0 {
		oldest = c.earlier[0]
	}
	return cmp.Or(oldest.Database(database), &schema.Database{}).Generation
}

// vouch keeps this proxy's row up to date while a fence may be waiting, until ctx ends.
func (k *schemaTracker) vouch(ctx context.Context) {
	var last string
	var written, inStep time.Time
	for ; ctx.Err() == nil; time.Sleep(vouchInterval) {
		c := k.cluster.Load()
		if c.record == nil {
			continue
		}
		if k.revision.Load() <= c.record.Revision {
			inStep = time.Now()
		}
		text := ""
		if c.IsUnfenced() || time.Since(inStep) > vouchRenewal { // a slow refresh must not pass for silence
			text = fmt.Sprint(k.catalog.oldestGeneration(c.Database.Name), " ", strings.Join(c.ownConnections(), " "))
		}
		if text == last && (text == "" || time.Since(written) < vouchRenewal) {
			continue
		}
		if c.writeVouch(ctx, text) != nil {
			pause(ctx, vouchRenewal)
			continue
		}
		last, written = text, time.Now()
	}
}

// writeVouch stores the server's time and a text, or removes the row if there is none.
func (c *Cluster) writeVouch(ctx context.Context, text string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	home, name := c.Shards[schema.Home].Primary(), vouchRow+c.tracker.catalog.name
	if text == "" {
		_, err = home.Leased.ExecContext(ctx, "DELETE FROM "+home.Table(MoveTable)+" WHERE "+backend.Writable+
			" AND name LIKE '"+vouchRow+"%' AND (name = ? OR "+vouchedAt+" < UNIX_TIMESTAMP() - 60)", name)
		return err
	}
	_, err = home.Leased.ExecContext(ctx, "INSERT INTO "+home.Table(MoveTable)+" VALUES (IF("+backend.Writable+", ?, NULL), CONCAT(UNIX_TIMESTAMP(), ' ', ?))"+
		" ON DUPLICATE KEY UPDATE value = VALUES(value)", name, text)
	return err
}

func (c *Cluster) ownConnections() (claims []string) {
	for _, shard := range c.Shards {
		for _, id := range shard.Primary().OwnRegistered(c.Identity().LockPrefix()) {
			claims = append(claims, Claim(shard, id))
		}
	}
	slices.Sort(claims)
	return claims
}

// IsUnfenced reports whether the record's generation has yet to pass a fence.
func (c *Cluster) IsUnfenced() bool { return c.record.Generation > c.record.Fenced }

// Fence returns once no write can run that was planned on an earlier catalog than the shards now describe.
// Such writes may still be uncommitted, so only locking reads are sure to meet their rows.
func (c *Cluster) Fence(ctx context.Context) error {
	c, err := c.Now().edit(ctx, func(r *record) error {
		r.Generation++
		return nil
	})
	if err != nil {
		return err
	}
	return c.FinishFence(ctx)
}

// FinishFence is AwaitFence, and records that it has passed.
func (c *Cluster) FinishFence(ctx context.Context) error {
	if err := c.AwaitFence(ctx); err != nil {
		return err
	}
	_, err := c.edit(ctx, func(r *record) error {
		r.Fenced = max(r.Fenced, c.record.Generation)
		return nil
	})
	return err
}

// AwaitFence is Fence for the generation that this version of the cluster has.
func (c *Cluster) AwaitFence(ctx context.Context) error {
	if c.record == nil || !c.IsUnfenced() {
		return c.Database.Unavailable
	}
	for _, shard := range c.Shards {
		r, _, err := readRecord(ctx, shard.Primary())
		if err == nil && (r == nil || r.Generation < c.record.Generation) {
			c.Recheck(ctx)
			err = ErrOvertaken
		}
		if err != nil {
			return shard.Unavailable(err)
		}
	}
	doubted, err := c.registered(ctx)
	for began := time.Now(); err == nil && len(doubted) > 0; {
		if c.Now().record == nil || c.Now().record.Fenced >= c.record.Generation {
			return c.Now().Database.Unavailable
		}
		pause(ctx, vouchInterval/2)
		err = c.narrow(ctx, doubted, time.Since(began) > silencePatience)
	}
	return err
}

// registered returns the connections to the primaries that route by the present epoch, by their claims.
func (c *Cluster) registered(ctx context.Context) (map[string]*backend.Backend, error) {
	all, asked := map[string]*backend.Backend{}, map[*backend.Server]bool{}
	for _, shard := range c.Shards {
		b := shard.Primary()
		if asked[b.Server] {
			continue
		}
		asked[b.Server] = true
		ids, err := b.Registered(ctx, c.Identity().LockPrefix())
		if err != nil {
			return nil, b.Unavailable(err)
		}
		for _, id := range ids {
			all[Claim(shard, id)] = b
		}
	}
	return all, nil
}

// narrow takes out of doubted the connections that are vouched for or gone. With mayEnd set, it ends those of silent proxies.
func (c *Cluster) narrow(ctx context.Context, doubted map[string]*backend.Backend, mayEnd bool) error {
	home, alive := c.Shards[schema.Home], map[string]bool{}
	query := "SELECT value, UNIX_TIMESTAMP() - " + vouchedAt + " <= ? FROM " + home.Table(MoveTable) + " WHERE name LIKE '" + vouchRow + "%'"
	if err := backend.EachRow(ctx, home.Control(), query, []any{silencePatience.Seconds()}, func(row []string) {
		words := strings.Fields(row[0])
		generation, _ := strconv.ParseInt(words[1], 10, 64) // a proxy wrote it
		for _, claim := range words[2:] {
			alive[claim] = alive[claim] || row[1] == "1"
			if generation >= c.record.Generation {
				delete(doubted, claim)
			}
		}
	}); err != nil {
		return home.Unavailable(err)
	}
	if len(doubted) == 0 {
		return nil
	}
	present, err := c.registered(ctx)
	if err != nil {
		return err
	}
	if mayEnd { // the proxies fall silent once another's fence has passed
		r, _, err := readRecord(ctx, home.Primary())
		if r == nil {
			return home.Unavailable(cmp.Or(err, ErrOvertaken))
		}
		if r.Fenced >= c.record.Generation {
			clear(doubted)
		}
	}
	for claim, b := range doubted {
		if present[claim] == nil {
			delete(doubted, claim)
		} else if mayEnd && !alive[claim] {
			err = cmp.Or(err, c.endSilent(ctx, b, claim[strings.LastIndexByte(claim, ':')+1:]))
		}
	}
	return err
}

func (c *Cluster) endSilent(ctx context.Context, b *backend.Backend, id string) error {
	_, err := b.Control.ExecContext(ctx, "KILL "+id)
	if err != nil && backend.ErrorNumber(err) != mysql.ER_NO_SUCH_THREAD {
		return b.Unavailable(fmt.Errorf("a proxy that does not answer has a connection that cannot be ended: %w", err))
	}
	c.tracker.catalog.log.Warn("ended a connection of a proxy that does not answer", "database", c.Database.Name, "server", b.Server.Addr)
	return nil
}
