package job

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
)

const locatePatience = time.Second

// Locate uses connections of its own, since a plain read would open the transaction's snapshot too early. Each server gets one query.
func (s *servers) Locate(t *schema.Table, ids []schema.ID, among []schema.Site) []schema.Site {
	if s.job.Held.Locked != nil { // the session itself may keep them out
		return nil
	}
	shards, condition := s.job.Cluster().Shards, t.Definition.AutoIncrement().IsAmong(ids)
	defer s.job.StepFor(plan.LocateStep, condition)()
	selects, asked := map[*sql.DB][]string{}, map[*sql.DB][]*backend.Shard{}
	for i, site := range among {
		if shard := shards[site.Shard]; shard.SeemsUp() {
			pool := shard.Primary().Probes
			asked[pool] = append(asked[pool], shard)
			selects[pool] = append(selects[pool], fmt.Sprintf("SELECT %d FROM %s WHERE %s AND %s", i, shard.Table(t.NameAt(site)), condition, t.NotStray(site, "")))
		}
	}
	ctx, cancel := context.WithTimeout(s.Context(), locatePatience)
	defer cancel()
	found := make([][]schema.Site, len(selects))
	guard.Each(slices.Collect(maps.Keys(selects)), func(n int, pool *sql.DB) error {
		return s.job.Probe(ctx, pool, asked[pool], strings.Join(selects[pool], " UNION ALL "), func(row []string) {
			i, _ := strconv.Atoi(row[0])
			found[n] = append(found[n], among[i])
		})
	})
	return slices.SortedFunc(slices.Values(slices.Concat(found...)), schema.Site.Compare)
}
