package catalog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"shardgate/internal/backend"
)

// A refresh is one look at a database's shards, and what follows from it. Taking it changes nothing.
type refresh struct {
	*inventory
	rows   *rowChecker
	tables *tablePlanner
	move   *Move
	builds []Build
	err    error // why there is no result
}

func (k *schemaTracker) refresh(ctx context.Context) *refresh {
	shards := &census{schemaTracker: k, copies: map[string]*record{}, down: map[string]error{}, barred: map[string]bool{}, traits: map[string]*traits{}}
	found := &inventory{census: shards, outlines: map[string]map[string]*outline{}}
	rows := &rowChecker{census: shards, names: map[*backend.Shard]map[string]string{}, probed: map[[2]string]bool{}}
	s := &refresh{inventory: found, rows: rows, tables: &tablePlanner{inventory: found, rows: rows, spread: map[string]string{}}}
	steps := []func(context.Context) error{
		s.readCopies, s.planShards, s.readContents, s.tables.planTables, s.planMove, s.checkBehind, s.planIndexes, s.noteLeftOut,
	}
	for _, step := range steps {
		if s.err = step(ctx); s.err != nil {
			if _, isFault := errors.AsType[fault](s.err); isFault {
				s.faults = append(s.faults, s.err)
			}
			break
		}
	}
	return s
}

// mayChangeShards reports whether the refresh may be acted on.
func (s *refresh) mayChangeShards(mode syncMode) bool {
	isBarredByMode := mode == dryRun || mode == start && s.faults != nil
	return s.err == nil && !isBarredByMode
}

func (s *refresh) needsRecording(mode syncMode) bool {
	if !s.mayChangeShards(mode) || !s.mayRecord() {
		return false
	}
	behind := func(r *record) bool { return r == nil || r.Revision < s.next.Revision }
	return mode == announce || !reflect.DeepEqual(s.next, s.stored) || slices.ContainsFunc(slices.Collect(maps.Values(s.copies)), behind)
}

// store writes the record to the shards that are up. A new shard is first given a record
// in which it is pending, so that a crash never leaves a member without one.
func (s *refresh) store(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	first := s.next.clone()
	var joining []*backend.Shard
	for _, shard := range s.up() {
		if s.copies[shard.Name] == nil {
			first.Shards[first.index(shard.Name)].Pending = true
			joining = append(joining, shard)
		}
	}
	for _, shard := range joining {
		if err := createOwnTables(ctx, shard.Control(), shard); err != nil {
			return fmt.Errorf("creating the proxy's tables on %s: %w", shard, err)
		}
	}
	if joining != nil {
		s.next.Revision++
		s.revision.Store(s.next.Revision)
	}
	for i, shard := range append(joining, s.up()...) {
		r := s.next
		if i < len(joining) {
			r = first
		}
		if err := r.write(ctx, shard.Control(), shard); err != nil {
			return fmt.Errorf("storing the record on %s: %w", shard, err)
		}
	}
	return nil
}

func (s *refresh) problems() []error {
	all := slices.Concat(s.faults, s.unfinished, s.intents.abandoned)
	for _, member := range s.file.Shards {
		if err := s.down[member.Name]; err != nil && !slices.Contains(all, err) {
			all = append(all, fmt.Errorf("%s cannot be reached: %w", s.shards[member.Name], err))
		}
	}
	if s.err != nil && !slices.Contains(all, s.err) {
		all = append(all, fmt.Errorf("database %s: %w", s.file.Name, s.err))
	}
	return all
}
