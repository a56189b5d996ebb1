package audit

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"shardgate/internal/schema"
	"shardgate/xa"
)

// maxListed is the most rows of a chunk that are compared one by one.
const maxListed = 4 * chunkRows

// A comparison is of the copies of a global table, in the columns that they agree about.
type comparison struct {
	*audit
	key    []string // nil if rows cannot be told apart
	digest string   // SQL for a row's
}

// checkGlobal compares the copies of a global table. Every write to one is a commit
// in two phases, so a difference is real if snapshots from between commits show it.
func (a *audit) checkGlobal(ctx context.Context) error {
	if !a.table.Rule.Global || len(a.copies) < 2 {
		return nil
	}
	first := a.copies[0]
	var columns []*schema.Column
	for i := range first.Columns {
		if column := &first.Columns[i]; !column.Generated && !a.isUneven(column.Name) {
			columns = append(columns, column)
		}
	}
	c, walk := comparison{a, rowKey(first.Definition), schema.Digest(columns)}, chunkKey(first.Definition)
	if slices.ContainsFunc(walk, func(column *schema.Column) bool { return a.isUneven(column.Name) }) {
		c.key, walk = nil, nil
	}
	return first.eachChunk(ctx, walk, func(chunk string) error {
		for range 2 { // most suspects pass without any commit being held
			if sums, err := c.sums(ctx, chunk, true); err != nil || len(slices.Compact(sums)) == 1 {
				return err
			}
		}
		return a.betweenChanges(ctx, func() error { return c.confirm(ctx, chunk) }) // TRUNCATE is no commit
	})
}

// sums returns, for each copy, the number of a chunk's rows, a space and the sum of their digests.
func (c *comparison) sums(ctx context.Context, chunk string, glance bool) (sums []string, err error) {
	for _, one := range c.copies {
		query := fmt.Sprintf("SELECT COUNT(*), %s FROM %s WHERE %s", schema.DigestSum(c.digest), one.sql, chunk)
		var rows [][]string
		if glance {
			rows, err = one.glance(ctx, chunk, query)
		} else {
			rows, err = one.rows(ctx, query)
		}
		if err != nil {
			return nil, err
		}
		sums = append(sums, strings.Join(rows[0], " "))
	}
	return sums, nil
}

func (c *comparison) onAll(ctx context.Context, statement string) error {
	for _, r := range c.all {
		if err := r.exec(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

func (c *comparison) confirm(ctx context.Context, chunk string) error {
	if err := xa.BetweenCommits(ctx, c.cluster.Shards, func(context.Context) error { // whose end would close the readers
		return c.onAll(ctx, "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
	}); err != nil {
		return err
	}
	sums, err := c.sums(ctx, chunk, false)
	if err != nil {
		return err
	}
	count := func(i int) int {
		n, _ := strconv.Atoi(strings.Fields(sums[i])[0]) // a server wrote it
		return n
	}
	model := commonest(sums)
	for i, one := range c.copies {
		switch {
		case sums[i] == sums[model]:
		case c.key != nil && max(count(i), count(model)) <= maxListed:
			err = c.compareRows(ctx, chunk, one, c.copies[model])
		default:
			err = c.add(Differs, one.shard.Name, "the rows%s differ: %d here, %d on %s", strings.TrimSuffix(" where "+chunk, " where "+everything),
				count(i), count(model), c.copies[model].shard.Name)
		}
		if err != nil {
			return err
		}
	}
	return c.onAll(ctx, "COMMIT")
}

type listedRow struct{ label, digest string }

func (c *comparison) list(ctx context.Context, chunk string, of *tableCopy) (map[string]listedRow, error) {
	var key []*schema.Column
	for _, name := range c.key {
		key = append(key, of.Column(name))
	}
	rows, err := of.rows(ctx, fmt.Sprintf("SELECT %s, %s, %s FROM %s WHERE %s", schema.Digest(key), labelOf(of.Definition, c.key), c.digest, of.sql, chunk))
	listed := map[string]listedRow{}
	for _, row := range rows {
		listed[row[0]] = listedRow{row[1], row[2]}
	}
	return listed, err
}

func (c *comparison) compareRows(ctx context.Context, chunk string, odd, model *tableCopy) error {
	got, err := c.list(ctx, chunk, odd)
	if err != nil {
		return err
	}
	want, err := c.list(ctx, chunk, model)
	if err != nil {
		return err
	}
	var details []string
	for key, row := range want {
		if other, has := got[key]; !has {
			details = append(details, fmt.Sprintf("the row with %s is missing; %s has it", row.label, model.shard.Name))
		} else if other.digest != row.digest {
			details = append(details, fmt.Sprintf("the row with %s has other values than on %s", row.label, model.shard.Name))
		}
		delete(got, key)
	}
	for _, row := range got {
		details = append(details, fmt.Sprintf("the row with %s is not on %s", row.label, model.shard.Name))
	}
	if details == nil { // this copy lacks the key, and repeats a row
		details = []string{"it has some rows more often than " + model.shard.Name}
	}
	slices.Sort(details)
	for _, detail := range details {
		if err := c.add(Differs, odd.shard.Name, "%s", detail); err != nil {
			return err
		}
	}
	return nil
}
