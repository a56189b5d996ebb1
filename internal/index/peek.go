package index

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/guard"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

const peekPatience = 2 * time.Second

// Peek reads some entries from the primaries, committed or not, and outside any transaction. It locks nothing.
// They list the holders that any snapshot can show which was open when it began.
func Peek(ctx context.Context, cluster *catalog.Cluster, names []string) (Entries, error) {
	ctx, cancel := context.WithTimeout(ctx, peekPatience)
	defer cancel()
	sites, groups := ByShard(cluster.Database, names)
	found := make([]Entries, len(sites))
	errs := guard.Each(sites, func(i int, site schema.Site) error {
		shard := cluster.Shards[site.Shard]
		found[i] = Entries{}
		for some := range slices.Chunk(groups[i], namesPerQuery) {
			if err := peekAt(ctx, shard, some, found[i]); err != nil {
				return shard.Unavailable(err)
			}
		}
		return nil
	})
	all := Entries{}
	for _, some := range found {
		maps.Copy(all, some)
	}
	return all, cmp.Or(errs...)
}

func peekAt(ctx context.Context, shard *backend.Shard, names []string, found Entries) error {
	literals := make([]string, len(names))
	for i, name := range names {
		literals[i] = sqltext.QuoteBytes([]byte(name))
	}
	query := "SELECT name, holders, holders IS NULL FROM " + shard.Table(schema.EntryTable) + " WHERE name IN (" + strings.Join(literals, ", ") + ")"
	return backend.EachRow(ctx, shard.Primary().Probes, query, nil, func(row []string) {
		found[row[0]] = parseEntry([]byte(row[0]), wire.Value{Data: []byte(row[1]), Null: row[2] == "1"})
	})
}
