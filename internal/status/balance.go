package status

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/guard"
	"shardgate/internal/schema"
)

// A balance is how a table's rows lie over its shards, by the servers' estimates.
type balance struct {
	Name, Rule string
	Rows       int64
	Partial    bool // a shard that holds some has not answered
	Shares     []share
	Skew       float64 // of the fullest shard against an even share; 0 unless it is sharded, has rows and is not partial
}

type share struct {
	Shard   string
	Rows    int64
	Percent int // of the fullest
	Unknown bool
}

func balances(ctx context.Context, snapshot *catalog.Snapshot) (all []balance) {
	counts := map[*schema.Database][]map[string]int64{}
	var work guard.Group
	for _, d := range snapshot.Databases { // all at once, or a frozen shard would use up the others' time
		shards := snapshot.Cluster(d).Shards
		byShard := make([]map[string]int64, len(shards))
		counts[d] = byShard
		for i, shard := range shards {
			work.Go(func() { byShard[i] = estimateRows(ctx, shard) })
		}
	}
	work.Wait()
	for _, d := range snapshot.Databases {
		for _, name := range slices.Sorted(maps.Keys(d.Tables)) {
			if t := d.Tables[name]; t.Definition != nil && t.Definition.Engine != "" {
				all = append(all, balanceOf(d, t, counts[d]))
			}
		}
	}
	return all
}

func balanceOf(d *schema.Database, t *schema.Table, counts []map[string]int64) balance {
	b, fullest := balance{Name: d.Name + "." + t.Name(), Rule: "whole"}, int64(0)
	for i, shard := range d.Shards {
		s := share{Shard: shard, Unknown: counts[i] == nil}
		for part := 0; t.Holders.Has(i) && part < t.Parts(); part++ {
			s.Rows, b.Partial = s.Rows+counts[i][strings.ToLower(t.NameAt(schema.Site{Shard: i, Part: part}))], b.Partial || s.Unknown
		}
		b.Shares, b.Rows, fullest = append(b.Shares, s), b.Rows+s.Rows, max(fullest, s.Rows)
	}
	for i := range b.Shares {
		b.Shares[i].Percent = int(100 * b.Shares[i].Rows / max(fullest, 1))
	}
	if t.Rule.Global {
		b.Rule, b.Rows, b.Partial = "global", fullest, b.Partial && fullest == 0
	} else if t.Sharded() {
		b.Rule = t.Rule.Algorithm + " of " + t.Rule.Key
		if !b.Partial {
			b.Skew = float64(fullest) * float64(len(d.Shards)) / float64(max(b.Rows, 1))
		}
		if t.Split != nil {
			b.Rule += fmt.Sprintf(", split in %d", t.Parts())
		}
	}
	return b
}

// estimateRows returns nil if the shard does not answer.
func estimateRows(ctx context.Context, shard *backend.Shard) map[string]int64 {
	conn, err := shard.Control().Conn(ctx)
	if err != nil {
		return nil
	}
	defer conn.Close()
	_, _ = conn.ExecContext(ctx, "/*!80003 SET information_schema_stats_expiry = 0 */") // or they could be a day old
	counts := map[string]int64{}
	const query = "SELECT LOWER(TABLE_NAME), TABLE_ROWS FROM information_schema.TABLES WHERE TABLE_SCHEMA = ?"
	if err := backend.EachRow(ctx, conn, query, []any{shard.Primary().Schema}, func(row []string) {
		counts[row[0]], _ = strconv.ParseInt(row[1], 10, 64) // a view has none
	}); err != nil {
		return nil
	}
	return counts
}
