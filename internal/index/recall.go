package index

import (
	"slices"

	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/xa"
)

// A REPEATABLE READ transaction opens a shard's snapshot only when it first reads there. If it merely peeked, a second read
// by one value could be led to a new snapshot, with a row that the first did not find. So it reads the entries from its snapshots too.
// They then count as rows that it has read, and it cannot see the rest of a commit that it has missed in them.

// Recall gives some values their Sites for a plain read of such a transaction, given the entries as a peek has just found them.
func Recall(j *job.Job, sought []plan.Sought, peeked Entries) error {
	defer step(j, "look up, in the snapshots,", sought)()
	d := j.Plan.Database
	keepers, groups := ByShard(d, namesOf(sought))
	var rowShards schema.ShardSet
	for i, s := range sought {
		sought[i].Sites = worthReading(j, s, peeked.SitesOf(s))
		for _, site := range sought[i].Sites {
			rowShards.Add(site.Shard)
		}
	}
	all := rowShards
	for _, site := range keepers {
		all.Add(site.Shard)
	}
	shards := all.Append(nil)
	restore := j.TouchEntries(d, keepers, groups, rowShards) // entered together, their snapshots can still be aligned for free
	defer restore()
	conns, err := j.Enter(shards, xa.Read)
	if err != nil {
		return err
	}
	found := make([]Entries, len(conns))
	err = j.Shards.FanOut(conns, xa.Once, func(i int) (err error) {
		if at := slices.Index(keepers, schema.Site{Shard: shards[i]}); at >= 0 {
			found[i], err = fetch(j, conns[i], groups[at], "")
		}
		return err
	})
	recalled := united(found)
	for i, s := range sought {
		sought[i].Sites = slices.Concat(s.Sites, recalled.SitesOf(s))
	}
	return j.Shards.Leave(err)
}

// worthReading returns those of a value's present sites that the transaction must read, whatever its snapshot of the entry says.
// If that snapshot is complete, those are only the ones on shards where it may have seen or changed later rows.
func worthReading(j *job.Job, s plan.Sought, present []schema.Site) []schema.Site {
	shards := j.Cluster().Shards
	if !j.Tx.Holds(shards[s.Shard]) || j.Tx.UsesReplicas() || !wasReady(j, s.Index) {
		return present
	}
	return slices.DeleteFunc(present, func(site schema.Site) bool { return !j.Tx.Holds(shards[site.Shard]) })
}

// wasReady reports whether an index had been built before the transaction began.
func wasReady(j *job.Job, x *schema.Index) bool {
	began := j.Gates.Began()
	if began == nil || began.Database(j.Plan.Database.Name) == nil {
		return false
	}
	then := began.Database(j.Plan.Database.Name).Table(x.Table.Name())
	return slices.ContainsFunc(then.Indexes, func(old *schema.Index) bool { return old.ID == x.ID && old.Ready })
}
