package reshard

import (
	"context"
	"database/sql"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// A scope is what a move works on: its tables, and the links to its shards. It knows nothing of the move's progress.
type scope struct {
	*catalog.Move
	links  links
	tables map[string]*table
}

func (sc *scope) home() *sql.Conn { return sc.links[schema.Home].writer }

func (sc *scope) serving() []*backend.Shard { return sc.Shards[:sc.Serving().All.Len()] }

func (sc *scope) sqlName(p place) string { return sc.Shards[p.shard].Table(p.name) }

// query selects the table's keys first.
func (sc *scope) query(t *table, p place, selected, condition string) string {
	if keys := t.keys(); keys != nil {
		selected = exports(keys) + ", " + selected
	}
	return "SELECT " + selected + " FROM " + sc.sqlName(p) + " WHERE " + condition
}

// eachLeaver visits the rows of a source, once for each of their targets.
func (sc *scope) eachLeaver(ctx context.Context, t *table, source place, r region, selected string, visit func(target place, cells []wire.Value) error) error {
	return scan(ctx, sc.links[source.shard].reader, sc.query(t, source, selected, r.and(t.leavingAt, source)), func(cells []wire.Value) error {
		targets, err := t.destinations(source, cells)
		for i := 0; err == nil && i < len(targets); i++ {
			err = visit(targets[i], cells[len(t.own.keys)+len(t.other.keys):])
		}
		return err
	})
}

// eachServed visits the rows that statements find at some places under a condition.
func (sc *scope) eachServed(ctx context.Context, t *table, places []place, condition, selected string, visit func(cells []wire.Value)) error {
	for _, p := range places {
		query := "SELECT " + selected + " FROM " + sc.sqlName(p) + " WHERE " + condition + " AND NOT (" + t.own.foreignAt(p) + ")"
		if err := scan(ctx, sc.links[p.shard].reader, query, func(cells []wire.Value) error {
			visit(cells)
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

// servedDigests returns those of the rows that statements find under some primary keys.
func (sc *scope) servedDigests(ctx context.Context, t *table, rows []tuple) (map[string]bool, error) {
	digests := map[string]bool{}
	for _, condition := range conditions(t.primary, rows) {
		if err := sc.eachServed(ctx, t, t.own.places, condition, schema.Digest(t.stored), func(cells []wire.Value) {
			digests[string(cells[0].Data)] = true
		}); err != nil {
			return nil, err
		}
	}
	return digests, nil
}
