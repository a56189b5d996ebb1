package catalog

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"shardgate/conf"
	"shardgate/internal/backend"
	"shardgate/internal/schema"
)

// Check compares a configuration with its servers, and changes nothing on them. Its error lists
// what would keep the proxy from serving everything; the notes are worth a look.
func Check(ctx context.Context, config *conf.Config, fleet *backend.Fleet) (notes []string, err error) {
	c := newCatalog(config, fleet, slog.New(slog.DiscardHandler))
	var problems []error
	shardsOn := map[*backend.Server]int{}
	for _, k := range c.all() {
		s := k.refresh(ctx)
		problems = append(problems, s.problems()...)
		problems = append(problems, k.checkReplicas(ctx)...)
		if s.err == nil {
			problems = append(problems, s.unlikeDefaults(ctx)...)
			notes = append(notes, s.notes(ctx)...)
			s.admit(0) // so that the shards' marks can be compared
		}
		clear(shardsOn)
		for _, shard := range k.shards {
			shardsOn[shard.Primary().Server]++
			if shardsOn[shard.Primary().Server] == config.Pool.MaxConnections+1 {
				notes = append(notes, fmt.Sprintf("%s has more shards of %s than pool.max_connections, so a statement for all of them will fail",
					shard.Primary().Server.Addr, k.file.Name))
			}
		}
	}
	return notes, errors.Join(problems...)
}

func (k *schemaTracker) checkReplicas(ctx context.Context) (problems []error) {
	for _, member := range k.file.Shards {
		for _, replica := range k.shards[member.Name].Backends() {
			if replica == replica.Shard.Primary() {
				continue
			}
			ctx, cancel := context.WithTimeout(ctx, probeTimeout)
			r, name, err := readRecord(ctx, replica)
			cancel()
			if err != nil {
				problems = append(problems, fmt.Errorf("a replica of %s cannot be reached: %w", replica, err))
			} else if r != nil && name != member.Name {
				problems = append(problems, fmt.Errorf("the DSN of a replica of %s leads to shard %s; correct the DSN", replica, name))
			}
		}
	}
	return problems
}

func (s *refresh) notes(ctx context.Context) (notes []string) {
	for _, shard := range s.unmigrated {
		notes = append(notes, fmt.Sprintf("%s has format %d; serve migrates it to format %d, which earlier versions cannot use",
			shard, s.formats[shard.Name], format))
	}
	for _, name := range slices.Sorted(maps.Keys(s.next.Tables)) {
		if t := s.tables.database.Tables[name]; t != nil && t.Definition == nil {
			notes = append(notes, fmt.Sprintf("table %s.%s does not exist yet; CREATE TABLE through the proxy makes it", s.file.Name, name))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.tables.database.Tables)) {
		notes = append(notes, keyNotes(s.file.Name, s.tables.database.Tables[name])...)
	}
	for _, shard := range s.up() {
		names, _ := s.rows.tableNames(ctx, shard) // a shard that fails now gives no notes
		notes = append(notes, s.tables.lackingParts(shard, names)...)
		for _, name := range slices.Sorted(maps.Keys(names)) {
			if isHidden(s.tables.database, name, s.next.index(shard.Name)) {
				notes = append(notes, fmt.Sprintf("%s has a table %s that no rule puts there, so clients cannot see it", shard, names[name]))
			}
		}
		if own, first := s.traits[shard.Name].release, s.traits[s.leader().Name].release; own != first {
			notes = append(notes, fmt.Sprintf("%s has version %s, but the first shard has %s", shard, own, first))
		}
	}
	return notes
}

// isHidden reports whether a shard's table is none of the proxy's own, and no rule puts it there.
func isHidden(d *schema.Database, name string, shard int) bool {
	if schema.IsOwn(name) || d.SplitTableOf(name) != nil {
		return false
	}
	t := d.Table(name)
	return t.Split != nil || !t.Holders.Has(shard)
}
