package catalog

import (
	"context"
	"maps"
	"slices"

	"github.com/go-sql-driver/mysql"

	"shardgate/conf"
	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/marks"
)

// WithLeaving returns the configuration with the shards that a move under way is removing, which its file need not list.
// The record has their addresses. Their passwords are those that the file gives the same users.
// It returns nil if there are none. fleet is that of the configuration.
func WithLeaving(ctx context.Context, config *conf.Config, fleet *backend.Fleet) *conf.Config {
	completed, found := *config, false
	completed.Databases = slices.Clone(config.Databases)
	for i := range completed.Databases {
		d := &completed.Databases[i]
		r := anyRecord(ctx, fleet.ShardsOf(d.Name))
		if r == nil || r.Move == nil {
			continue
		}
		for _, name := range slices.Sorted(maps.Keys(r.Move.Leaving)) {
			if slices.ContainsFunc(d.Shards, func(shard conf.Shard) bool { return shard.Name == name }) {
				continue
			}
			var dsns []conf.Secret
			for _, address := range r.Move.Leaving[name] {
				dsns = append(dsns, withPassword(address, config.Databases[i].Shards))
			}
			d.Shards, found = append(slices.Clip(d.Shards), conf.Shard{Name: name, Primary: dsns[0], Replicas: dsns[1:]}), true
		}
	}
	if !found {
		return nil
	}
	return &completed
}

// anyRecord returns the record of the first shard to give one, or nil.
func anyRecord(ctx context.Context, shards []*backend.Shard) *record {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	records := make(chan *record, len(shards))
	for _, shard := range shards {
		guard.Go(func() {
			var r *record
			defer func() { records <- r }()
			r, _, _ = readRecord(ctx, shard.Primary()) // the refresh reports what is wrong
		})
	}
	for range shards {
		if r := <-records; r != nil && r.Revision > 0 {
			return r
		}
	}
	return nil
}

// withPassword prefers the password of a shard on the same server.
func withPassword(address string, shards []conf.Shard) conf.Secret {
	dsn, err := mysql.ParseDSN(address)
	if err != nil {
		return conf.Secret(address) // the fleet says so
	}
	for _, shard := range slices.Backward(shards) {
		if other, err := mysql.ParseDSN(string(shard.Primary)); err == nil && other.User == dsn.User {
			dsn.Passwd = other.Passwd
			if other.Addr == dsn.Addr {
				break
			}
		}
	}
	return conf.Secret(dsn.FormatDSN())
}

// HasLeft reports whether one of the clusters has had a shard, and has it no longer.
func (c *Catalog) HasLeft(shard marks.Peer) bool {
	return slices.ContainsFunc(c.all(), func(k *schemaTracker) bool {
		r := k.cluster.Load().record
		return r != nil && r.Cluster == shard.Cluster && shard.Number < r.Numbered &&
			!slices.ContainsFunc(r.members().Shards, func(m member) bool { return m.Number == shard.Number })
	})
}

// IsLeaving reports whether a shard is still in use, and a move under way is removing it.
func (c *Catalog) IsLeaving(shard *backend.Shard) bool {
	k := c.trackerOf(shard.Database)
	if k == nil {
		return false
	}
	m := k.cluster.Load().Move
	return m != nil && !m.Switched && m.record.Move.Leaving[shard.Name] != nil
}
