package catalog

import (
	"cmp"
	"context"
	"encoding/hex"
	"math"
	"slices"
	"strings"

	"shardgate/internal/backend"
	"shardgate/internal/schema"
)

// builtRow names the row of MoveTable by which a shard shows that it has the entries of the finished builds.
const builtRow = "built"

// Now returns the cluster as the catalog has it now.
func (c *Cluster) Now() *Cluster { return c.tracker.cluster.Load() }

// Follow returns Now, in a form that does not keep this version in memory.
func (c *Cluster) Follow() func() *Cluster { return c.tracker.cluster.Load }

// Profile is that of the catalog.
func (c *Cluster) Profile() *Profile { return c.tracker.catalog.Profile() }

// HasBuildsOf reports whether the record has the index with an ID, even if this proxy cannot use its table.
func (c *Cluster) HasBuildsOf(id string) bool {
	return c.record == nil || c.record.Builds[hex.EncodeToString([]byte(id))].State != ""
}

// MayHaveEntries reports whether the cluster has ever had an index.
func (c *Cluster) MayHaveEntries() bool { return c.record.Indexed }

// Recheck reads the shards again, and returns the cluster as it is then.
func (c *Cluster) Recheck(ctx context.Context) *Cluster {
	_ = c.tracker.sync(ctx, lenient) // what fails has been logged
	return c.Now()
}

// IsBehind reports whether the home shard has a later record. It then reads the shards again.
func (c *Cluster) IsBehind(ctx context.Context) bool {
	r, _, _ := readRecord(ctx, c.Shards[schema.Home].Primary()) // the caller's next step finds out
	if r == nil || !r.isAfter(c.record) {
		return false
	}
	if r.isAfter(cmp.Or(c.Now().record, c.record)) {
		c.Recheck(ctx)
	}
	return true
}

// Identity has the cluster's name and epoch. It is empty if the database is unavailable.
func (c *Cluster) Identity() backend.Identity {
	if c.record == nil {
		return backend.Identity{}
	}
	return backend.Identity{Cluster: c.record.Cluster, Epoch: c.record.Epoch}
}

// edit changes the home shard's record, takes it to the others, and returns the cluster as it is then.
func (c *Cluster) edit(ctx context.Context, change func(*record) error) (*Cluster, error) {
	if c.record == nil {
		return c, c.Database.Unavailable
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	home := c.Shards[schema.Home]
	conn, err := home.Primary().Leased.Conn(ctx)
	if err != nil {
		return c, home.Unavailable(err)
	}
	err = amend(ctx, conn, home, func(r *record) error {
		if c.record.isAfter(r) { // the home shard has lost commits
			return ErrOvertaken
		}
		if err := change(r); err != nil {
			return err
		}
		c.tracker.revision.Store(max(c.tracker.revision.Load(), r.Revision+1)) // so that the watch does not hold statements for it
		return nil
	})
	if err != nil {
		backend.Discard(conn)
	} else {
		_ = conn.Close() // it goes back to its pool
	}
	return c.Recheck(ctx), err
}

// SealBuilds notes on a shard that it has the entries of all builds so far. It follows the last of those, on the server that has taken them.
func (c *Cluster) SealBuilds(ctx context.Context, on Session, shard *backend.Shard) error {
	_, err := on.ExecContext(ctx, "INSERT INTO "+shard.Table(MoveTable)+" VALUES (IF("+backend.Writable+", ?, NULL), ?)"+
		" ON DUPLICATE KEY UPDATE value = GREATEST(CAST(value AS SIGNED), CAST(VALUES(value) AS SIGNED))", builtRow, c.record.Revision)
	return err
}

// lostSeal returns the lowest seal among the shards whose records lack a finished build. Those with a higher one have lost entries.
func (s *refresh) lostSeal(ctx context.Context) (lowest int64, err error) {
	lowest = math.MaxInt64
	for _, shard := range s.up() {
		own := s.copies[shard.Name]
		if own == nil || own.Revision == 0 || !own.lacksBuildOf(s.next) { // a move's newcomer has revision 0
			continue
		}
		var seal int64
		query := "SELECT IFNULL(MAX(CAST(value AS SIGNED)), 0) FROM " + shard.Table(MoveTable) + " WHERE name = ?"
		if err := shard.Control().QueryRowContext(ctx, query, builtRow).Scan(&seal); err != nil {
			return 0, err
		}
		lowest = min(lowest, seal)
	}
	return lowest, nil
}

func (r *record) lacksBuildOf(later *record) bool {
	for key, b := range later.Builds {
		if b.State == Ready && b.Seal > 0 && r.Builds[key].Seal != b.Seal {
			return true
		}
	}
	return false
}

// Settle records the outcome of some builds that were run by this version of the cluster, after AwaitFence and SealBuilds.
// It leaves alone those that have been started anew since.
func (c *Cluster) Settle(ctx context.Context, builds []Build) (*Cluster, error) {
	return c.edit(ctx, func(r *record) error {
		if r.Epoch != c.record.Epoch {
			return ErrOvertaken
		}
		r.Fenced = max(r.Fenced, c.record.Generation)
		for _, b := range builds {
			if recorded, found := r.Builds[b.Key]; found && recorded.Since == b.Since {
				if b.State == Ready && b.Index != nil {
					b.Seal = c.record.Revision
				}
				r.Builds[b.Key] = b.buildRecord
			}
		}
		return nil
	})
}

// Rebuild has the indexes and crossing foreign keys that concern a table verified again, or those of all tables if it is empty.
// Until then they do not route. It is for rows that may have changed without their entries.
func (c *Cluster) Rebuild(ctx context.Context, table string) (*Cluster, error) {
	concerns := func(b buildRecord) bool { return table == "" || slices.Contains(b.Tables, strings.ToLower(table)) }
	if !slices.ContainsFunc(c.Now().builds, func(b Build) bool { return concerns(b.buildRecord) }) {
		return c.Now(), nil
	}
	now, err := c.Now().edit(ctx, func(r *record) error {
		generation := r.Generation + 1
		for key, b := range r.Builds {
			if concerns(b) {
				r.setBuild(key, buildRecord{Tables: b.Tables, State: Building, Since: generation})
			}
		}
		return nil
	})
	return now, cmp.Or(err, now.Database.Unavailable)
}
