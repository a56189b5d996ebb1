package catalog

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"shardgate/conf"
	"shardgate/internal/backend"
	"shardgate/internal/schema"
)

// Propose returns the moves that would bring the databases to a configuration, and changes nothing. trial is a fleet
// that has both its shards and the present ones. It fails for a database that could be neither moved nor reloaded.
func (c *Catalog) Propose(ctx context.Context, config *conf.Config, trial *backend.Fleet) (moves []*Move, err error) {
	others := *config
	others.Databases = nil
	for _, d := range config.Databases {
		var m *Move
		if c.trackerOf(d.Name) != nil {
			k := newSchemaTracker(newCatalog(&conf.Config{}, trial, slog.New(slog.DiscardHandler)), d, trial)
			k.fileDone = true
			if m, err = k.refresh(ctx).propose(ctx); err != nil {
				return nil, fmt.Errorf("database %s: %w", d.Name, err)
			}
		}
		if m == nil {
			others.Databases = append(others.Databases, d)
		} else {
			moves = append(moves, m)
		}
	}
	return moves, c.Try(ctx, &others, trial)
}

// propose returns nil if the file moves no row, and has the same shards.
func (s *refresh) propose(ctx context.Context) (*Move, error) {
	if err := errors.Join(s.problems()...); err != nil {
		return nil, err
	}
	if s.next.Move != nil {
		return nil, errors.New("a move is under way; RESHARD FINISH or RESHARD CANCEL ends it")
	}
	if err := s.tables.checkLostRules(); err != nil {
		return nil, err
	}
	r, target := s.next.clone(), layout{Tables: s.ofFile()}
	r.Move = &move{ID: rand.Text(), Leaving: map[string][]string{}}
	for i, m := range r.Shards {
		switch {
		case slices.ContainsFunc(s.file.Shards, func(shard conf.Shard) bool { return shard.Name == m.Name }):
			target.Shards = append(target.Shards, m)
		case i == schema.Home:
			return nil, fmt.Errorf("%s is the home shard, which has the counters, the locks and the unlisted tables; list it again, and remove another", m.Name)
		default:
			for _, b := range s.shards[m.Name].Backends() {
				r.Move.Leaving[m.Name] = append(r.Move.Leaving[m.Name], b.Address())
			}
		}
	}
	for _, shard := range s.file.Shards {
		if r.index(shard.Name) < 0 {
			target.Shards = append(target.Shards, member{Name: shard.Name, Number: r.Numbered})
			r.Numbered++
		}
	}
	for name, p := range target.Tables {
		if recorded := r.Tables[name]; recorded.Split == p.Split {
			p.Months = recorded.Months
		} else if err := s.rows.countMonths(ctx, &p); err != nil {
			return nil, err
		}
		target.Tables[name] = p
	}
	target.Entries = entriesOver(target.Shards)
	r.Move.Other = target
	m, err := s.describe(r)
	if err != nil || len(m.clientTables()) == 0 && m.From.All == m.To.All {
		return nil, err
	}
	for name, p := range target.Tables {
		t := m.To.Tables[name]
		if t.Definition != nil && t.Key == nil && t.Descent.Parent != "" { // the mover adds the column
			p.KeyKind = m.To.RootType(t).KeyKind()
			target.Tables[name] = p
		}
		for _, key := range slices.DeleteFunc(t.KeyColumns(), func(key *schema.Column) bool { return key == nil }) {
			if refusal, err := s.rows.checkCollation(ctx, key); refusal != nil || err != nil {
				return nil, cmp.Or(refusal, err)
			}
			p.KeyKind = keyKinds(t)
			target.Tables[name] = p
		}
	}
	return m, s.checkNewcomers(ctx, m)
}

// checkLostRules keeps a misspelt rule from being taken for a request to make its table whole.
func (tp *tablePlanner) checkLostRules() error {
	var faults []error
	for _, name := range slices.Sorted(maps.Keys(tp.next.Tables)) {
		refusal, err := tp.lacksRule(name, tp.next.Tables[name])
		if err = cmp.Or(refusal, err); err != nil {
			faults = append(faults, fmt.Errorf("table %s: %w", name, err))
		}
	}
	return errors.Join(faults...)
}

// Newcomers returns the shards that join.
func (m *Move) Newcomers() (shards []*backend.Shard) {
	for i, shard := range m.Shards {
		if !m.From.All.Has(i) {
			shards = append(shards, shard)
		}
	}
	return shards
}

func (cs *census) checkNewcomers(ctx context.Context, m *Move) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	for _, shard := range m.Newcomers() {
		r, name, err := readRecord(ctx, shard.Primary())
		if err == nil {
			cs.traits[shard.Name], err = readTraits(ctx, shard)
		}
		if err != nil {
			return fmt.Errorf("%s cannot be used: %w", shard, err)
		}
		if r != nil && (r.Cluster != m.record.Cluster || name != shard.Name) {
			return fmt.Errorf("the DSN of %s leads to a database that is shard %s already; give it an empty one", shard, name)
		}
		if err := cs.checkTraits(shard, cs.leader()); err != nil {
			return err
		}
	}
	return nil
}
