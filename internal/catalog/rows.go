package catalog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"shardgate/internal/backend"
	"shardgate/internal/collation"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

// The checks in this file return a refusal if the rows contradict a rule, and an error if they cannot tell.

// A rowChecker asks the shards whether their rows agree with a rule.
type rowChecker struct {
	*census
	names  map[*backend.Shard]map[string]string // the tables of each shard that has been asked
	probed map[[2]string]bool                   // by shard and table, whether it has rows
}

// spelling returns a table's name as a shard has it, or "" if the shard lacks the table.
func (rc *rowChecker) spelling(ctx context.Context, shard *backend.Shard, name string) (string, error) {
	names, err := rc.tableNames(ctx, shard)
	return names[name], err
}

func (rc *rowChecker) tableNames(ctx context.Context, shard *backend.Shard) (map[string]string, error) {
	if rc.names[shard] != nil {
		return rc.names[shard], nil
	}
	names := map[string]string{}
	err := listAll(ctx, shard, "SELECT TABLE_NAME FROM information_schema.TABLES WHERE TABLE_SCHEMA = ?", []any{shard.Primary().Schema},
		func(row []string) { names[strings.ToLower(row[0])] = row[0] })
	if err != nil {
		return nil, err
	}
	rc.names[shard] = names
	return names, nil
}

// HasRows reports whether a table on a shard has a row for which the SQL condition holds.
func HasRows(ctx context.Context, shard *backend.Shard, table, condition string) (bool, error) {
	err := shard.Control().QueryRowContext(ctx, "SELECT 1 FROM "+shard.Table(table)+" WHERE "+condition+" LIMIT 1").Scan(new(int))
	if errors.Is(err, sql.ErrNoRows) {
		return false, nil
	}
	return err == nil, err
}

func (rc *rowChecker) hasRows(ctx context.Context, shard *backend.Shard, name, condition string) (bool, error) {
	spelled, err := rc.spelling(ctx, shard, name)
	if spelled == "" {
		return false, err
	}
	return HasRows(ctx, shard, spelled, condition)
}

func (rc *rowChecker) checkEmpty(ctx context.Context, name string, recorded, wanted placement) (refusal, err error) {
	for _, shard := range rc.up() {
		if found, err := rc.hasRows(ctx, shard, name, "TRUE"); err != nil {
			return nil, err
		} else if found {
			return fmt.Errorf("the file would strand its rows: they were placed as %q, and the file says %q; restore the rule, or move them with RESHARD",
				recorded.location, wanted.location), nil
		}
	}
	return nil, nil
}

// checkRows checks that the given shards hold only rows that a table's rule puts there.
func (rc *rowChecker) checkRows(ctx context.Context, name string, t *schema.Table, shards []*backend.Shard) (refusal, err error) {
	if t.Definition != nil {
		if refusal := t.ValidateAlone(); refusal != nil {
			return refusal, nil
		}
	}
	if t.Rule.Global && t.Definition != nil {
		return rc.checkCopies(ctx, name, t, shards)
	}
	for _, shard := range shards {
		for part := range t.Parts() {
			site, misplaced, place := schema.Site{Shard: rc.next.index(shard.Name), Part: part}, "TRUE", "on shard "+shard.Name
			if t.Key != nil {
				misplaced = "NOT (" + t.OwnsAt(site, "") + ")"
			} else if t.Whole() && t.Holders.Has(site.Shard) {
				continue
			}
			if t.Split != nil {
				place = "in " + t.NameAt(site) + " " + place
			}
			if found, err := rc.hasRows(ctx, shard, strings.ToLower(t.NameAt(site)), misplaced); err != nil {
				return nil, err
			} else if found {
				return fmt.Errorf("its rule would strand rows that are %s; correct the rule, or move them with RESHARD", place), nil
			}
		}
	}
	return nil, nil
}

func (rc *rowChecker) checkCopies(ctx context.Context, name string, t *schema.Table, shards []*backend.Shard) (refusal, err error) {
	digests := make([]string, len(shards))
	for i, shard := range shards {
		spelled, err := rc.spelling(ctx, shard, name)
		digests[i] = "0"
		if spelled != "" {
			err = shard.Control().QueryRowContext(ctx, "SELECT "+digestSum(t.Definition)+" FROM "+shard.Table(spelled)).Scan(&digests[i])
		}
		if err != nil {
			return nil, err
		}
		if digests[i] != digests[0] {
			return fmt.Errorf("it is global, but its rows on shard %s differ from those on %s; make the copies equal", shard.Name, shards[0].Name), nil
		}
	}
	return nil, nil
}

// digestSum returns SQL for a number that stands for all the stored values of some rows.
func digestSum(d *schema.Definition) string {
	var stored []*schema.Column
	for i := range d.Columns {
		if !d.Columns[i].Generated {
			stored = append(stored, &d.Columns[i])
		}
	}
	return schema.DigestSum(schema.Digest(stored))
}

// sample has letters, and pairs of them, that collations treat in unlike ways. Those that a character set lacks are left out.
const sample = "aZ09 @._~\tßéÅøŁıЖя中文ｶ€🙂l·и\u0306เก "

// checkCollation checks that the server weighs text as the frozen table does.
func (rc *rowChecker) checkCollation(ctx context.Context, key *schema.Column) (refusal, err error) {
	c := collation.Named(key.Collation)
	if c == nil || slices.Contains(rc.collations, key.Collation) {
		return nil, nil
	}
	text := strings.Map(func(r rune) rune {
		if _, ok := c.AppendCanonical(nil, []byte(string(r))); !ok {
			return -1
		}
		return r
	}, sample)
	want, _ := c.AppendCanonical(nil, []byte(text))
	charset, _, _ := strings.Cut(key.Collation, "_")
	value := fmt.Sprintf("CONVERT(%s USING %s) COLLATE %s", sqltext.QuoteText(text), charset, key.Collation)
	var got []byte
	if err := rc.leader().Control().QueryRowContext(ctx, "SELECT "+c.CanonicalSQL(value)).Scan(&got); err != nil {
		return nil, err
	}
	if !slices.Equal(got, want) {
		return fmt.Errorf("this server's %s is not the one by which keys are hashed; use another collation", key.Collation), nil
	}
	rc.collations = append(rc.collations, key.Collation)
	return nil, nil
}
