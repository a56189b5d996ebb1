package write

import (
	"cmp"
	"fmt"

	"shardgate/internal/enforce"
	"shardgate/internal/job"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// PlaceByKeys moves each row of a table whose parent does not exist to where a parent that is sharded by its primary key will be.
// It commits as it goes. Until that parent exists, the rows are looked for everywhere.
func PlaceByKeys(j *job.Job, l *schema.Lineage) error {
	for _, site := range l.Child.Sites() {
		for after := "TRUE"; ; {
			keys, err := misplacedKeys(j, l, site, after)
			if err != nil {
				return err
			} else if keys == nil {
				break
			}
			mark := j.Memory.Mark()
			err = keep(j, j.Plan.Database, schema.Duties{}, func(e *enforce.Enforcer) error { return e.PlaceByKeys(l, site, keys) })
			j.Memory.Release(mark)
			err = cmp.Or(err, j.Tx.CommitImplicitly())
			if err != nil {
				return err
			}
			key := schema.Part{Column: l.Key}
			after = key.SQL() + " > " + key.Literal(keys[len(keys)-1])
		}
	}
	return j.Tx.CommitImplicitly()
}

// misplacedKeys returns the next few, each once.
func misplacedKeys(j *job.Job, l *schema.Lineage, site schema.Site, after string) (keys []wire.Value, err error) {
	const rowsPerCommit = 500
	key := schema.Parts{{Column: l.Key}}
	conns, err := j.Shards.Enter(j.Plan.Database, []schema.Site{site}, xa.Peek)
	if err != nil {
		return nil, err
	}
	result, err := conns[0].Fetch(wire.Query{SQL: fmt.Appendf(nil, "SELECT %s FROM %s WHERE %s AND %s ORDER BY %s LIMIT %d",
		key.Exports(), sqltext.QuoteName(l.Child.NameAt(site)), after, l.IsNotPlacedByKey(), key[0].SQL(), rowsPerCommit)})
	for i, cells := range result.Rows {
		if i == 0 || key.Canonical(cells) != key.Canonical(result.Rows[i-1]) {
			keys = append(keys, cells[0])
		}
	}
	return keys, j.Shards.Leave(err)
}
