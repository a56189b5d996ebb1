package reshard

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// A table that gets a parent is placed by schema.RootColumn, which it does not have yet. So before any row is copied, the mover adds that
// column, waits until all writers keep it right, and fills it from the parents down. The side that does not stay loses it at the end.

func hasParent(t *schema.Table) bool { return t.Descent.Parent != "" }

// withParentOnlyIn returns the moving tables that have a parent on one side and not on the other, each after its parent.
func withParentOnlyIn(m *catalog.Move, side, other *schema.Database) []string {
	names := keep(m.Tables, func(name string) bool { return hasParent(side.Tables[name]) && !hasParent(other.Tables[name]) })
	slices.SortStableFunc(names, func(a, b string) int {
		return len(side.DescendantsOf(side.Tables[b])) - len(side.DescendantsOf(side.Tables[a]))
	})
	return names
}

func (sc *scope) adopted() []string { return withParentOnlyIn(sc.Move, sc.To, sc.From) }

// disowned returns the tables that have schema.RootColumn for nothing if the move ends now.
func (sc *scope) disowned() []string {
	if sc.Switched {
		return withParentOnlyIn(sc.Move, sc.From, sc.To)
	}
	return sc.adopted()
}

// checkDescent refuses what would need two values of schema.RootColumn in one row.
func checkDescent(m *catalog.Move, t *schema.Table) error {
	old := m.From.Table(t.Name())
	oldRoot, root := m.From.RootOf(old), m.To.RootOf(t)
	switch {
	case !hasParent(t):
	case old.Rule.Global:
		return errors.New("a global table cannot be given a parent at once; make it whole by one move, and give it the parent by another")
	case hasParent(old) && (old.Descent != t.Descent || oldRoot.Name() != root.Name() || oldRoot.Rule.Key != root.Rule.Key):
		return fmt.Errorf("its rows carry the %s of %s, by way of %s, and that would change; make it whole by one move, and give it its parent by another",
			oldRoot.Rule.Key, oldRoot.Name(), old.Descent.Parent)
	}
	return nil
}

// withRoot returns a table of the new side as it is once it has any schema.RootColumn that it needs.
func withRoot(d *schema.Database, t *schema.Table) *schema.Table {
	if !hasParent(t) || t.Key != nil {
		return t
	}
	root, definition := *d.RootType(t), *t.Definition
	root = schema.Column{
		Name: schema.RootColumn, Type: root.Type, Declared: root.Declared, Length: root.Length, Collation: root.Collation, Nullable: true, Invisible: true,
	}
	definition.Columns = append(slices.Clip(definition.Columns), root)
	return t.With(&definition)
}

func (m *mover) cluster() *catalog.Cluster {
	snapshot := m.Catalog.Current()
	return snapshot.Cluster(snapshot.Database(m.From.Name))
}

// addRoots returns catalog.ErrOvertaken if it has had to add a column, since this mover's tables then lack that.
func (m *mover) addRoots(ctx context.Context) error {
	lacking := keep(m.adopted(), func(name string) bool { return m.To.Tables[name].Key == nil })
	for _, name := range lacking {
		column := m.To.RootType(m.To.Tables[name]).DeclareRoot()
		if err := m.alter(ctx, m.tables[name], "ADD "+column, mysql.ER_DUP_FIELDNAME); err != nil {
			return err
		}
	}
	if lacking != nil {
		m.Catalog.Recheck(ctx)
		return catalog.ErrOvertaken
	}
	if m.adopted() == nil {
		return nil
	}
	return m.cluster().Fence(ctx)
}

// dropRoots follows the step Clear, after which writers leave the column alone.
func (m *mover) dropRoots(ctx context.Context) error {
	if err := m.cluster().Fence(ctx); err != nil {
		return err
	}
	for _, name := range m.disowned() {
		if err := m.alter(ctx, m.tables[name], "DROP "+schema.RootColumn, mysql.ER_CANT_DROP_FIELD_OR_KEY); err != nil {
			return err
		}
	}
	return nil
}

// alter changes the physical tables that clients use, but for those that answer with the error isDone. Statements queue behind it for a second at most.
func (sc *scope) alter(ctx context.Context, t *table, change string, isDone uint16) error {
	for _, p := range t.own.places {
		writer := sc.links[p.shard].writer
		if err := sc.CheckPrimary(ctx, writer, sc.Shards[p.shard]); err != nil {
			return err
		}
		err := exec(ctx, writer, "SET lock_wait_timeout = 1", schema.OwnStatement+" ALTER TABLE "+sc.sqlName(p)+" "+change)
		if backend.ErrorNumber(err) == mysql.ER_LOCK_WAIT_TIMEOUT {
			sleep(ctx, 5*retryPause)
			return fmt.Errorf("waiting for the transactions that use %s on %s: %w", p.name, sc.Shards[p.shard], err)
		}
		if err != nil && backend.ErrorNumber(err) != isDone {
			return fmt.Errorf("altering %s on %s: %w", p.name, sc.Shards[p.shard], err)
		}
		if err := exec(ctx, writer, sessionSettings); err != nil {
			return err
		}
	}
	return nil
}

// planAdoption puts the filling of the columns before the other tasks.
func (j *journal) planAdoption() {
	var tasks []task
	for _, name := range j.adopted() {
		tasks = append(tasks, task{adopting, name})
	}
	j.Todo, j.Cursor = slices.Concat(tasks, keep(j.Todo, func(t task) bool { return t.Verb != adopting })), ""
}

// fillRoots gives a region's rows the roots of their parents. It locks both, so it meets every write that is not committed, and waits for none.
func (rw *rowWriter) fillRoots(ctx context.Context, t *table, r region) (filled int64, err error) {
	d := t.own.Definition
	key := d.Column(t.other.Descent.Key)
	for _, p := range t.own.places {
		if err := rw.change(ctx, p, func(writer *sql.Conn) error {
			var rows, keys []tuple
			query := "SELECT " + exports(t.primary, []*schema.Column{key}) + " FROM " + rw.sqlName(p) + " FORCE INDEX (PRIMARY) WHERE " + r.condition +
				" AND NOT (" + t.own.foreignAt(p) + ") FOR UPDATE NOWAIT"
			err := scan(ctx, writer, query, func(cells []wire.Value) error {
				rows, keys = append(rows, tupleOf(t.primary, cells)), append(keys, tupleOf([]*schema.Column{key}, cells[len(t.primary):]))
				return nil
			})
			for i := 0; err == nil && i < len(rows); i += rowsPerCondition {
				end := min(len(rows), i+rowsPerCondition)
				var root string
				root, err = rw.rootSQL(ctx, t, keys[i:end])
				if err == nil {
					err = exec(ctx, writer, fmt.Sprintf("UPDATE %s FORCE INDEX (PRIMARY) SET %s = %s%s WHERE %s",
						rw.sqlName(p), schema.RootColumn, root, keepingStamps(d), conditions(t.primary, rows[i:end])[0]))
				}
			}
			filled += int64(len(rows))
			return err
		}); err != nil {
			return 0, err
		}
	}
	return filled, nil
}

// keepingStamps continues a SET, so that no column takes the time.
func keepingStamps(d *schema.Definition) (assignments string) {
	for _, column := range d.Columns {
		if column.StampsUpdates {
			assignments += fmt.Sprintf(", %s = %[1]s", sqltext.QuoteName(column.Name))
		}
	}
	return assignments
}

// rootSQL returns an expression for the root of a row that has one of some keys.
func (sc *scope) rootSQL(ctx context.Context, t *table, keys []tuple) (string, error) {
	descent := t.other.Descent
	parent, key := newSide(sc.From.Table(descent.Parent)), sqltext.QuoteName(descent.Key)
	if parent.Definition == nil {
		return "NULL", nil
	}
	primary, root := parent.Definition.Column(parent.Definition.Primary[0]), parent.Definition.Column(descent.ParentRoot)
	if primary == root {
		return key, nil
	}
	if parent.Rule.Global {
		parent.places = parent.places[:1]
	}
	keys = keep(slices.Compact(slices.Sorted(slices.Values(keys))), func(key tuple) bool { return key != "NULL\n" })
	arms, columns := map[string]bool{}, []*schema.Column{primary, root}
	for i := 0; keys != nil && i < len(parent.places); i++ {
		p := parent.places[i]
		query := "SELECT " + exports(columns) + " FROM " + sc.sqlName(p) + " WHERE " + conditions(columns[:1], keys)[0] +
			" AND NOT (" + parent.foreignAt(p) + ")"
		if err := scan(ctx, sc.links[p.shard].writer, query+shareLock, func(cells []wire.Value) error {
			literals := tupleOf(columns, cells).literals()
			if part := (schema.Part{Column: root}); cells[1].Null && root.Name != schema.RootColumn { // NULL is for rows without a parent
				placing, _ := part.Sought(root.Fit(schema.Constant{Kind: schema.Null}))
				literals[1] = part.Literal(placing)
			}
			arms[" WHEN "+literals[0]+" THEN "+literals[1]] = true
			return nil
		}); err != nil {
			return "", err
		}
	}
	return "CASE " + key + cmp.Or(strings.Join(slices.Collect(maps.Keys(arms)), ""), " WHEN NULL THEN NULL") + " END", nil
}

// shareLock ends a SELECT. Each server skips the other's comment.
const shareLock = " /*!80000 FOR SHARE */ /*M! LOCK IN SHARE MODE */ NOWAIT"
