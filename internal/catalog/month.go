package catalog

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"shardgate/conf"
	"shardgate/internal/backend"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

// A month is in use once it is in the record, and it is recorded once every shard has its table. None is added during a move.

const (
	monthInterval = time.Second
	monthRetry    = 10 * time.Second
	monthTimeout  = time.Minute
)

// monthsDue returns how many months a split should have by now.
func monthsDue(split conf.Split) int {
	from, _ := time.Parse("2006-01", split.From) // conf has checked it
	now := time.Now().UTC()
	return min(max(1, 12*(now.Year()-from.Year())+int(now.Month()-from.Month())+1+split.Ahead), schema.MaxParts)
}

// countMonths brings a placement's count up to the tables that the shards have. A new one takes in all that any has.
func (rc *rowChecker) countMonths(ctx context.Context, p *placement) error {
	isNew, rule := p.Months == 0, p.splitRule()
	if rule.Algorithm != "month" || !isNew && (!rc.seesAll() || rc.next.Move != nil) {
		return nil
	}
	for _, shard := range rc.up() {
		if _, err := rc.tableNames(ctx, shard); err != nil {
			return err
		}
	}
	holders := func(month int) (n int) {
		name := strings.ToLower(rule.TableName(0, 1, month))
		for _, shard := range rc.up() {
			if rc.names[shard][name] != "" {
				n++
			}
		}
		return n
	}
	for month := p.Months; month < schema.MaxParts; month++ {
		if n := holders(month); n == len(rc.up()) || isNew && n > 0 {
			p.Months = month + 1
		} else if !isNew {
			break
		}
	}
	if p.Months == 0 || !isNew && holders(0) == 0 { // CREATE TABLE makes them all
		p.Months = max(p.Months, monthsDue(rule))
	}
	return nil
}

// keepMonths makes the tables of the coming months until ctx ends.
func (k *schemaTracker) keepMonths(ctx context.Context) {
	var complete *Cluster
	for pause := monthInterval; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		c := k.cluster.Load()
		tables := slices.DeleteFunc(slices.Clone(c.Database.Splits), func(t *schema.Table) bool {
			isInFlux := c.Database.Moving || k.catalog.sightings.tables()[c.Database.NameOf(t)]
			if !t.ByMonth() || t.Definition == nil || t.Unusable != nil {
				return true
			}
			return isInFlux || c == complete && t.Parts() >= monthsDue(t.Rule.Split)
		})
		pause = monthInterval
		if len(tables) == 0 {
			continue
		}
		if done, err := c.makeMonths(ctx, tables); done {
			complete = c
		} else if err != nil && ctx.Err() == nil {
			k.catalog.log.Warn("the tables of the coming months cannot be made", "database", c.Database.Name, "reason", err)
			pause = monthRetry
		}
	}
}

// makeMonths reports false, with no error, if it must wait for DDL.
func (c *Cluster) makeMonths(ctx context.Context, tables []*schema.Table) (done bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, monthTimeout)
	defer cancel()
	home, err := c.Shards[schema.Home].Control().Conn(ctx)
	if err != nil {
		return false, err
	}
	release := sync.OnceFunc(func() { backend.Discard(home) }) // and with it the lock
	defer release()
	if err := home.QueryRowContext(ctx, "SELECT GET_LOCK(?, 0)", schema.ChangeLockName(c.Shards[schema.Home].Identity().Cluster)).Scan(&done); !done {
		return false, err
	}
	for _, t := range tables {
		create, err := showCreate(ctx, home, c.Shards[schema.Home], c.Database, t.NameAt(schema.Site{Shard: schema.Home}))
		if backend.LacksTable(err) { // it has just been dropped
			continue
		}
		for shard := 0; err == nil && shard < len(c.Shards); shard++ {
			err = c.makeMonthsOn(ctx, shard, t, create)
		}
		if err != nil {
			return false, fmt.Errorf("table %s: %w", t.Name(), err)
		}
	}
	release()
	if slices.ContainsFunc(tables, func(t *schema.Table) bool { return t.Parts() < monthsDue(t.Rule.Split) }) {
		c.tracker.recheck(ctx, time.Now())
	}
	return true, nil
}

func (c *Cluster) makeMonthsOn(ctx context.Context, index int, t *schema.Table, create string) error {
	shard, present := c.Shards[index], map[string]bool{}
	conn, err := shard.Control().Conn(ctx)
	if err != nil {
		return shard.Unavailable(err)
	}
	defer backend.Discard(conn)
	err = backend.EachRow(ctx, conn, "SHOW TABLES FROM "+sqltext.QuoteName(shard.Primary().Schema), nil, func(row []string) {
		present[strings.ToLower(row[0])] = true
	})
	for part := 0; err == nil && part < max(t.Parts(), monthsDue(t.Rule.Split)); part++ {
		if site := (schema.Site{Shard: index, Part: part}); !present[strings.ToLower(t.NameAt(site))] {
			err = createOn(ctx, conn, shard, t.CreateAt(site, create, c.tracker.catalog.Profile().Dialect, c.Database.Table))
		}
	}
	return err
}

// exactDefinitions makes SHOW CREATE TABLE and CREATE TABLE agree, in whatever order tables are made.
const exactDefinitions = "SET sql_mode = 'NO_ENGINE_SUBSTITUTION', time_zone = '+00:00', sql_quote_show_create = 1, foreign_key_checks = 0"

// showCreate returns the SQL for a physical table, in logical names. It changes the connection's settings.
func showCreate(ctx context.Context, conn *sql.Conn, shard *backend.Shard, d *schema.Database, table string) (create string, err error) {
	if _, err = conn.ExecContext(ctx, exactDefinitions); err == nil {
		err = conn.QueryRowContext(ctx, "SHOW CREATE TABLE "+shard.Table(table)).Scan(new(string), &create)
	}
	if err == nil {
		create, err = ExactCreate(AskerOf(ctx, conn), shard, table, create)
	}
	create, _ = sqltext.CutCounter(create)
	return d.LogicalSQL(create, sqltext.Dialect{}), err
}

// createOn runs such SQL on a shard, and changes the connection's settings too.
func createOn(ctx context.Context, conn *sql.Conn, shard *backend.Shard, create string) (err error) {
	if _, err = conn.ExecContext(ctx, exactDefinitions); err == nil {
		_, err = conn.ExecContext(ctx, strings.Replace(create, "CREATE TABLE ", "CREATE TABLE "+sqltext.QuoteName(shard.Primary().Schema)+".", 1))
	}
	return err
}
