package catalog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/schema"
)

// The catalog reads one shard's definitions, and lets them stand for all. This file checks that they can.

// traits are the properties of a server that shards must share.
type traits struct {
	shard      string // where they were found
	flavor     string
	foldsNames bool
	release    string // such as 8.4, in which they may differ during an upgrade
}

func readTraits(ctx context.Context, shard *backend.Shard) (*traits, error) {
	t := &traits{shard: shard.String()}
	const query = "SELECT IF(INSTR(VERSION(), 'MariaDB'), 'MariaDB', 'MySQL'), @@lower_case_table_names > 0, SUBSTRING_INDEX(VERSION(), '.', 2)"
	return t, shard.Control().QueryRowContext(ctx, query).Scan(&t.flavor, &t.foldsNames, &t.release)
}

// checkTraits returns why a shard cannot work beside model, or beside the other databases' shards.
func (cs *census) checkTraits(shard, model *backend.Shard) error {
	own, models := cs.traits[shard.Name], cs.traits[model.Name]
	cs.catalog.traits.CompareAndSwap(nil, models)
	switch first := cs.catalog.traits.Load(); {
	case own.flavor != first.flavor:
		return fmt.Errorf("%s runs %s, and %s runs %s; the two differ in SQL, types and collations, so give all shards of a proxy the same",
			shard, own.flavor, first.shard, first.flavor)
	case own.foldsNames != models.foldsNames:
		return fmt.Errorf("%s and %s differ in lower_case_table_names, so a table's name would work on one and not on the other; give all shards the same",
			shard, model)
	}
	return nil
}

// findUnlike bars the shards whose servers cannot work beside the first.
func (cs *census) findUnlike() {
	up := cs.up()
	for _, shard := range up {
		if err := cs.checkTraits(shard, up[0]); err != nil {
			cs.bar(shard, err)
		}
	}
}

// An outline is the little that is read of a table on every shard.
type outline struct {
	name, engine string
	twin         string // another table there, whose name differs only in letter case
	columns      []schema.Column
}

func (o *outline) isView() bool { return o.engine == "" }

func (o *outline) columnNames() (names []string) {
	for _, column := range o.columns {
		names = append(names, column.Name)
	}
	return names
}

func (o *outline) column(name string) *schema.Column {
	return (&schema.Definition{Columns: o.columns}).Column(name)
}

// readOutlines asks every shard that is up. It also notes their lists of columns, since one may be on its way through them.
func (iv *inventory) readOutlines(ctx context.Context) error {
	up := iv.up()
	found := make([]map[string]*outline, len(up))
	errs := guard.Each(up, func(i int, shard *backend.Shard) (err error) {
		found[i], err = outlinesOf(ctx, shard)
		return err
	})
	shapes := map[string][][]string{}
	for i, tables := range found {
		iv.outlines[up[i].Name] = tables
		for name, table := range tables {
			columns := table.columnNames()
			isKnown := slices.ContainsFunc(shapes[name], func(known []string) bool { return slices.Equal(known, columns) })
			if columns != nil && !isKnown {
				shapes[name] = append(shapes[name], columns)
			}
		}
	}
	iv.contents.columns = shapes
	return errors.Join(errs...)
}

func outlinesOf(ctx context.Context, shard *backend.Shard) (map[string]*outline, error) {
	all, database := map[string]*outline{}, []any{shard.Primary().Schema}
	const tables = "SELECT TABLE_NAME, ENGINE FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? ORDER BY CAST(TABLE_NAME AS BINARY)"
	err := listAll(ctx, shard, tables, database, func(row []string) {
		if name := strings.ToLower(row[0]); all[name] != nil {
			all[name].twin = row[0]
		} else if !schema.IsOwn(name) {
			all[name] = &outline{name: row[0], engine: row[1]}
		}
	})
	if err != nil {
		return nil, err
	}
	const columns = "SELECT TABLE_NAME, COLUMN_NAME, DATA_TYPE, COLLATION_NAME FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = ? ORDER BY ORDINAL_POSITION"
	return all, listAll(ctx, shard, columns, database, func(row []string) {
		if table := all[strings.ToLower(row[0])]; table != nil && table.name == row[0] {
			table.columns = append(table.columns, schema.Column{Name: row[1], Type: strings.ToLower(row[2]), Collation: collationName(row[3])})
		}
	})
}

// checkAlike disables the tables whose definition does not stand for all their physical tables.
func (tp *tablePlanner) checkAlike() {
	for _, name := range slices.Sorted(maps.Keys(tp.database.Tables)) {
		t := tp.database.Tables[name]
		if t.Definition == nil || t.Unusable != nil {
			continue
		}
		for _, site := range t.Sites() {
			if refusal := tp.checkSite(t, site); refusal != nil {
				tp.disableTable(t, refusal)
				break
			}
		}
	}
}

func (tp *tablePlanner) checkSite(t *schema.Table, site schema.Site) (refusal error) {
	shard, name := tp.database.Shards[site.Shard], t.NameAt(site)
	table := tp.outlines[shard][strings.ToLower(name)]
	switch {
	case table == nil || table.columns == nil: // the shard is down, or DDL is on its way
		return nil
	case table.twin != "":
		return fmt.Errorf("shard %s has both %s and %s, and the proxy does not tell names apart by letter case; rename one there",
			shard, table.name, table.twin)
	case t.Whole():
		return nil
	case table.name != name && !tp.traits[shard].foldsNames:
		return fmt.Errorf("it is named %s on shard %s, and not %s; rename it there", table.name, shard, name)
	case !strings.EqualFold(table.engine, "InnoDB"):
		return fmt.Errorf("it is no InnoDB table on shard %s, and writes over several shards must be atomic; use ENGINE=InnoDB there", shard)
	}
	for _, key := range t.KeyColumns() {
		switch own := table.column(key.Name); {
		case own == nil:
			return fmt.Errorf("shard %s lacks its key %s; define it alike on every shard", shard, key.Name)
		case own.KeyKind() != key.KeyKind():
			return fmt.Errorf("its key %s is %s on shard %s, and %s on shard %s; define it alike on every shard",
				key.Name, describeType(own), shard, describeType(key), tp.contents.model)
		}
	}
	return nil
}

func describeType(c *schema.Column) string { return strings.TrimSpace(c.Type + " " + c.Collation) }
