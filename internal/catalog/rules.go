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

// planTables settles each table's placement, and builds the database from it.
func (s *refresh) planTables(ctx context.Context) error {
	d := &schema.Database{Name: s.file.Name, Tables: map[string]*schema.Table{}, Programs: s.contents.programs, Locked: s.contents.locked, Schemas: s.contents.schemas}
	for i, m := range s.next.Shards {
		d.Shards = append(d.Shards, m.Name)
		d.All.Add(i)
	}
	d.FoldsNames = s.traits[s.leader().Name].foldsNames
	s.database, s.fileApplies = d, true
	wanted := s.wanted()
	names := slices.Concat(slices.Collect(maps.Keys(wanted)), slices.Collect(maps.Keys(s.next.Tables)), s.contents.names(d.Shards[schema.Home]))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if err := s.planTable(ctx, name, wanted[name]); err != nil {
			return fmt.Errorf("table %s: %w", name, err)
		}
	}
	if err := s.hideParts(d); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(s.next.Tables)) {
		if t := d.Tables[name]; t != nil && t.Definition != nil && t.Unusable == nil {
			if err := s.validate(ctx, name, t); err != nil {
				return fmt.Errorf("table %s: %w", name, err)
			}
		}
	}
	s.checkAlike()
	if err := s.checkRuleless(ctx); err != nil {
		return err
	}
	s.contents.disableViews(d)
	return s.enrol(ctx)
}

func (s *refresh) wanted() map[string]placement {
	if !s.heedsFile() {
		return s.next.Tables
	}
	return s.ofFile()
}

func (s *refresh) ofFile() map[string]placement {
	all := map[string]placement{}
	for _, t := range s.file.Tables {
		all[strings.ToLower(t.Name)] = placementOf(t, s.file.Shards, s.next.Shards[schema.Home].Name)
	}
	return all
}

// planTable moves a table's recorded placement to the wanted one, if that strands no row.
// The zero placement is that of an unlisted table.
func (s *refresh) planTable(ctx context.Context, name string, wanted placement) error {
	recorded := s.next.Tables[name]
	keeps := recorded.keeps(wanted.location)
	if keeps {
		wanted.KeyKind, wanted.Months = recorded.KeyKind, recorded.Months
	}
	if err := s.countMonths(ctx, &wanted); err != nil {
		return err
	}
	t, err := s.table(name, wanted)
	if err != nil || reflect.DeepEqual(wanted, recorded) {
		s.database.Tables[name] = t
		return err
	}
	var refusal error
	if !keeps {
		refusal, err = s.lacksRule(name, recorded)
	}
	switch {
	case keeps || refusal != nil || err != nil:
	case wanted.Split != split{} || recorded.Split != split{}:
		refusal, err = s.checkSplit(ctx, name, t, recorded, wanted)
	case recorded.isHome():
		refusal, err = s.checkFirstRule(ctx, name, t)
	default:
		refusal, err = s.checkEmpty(ctx, name, recorded, wanted)
	}
	switch {
	case err != nil:
		return err
	case refusal != nil:
		s.disableTable(t, refusal)
		s.fileApplies = false
	case !s.seesAll():
		s.waiting, s.fileApplies, s.deferred = true, false, append(s.deferred, name)
		t.Unusable = wire.Errorf(mysql.ER_CONNECT_TO_FOREIGN_DATA_SOURCE, "The new rule for table %s takes effect once every shard is up", name)
	case reflect.DeepEqual(wanted, placement{}):
		delete(s.next.Tables, name)
	default:
		if t.Key != nil && !keeps {
			wanted.KeyKind = keyKinds(t)
		}
		s.next.Tables[name] = wanted
	}
	s.database.Tables[name] = t
	return nil
}

func (s *refresh) table(name string, p placement) (*schema.Table, error) {
	t, err := s.placed(name, p, s.database)
	if err != nil {
		return nil, err
	}
	return t.With(s.contents.definition(name, t, s.database)), nil
}

// placed returns a table that has yet to be defined.
func (s *refresh) placed(name string, p placement, d *schema.Database) (*schema.Table, error) {
	rule, over := p.rule(name)
	key := fmt.Sprint(p.Global, p.Shard, p.Algorithm, p.VirtualNodes, p.Split, p.Months, p.Ranges, p.Over, d.Shards, d.All)
	if s.routers[key] == nil {
		t, err := schema.NewTable(rule, over, d)
		if err != nil {
			return nil, err
		}
		s.routers[key] = t
	}
	t := *s.routers[key]
	t.Rule = rule
	return &t, nil
}

func (s *refresh) disableTable(t *schema.Table, reason error) {
	if !slices.Contains(s.intents.tables, strings.ToLower(t.Name())) { // or no proxy could start, to complete the change
		s.faults = append(s.faults, fmt.Errorf("table %s.%s: %w", s.file.Name, t.Name(), reason))
	}
	t.Unusable = reason
	if wire.Code(reason) == 0 {
		t.Unusable = wire.Errorf(mysql.ER_CRASHED_ON_USAGE, "Table %s cannot be used: %v", t.Name(), reason)
	}
}

// validate checks a listed table's definition, and its rows if its key is not of the recorded kind.
func (s *refresh) validate(ctx context.Context, name string, t *schema.Table) error {
	refusal := t.Validate(s.database)
	p := s.next.Tables[name]
	var err error
	for _, key := range t.KeyColumns() {
		if refusal == nil && err == nil {
			refusal, err = s.checkCollation(ctx, key)
		}
	}
	if refusal == nil && err == nil && t.Key != nil && p.KeyKind != keyKinds(t) {
		refusal, err = s.checkRows(ctx, name, t, s.up())
		if refusal == nil && s.seesAll() {
			p.KeyKind = keyKinds(t)
			s.next.Tables[name] = p
		} else if refusal == nil && p.KeyKind != "" {
			refusal = errors.New("its key has changed type, and a shard is down, so its rows cannot be checked")
		}
	}
	if refusal != nil {
		s.disableTable(t, refusal)
	}
	return err
}

// enrol admits the pending shards that are up and hold only rows that belong there.
func (s *refresh) enrol(ctx context.Context) error {
	for i := range s.next.Shards {
		m := &s.next.Shards[i]
		if m.Pending && s.down[m.Name] == nil && !s.mayRecord() {
			s.down[m.Name] = errors.New("it is new, and can join only while the home shard is up")
		}
		if m.Pending && s.down[m.Name] == nil {
			if err := s.checkShard(ctx, s.shards[m.Name]); err != nil {
				return err
			}
		}
		m.Pending = m.Pending && s.down[m.Name] != nil
		s.waiting = s.waiting || m.Pending
	}
	return s.needsSomeShard()
}

// checkShard checks a shard that joins late against the rules that were recorded without it.
func (s *refresh) checkShard(ctx context.Context, shard *backend.Shard) error {
	if s.stored == nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(s.stored.Tables)) {
		t := s.database.Tables[name]
		if t == nil || t.Unusable != nil {
			continue
		}
		refusal, err := s.checkRows(ctx, name, t, slices.Compact([]*backend.Shard{s.leader(), shard}))
		if err != nil {
			return err
		}
		if refusal != nil {
			s.exclude(shard, fmt.Errorf("table %s.%s: %w", s.file.Name, t.Name(), refusal))
			break
		}
	}
	return nil
}
