package catalog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// A tablePlanner builds the database from the record, the file's rules and the tables that the shards have.
type tablePlanner struct {
	*inventory
	rows *rowChecker

	database    *schema.Database
	spread      map[string]string // for tables without a rule: another shard than home that holds a part
	fileApplies bool              // the next record has all the file's rules
	deferred    []string          // the tables whose new rules wait for a shard that is down
}

// planTables settles each table's placement, and builds the database from it.
func (tp *tablePlanner) planTables(ctx context.Context) error {
	d := &schema.Database{
		Name: tp.file.Name, Tables: map[string]*schema.Table{}, Programs: tp.contents.programs, Locked: tp.contents.locked, Schemas: tp.contents.schemas,
	}
	for i, m := range tp.next.Shards {
		d.Shards = append(d.Shards, m.Name)
		d.All.Add(i)
	}
	d.FoldsNames = tp.traits[tp.leader().Name].foldsNames
	tp.database, tp.fileApplies = d, true
	wanted := tp.wanted()
	names := slices.Concat(slices.Collect(maps.Keys(wanted)), slices.Collect(maps.Keys(tp.next.Tables)), tp.contents.names(d.Shards[schema.Home]))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if err := tp.planTable(ctx, name, wanted[name]); err != nil {
			return fmt.Errorf("table %s: %w", name, err)
		}
	}
	if err := tp.hideParts(d); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(tp.next.Tables)) {
		if t := d.Tables[name]; t != nil && t.Definition != nil && t.Unusable == nil {
			if err := tp.validate(ctx, name, t); err != nil {
				return fmt.Errorf("table %s: %w", name, err)
			}
		}
	}
	tp.checkAlike()
	if err := tp.checkRuleless(ctx); err != nil {
		return err
	}
	tp.contents.disableViews(d)
	return tp.enrol(ctx)
}

// planTable moves a table's recorded placement to the wanted one, if that strands no row.
// The zero placement is that of an unlisted table.
func (tp *tablePlanner) planTable(ctx context.Context, name string, wanted placement) error {
	recorded := tp.next.Tables[name]
	keeps := recorded.keeps(wanted.location)
	if keeps {
		wanted.KeyKind, wanted.Months = recorded.KeyKind, recorded.Months
	}
	if err := tp.rows.countMonths(ctx, &wanted); err != nil {
		return err
	}
	t, err := tp.table(name, wanted)
	if err != nil || reflect.DeepEqual(wanted, recorded) {
		tp.database.Tables[name] = t
		return err
	}
	var refusal error
	if !keeps {
		refusal, err = tp.lacksRule(name, recorded)
	}
	switch {
	case keeps || refusal != nil || err != nil:
	case t.Definition != nil && wanted.Descent != recorded.Descent && (recorded.Descent != descent{} || t.Key == nil):
		refusal = errors.New("it exists, and the file changes its parent or the key of its root, which its rows must carry; " +
			"serve it by its present rule, and then move it with RESHARD")
	case wanted.Split != split{} || recorded.Split != split{}:
		refusal, err = tp.checkSplit(ctx, name, t, recorded, wanted)
	case recorded.isHome():
		refusal, err = tp.checkFirstRule(ctx, name, t)
	default:
		refusal, err = tp.rows.checkEmpty(ctx, name, recorded, wanted)
	}
	switch {
	case err != nil:
		return err
	case refusal != nil:
		tp.disableTable(t, refusal)
		tp.fileApplies = false
	case !tp.seesAll():
		tp.waiting, tp.fileApplies, tp.deferred = true, false, append(tp.deferred, name)
		t.Unusable = wire.Errorf(mysql.ER_CONNECT_TO_FOREIGN_DATA_SOURCE, "The new rule for table %s takes effect once every shard is up", name)
	case reflect.DeepEqual(wanted, placement{}):
		delete(tp.next.Tables, name)
	default:
		if t.Key != nil && !keeps {
			wanted.KeyKind = keyKinds(t)
		}
		tp.next.Tables[name] = wanted
	}
	tp.database.Tables[name] = t
	return nil
}

func (tp *tablePlanner) table(name string, p placement) (*schema.Table, error) {
	t, err := tp.placed(name, p, tp.database)
	if err != nil {
		return nil, err
	}
	return t.With(tp.contents.definition(name, t, tp.database)), nil
}

// placed returns a table that has yet to be defined.
func (tp *tablePlanner) placed(name string, p placement, d *schema.Database) (*schema.Table, error) {
	rule, over := p.rule(name)
	key := fmt.Sprint(p.Global, p.Shard, p.Algorithm, p.VirtualNodes, p.Split, p.Months, p.Ranges, p.Over, d.Shards, d.All)
	if tp.routers[key] == nil {
		t, err := schema.NewTable(rule, over, d)
		if err != nil {
			return nil, err
		}
		tp.routers[key] = t
	}
	t := *tp.routers[key]
	t.Rule, t.Descent = rule, schema.Descent{Parent: p.Descent.Parent, Key: p.Descent.Key, ParentRoot: p.Descent.ParentRoot}
	return &t, nil
}

func (tp *tablePlanner) disableTable(t *schema.Table, reason error) {
	if !slices.Contains(tp.intents.tables, strings.ToLower(t.Name())) { // or no proxy could start, to complete the change
		tp.faults = append(tp.faults, fmt.Errorf("table %s.%s: %w", tp.file.Name, t.Name(), reason))
	}
	t.Unusable = reason
	if wire.Code(reason) == 0 {
		t.Unusable = wire.Errorf(mysql.ER_CRASHED_ON_USAGE, "Table %s cannot be used: %v", t.Name(), reason)
	}
}

// validate checks a listed table's definition, and its rows if its key is not of the recorded kind.
func (tp *tablePlanner) validate(ctx context.Context, name string, t *schema.Table) error {
	refusal := t.Validate(tp.database)
	p := tp.next.Tables[name]
	var err error
	for _, key := range t.KeyColumns() {
		if refusal == nil && err == nil {
			refusal, err = tp.rows.checkCollation(ctx, key)
		}
	}
	if refusal == nil && err == nil && t.Key != nil && p.KeyKind != keyKinds(t) {
		refusal, err = tp.rows.checkRows(ctx, name, t, tp.up())
		if refusal == nil && tp.seesAll() {
			p.KeyKind = keyKinds(t)
			tp.next.Tables[name] = p
		} else if refusal == nil && p.KeyKind != "" {
			refusal = errors.New("its key has changed type, and a shard is down, so its rows cannot be checked")
		}
	}
	if refusal != nil {
		tp.disableTable(t, refusal)
	}
	return err
}

// enrol admits the pending shards that are up and hold only rows that belong there.
func (tp *tablePlanner) enrol(ctx context.Context) error {
	for i := range tp.next.Shards {
		m := &tp.next.Shards[i]
		if m.Pending && tp.down[m.Name] == nil && !tp.mayRecord() {
			tp.down[m.Name] = errors.New("it is new, and can join only while the home shard is up")
		}
		if m.Pending && tp.down[m.Name] == nil {
			if err := tp.checkShard(ctx, tp.shards[m.Name]); err != nil {
				return err
			}
		}
		m.Pending = m.Pending && tp.down[m.Name] != nil
		tp.waiting = tp.waiting || m.Pending
	}
	return tp.needsSomeShard()
}

// checkShard checks a shard that joins late against the rules that were recorded without it.
func (tp *tablePlanner) checkShard(ctx context.Context, shard *backend.Shard) error {
	if tp.stored == nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(tp.stored.Tables)) {
		t := tp.database.Tables[name]
		if t == nil || t.Unusable != nil {
			continue
		}
		refusal, err := tp.rows.checkRows(ctx, name, t, slices.Compact([]*backend.Shard{tp.leader(), shard}))
		if err != nil {
			return err
		}
		if refusal != nil {
			tp.exclude(shard, fmt.Errorf("table %s.%s: %w", tp.file.Name, t.Name(), refusal))
			break
		}
	}
	return nil
}
