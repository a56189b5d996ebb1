package reshard

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// prepare makes the new tables and the list of tasks, unless an earlier mover has, and starts to follow the binary logs.
func (m *mover) prepare(ctx context.Context) (err error) {
	if err := m.checkServers(ctx); err != nil {
		return err
	}
	if m.Fingerprints == nil {
		err = m.setUp(ctx)
	} else {
		err = m.checkDefinitions(ctx)
	}
	if err == nil {
		err = m.checkColumns(ctx)
	}
	for err == nil && len(m.Todo) > 0 && m.Todo[0].Verb == checking {
		err = m.work(ctx)
		if m.desired != wantRun {
			return cmp.Or(err, catalog.ErrOvertaken)
		}
	}
	if err == nil {
		err = m.findLeftovers(ctx)
	}
	if err == nil {
		err = m.makeReceiptTables(ctx)
	}
	if err != nil {
		return err
	}
	return m.startFollowing(ctx)
}

// work does a chunk while no log is followed.
func (m *mover) work(ctx context.Context) error {
	m.Note, m.Detail = "", ""
	if err := m.doChunk(ctx); err != nil {
		return err
	}
	sleep(ctx, m.pause())
	return m.save(ctx)
}

func (m *mover) setUp(ctx context.Context) error {
	if err := m.checkTargets(ctx); err != nil {
		return err
	}
	m.Made = true
	for _, step := range []func(context.Context) error{m.save, m.dropReceiptTables, m.createTables, m.createPrograms} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	fingerprints, err := m.fingerprints(ctx)
	if err != nil {
		return err
	}
	flows, err := m.estimate(ctx)
	if err != nil {
		return err
	}
	for _, flow := range flows {
		m.Estimate += flow.Rows
	}
	m.plan(checking, copying)
	m.Fingerprints = fingerprints
	return m.save(ctx)
}

var counterOption = regexp.MustCompile(`(\n\) ENGINE=\w+) AUTO_INCREMENT=(\d+)`)

// showCreate returns a physical table's definition, or "" if it does not exist, and apart from it its next id.
func (m *mover) showCreate(ctx context.Context, p place) (definition string, nextID uint64, err error) {
	err = backend.EachRow(ctx, m.links[p.shard].reader, "SHOW CREATE TABLE "+m.sqlName(p), nil, func(row []string) { definition = row[1] })
	if match := counterOption.FindStringSubmatch(definition); match != nil {
		nextID, _ = strconv.ParseUint(match[2], 10, 64) // a server wrote it
	}
	if backend.LacksTable(err) {
		err = nil
	}
	return counterOption.ReplaceAllString(definition, "$1"), nextID, err
}

// createTables replaces any tables at the new places, which an earlier mover has made and left empty.
func (m *mover) createTables(ctx context.Context) error {
	for _, name := range m.Tables {
		t := m.tables[name]
		definition, _, err := m.showCreate(ctx, t.own.places[0])
		definition = m.From.LogicalSQL(definition, sqltext.Dialect{})
		for _, site := range t.other.Sites() {
			if p := t.other.placeAt(site); err == nil && !t.isShared(p) {
				create := t.other.CreateAt(site, definition, m.Catalog.Profile().Dialect, m.To.Table)
				err = m.replaceTable(ctx, p, create)
			}
		}
		if err != nil {
			return fmt.Errorf("creating %s: %w", t.own.Name(), err)
		}
	}
	return nil
}

func (m *mover) replaceTable(ctx context.Context, p place, create string) error {
	writer := m.links[p.shard].writer
	err := scan(ctx, writer, "SELECT 1 FROM "+m.sqlName(p)+" LIMIT 1", func([]wire.Value) error {
		return failf("%s has a table %s with rows that the move has not copied there; drop or rename it, then RESHARD RESUME", m.Shards[p.shard], p.name)
	})
	if err != nil && backend.ErrorNumber(err) != mysql.ER_NO_SUCH_TABLE {
		return err
	}
	if err := m.CheckPrimary(ctx, writer, m.Shards[p.shard]); err != nil {
		return err
	}
	return exec(ctx, writer, m.use(p.shard), "DROP TABLE IF EXISTS "+m.sqlName(p), create)
}

func (m *mover) use(shard int) string {
	return "USE " + sqltext.QuoteName(m.Shards[shard].Primary().Schema)
}

var definer = regexp.MustCompile("^CREATE DEFINER=`(?:[^`]|``)*`(?:@`[^`]*`)?")

// createPrograms gives the new shards the routines that every shard has.
func (m *mover) createPrograms(ctx context.Context) error {
	for name, program := range m.From.Programs {
		if name.Kind == "TRIGGER" || slices.ContainsFunc(tablesIn(program, m.From), (*schema.Table).Whole) {
			continue
		}
		for _, shard := range m.Newcomers() {
			i := slices.Index(m.Shards, shard)
			if err := exec(ctx, m.links[i].writer, m.use(i), "DROP "+name.Kind+" IF EXISTS "+sqltext.QuoteName(name.Name),
				"SET sql_mode = "+sqltext.QuoteText(program.SQLMode), definer.ReplaceAllString(program.Text, "CREATE"), sessionSettings); err != nil {
				return fmt.Errorf("creating %s on %s: %w", name.Name, shard, err)
			}
		}
	}
	return nil
}

// raiseCounters keeps a table that becomes, or ceases to be, whole from giving out the ids of deleted rows again.
func (m *mover) raiseCounters(ctx context.Context) error {
	for _, t := range m.tables {
		if t.own.Definition.AutoIncrement() == nil || !t.own.Whole() && !t.other.Whole() {
			continue
		}
		var highest uint64
		for _, p := range t.own.places {
			_, next, err := m.showCreate(ctx, p)
			highest = max(highest, next)
			if err != nil {
				return err
			}
		}
		p := t.other.places[0]
		_, next, err := m.showCreate(ctx, p)
		if err == nil && next < highest {
			err = exec(ctx, m.links[p.shard].writer, fmt.Sprintf("%s ALTER TABLE %s AUTO_INCREMENT = %d", schema.OwnStatement, m.sqlName(p), highest))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
