package reshard

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// showCreate returns a physical table's definition, or "" if it does not exist, and apart from it its next id.
func (sc *scope) showCreate(ctx context.Context, p place) (definition string, nextID uint64, err error) {
	err = backend.EachRow(ctx, sc.links[p.shard].reader, "SHOW CREATE TABLE "+sc.sqlName(p), nil, func(row []string) { definition = row[1] })
	definition, nextID = sqltext.CutCounter(definition)
	if backend.LacksTable(err) {
		err = nil
	}
	return definition, nextID, err
}

// exactCreate returns the SQL that makes a physical table again.
func (sc *scope) exactCreate(ctx context.Context, p place) (string, error) {
	definition, _, err := sc.showCreate(ctx, p)
	if err != nil || definition == "" {
		return "", err
	}
	return catalog.ExactCreate(catalog.AskerOf(ctx, sc.links[p.shard].reader), sc.Shards[p.shard], p.name, definition)
}

// createTables replaces any tables at the new places, which an earlier mover has made and left empty.
func (sc *scope) createTables(ctx context.Context, dialect sqltext.Dialect) error {
	for _, name := range sc.Tables {
		if schema.IsOwn(name) {
			continue
		}
		t := sc.tables[name]
		definition, err := sc.exactCreate(ctx, t.own.places[0])
		definition = sc.From.LogicalSQL(definition, sqltext.Dialect{})
		for _, site := range t.other.Sites() {
			if p := t.other.placeAt(site); err == nil && !t.isShared(p) {
				create := t.other.CreateAt(site, definition, dialect, sc.To.Table)
				err = sc.replaceTable(ctx, p, create)
			}
		}
		if err != nil {
			return fmt.Errorf("creating %s: %w", t.own.Name(), err)
		}
	}
	return nil
}

func (sc *scope) replaceTable(ctx context.Context, p place, create string) error {
	writer := sc.links[p.shard].writer
	err := scan(ctx, writer, "SELECT 1 FROM "+sc.sqlName(p)+" LIMIT 1", func([]wire.Value) error {
		return failf("%s has a table %s with rows that the move has not copied there; drop or rename it, then RESHARD RESUME", sc.Shards[p.shard], p.name)
	})
	if err != nil && backend.ErrorNumber(err) != mysql.ER_NO_SUCH_TABLE {
		return err
	}
	if err := sc.CheckPrimary(ctx, writer, sc.Shards[p.shard]); err != nil {
		return err
	}
	return exec(ctx, writer, sc.use(p.shard), "DROP TABLE IF EXISTS "+sc.sqlName(p), create)
}

func (sc *scope) use(shard int) string {
	return "USE " + sqltext.QuoteName(sc.Shards[shard].Primary().Schema)
}

var definer = regexp.MustCompile("^CREATE DEFINER=`(?:[^`]|``)*`(?:@`[^`]*`)?")

// createPrograms gives the new shards the routines that every shard has.
func (sc *scope) createPrograms(ctx context.Context) error {
	for name, program := range sc.From.Programs {
		if name.Kind == "TRIGGER" || slices.ContainsFunc(tablesIn(program, sc.From), (*schema.Table).Whole) {
			continue
		}
		for _, shard := range sc.Newcomers() {
			i := slices.Index(sc.Shards, shard)
			if err := exec(ctx, sc.links[i].writer, sc.use(i), "DROP "+name.Kind+" IF EXISTS "+sqltext.QuoteName(name.Name),
				"SET sql_mode = "+sqltext.QuoteText(program.SQLMode), definer.ReplaceAllString(program.Text, "CREATE"), sessionSettings); err != nil {
				return fmt.Errorf("creating %s on %s: %w", name.Name, shard, err)
			}
		}
	}
	return nil
}

// raiseCounters keeps a table that becomes, or ceases to be, whole from giving out the ids of deleted rows again.
func (sc *scope) raiseCounters(ctx context.Context) error {
	for _, t := range sc.tables {
		if t.own.Definition.AutoIncrement() == nil || !t.own.Whole() && !t.other.Whole() {
			continue
		}
		var highest uint64
		for _, p := range t.own.places {
			_, next, err := sc.showCreate(ctx, p)
			highest = max(highest, next)
			if err != nil {
				return err
			}
		}
		p := t.other.places[0]
		_, next, err := sc.showCreate(ctx, p)
		if err == nil && next < highest {
			err = exec(ctx, sc.links[p.shard].writer, fmt.Sprintf("%s ALTER TABLE %s AUTO_INCREMENT = %d", schema.OwnStatement, sc.sqlName(p), highest))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// drop drops a table if it passes a last check, for which it is locked.
func (sc *scope) drop(ctx context.Context, p place, check func() error) (err error) {
	writer := sc.links[p.shard].writer
	if err := sc.CheckPrimary(ctx, writer, sc.Shards[p.shard]); err != nil {
		return err
	}
	if err := exec(ctx, writer, "LOCK TABLES "+sc.sqlName(p)+" WRITE"); err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, exec(ctx, writer, "UNLOCK TABLES")) }()
	if err := check(); err != nil {
		return err
	}
	return exec(ctx, writer, schema.OwnStatement+" DROP TABLE IF EXISTS "+sc.sqlName(p))
}
