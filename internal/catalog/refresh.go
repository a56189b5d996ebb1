package catalog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/schema"
)

// A refresh is one look at a database's shards, and what follows from it. It changes nothing.
type refresh struct {
	*schemaTracker
	copies map[string]*record // of the shards that are up; nil for one that has none
	down   map[string]error
	barred map[string]bool                      // those of down that no statement may use
	traits map[string]*traits                   // of the shards that have answered
	names  map[*backend.Shard]map[string]string // the tables of each shard that has been asked

	outlines map[string]map[string]*outline // by shard, then by name in lower case
	doubted  []*backend.Shard               // an epoch behind, though they took no part in its change
	spread   map[string]string              // for tables without a rule: another shard than home that holds a part

	stored      *record // the latest
	next        *record // as it should be
	fileApplies bool    // next has all the file's rules
	contents    *contents
	intents     intentRows
	database    *schema.Database
	profile     *Profile
	move        *Move
	lacks       string // a shard that the record has, and the file does not

	err      error    // why there is no result
	faults   []error  // what the operator must put right
	waiting  bool     // for a shard that is down
	deferred []string // the tables whose new rules wait for it
}

func (k *schemaTracker) refresh(ctx context.Context) *refresh {
	s := &refresh{
		schemaTracker: k, copies: map[string]*record{}, down: map[string]error{}, barred: map[string]bool{}, traits: map[string]*traits{},
		names: map[*backend.Shard]map[string]string{}, outlines: map[string]map[string]*outline{}, spread: map[string]string{},
	}
	for _, step := range []func(context.Context) error{s.readCopies, s.planShards, s.readContents, s.planTables, s.planMove, s.checkBehind} {
		if s.err = step(ctx); s.err != nil {
			if _, isFault := errors.AsType[fault](s.err); isFault {
				s.faults = append(s.faults, s.err)
			}
			break
		}
	}
	return s
}

func (s *refresh) readCopies(ctx context.Context) error {
	var mu sync.Mutex
	var group guard.Group
	for name, shard := range s.shards {
		group.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, probeTimeout)
			defer cancel()
			r, recordedName, err := readRecord(ctx, shard.Primary())
			if r != nil && recordedName != name {
				err = fault{fmt.Errorf("the DSN of %s leads to shard %s; correct the DSN", shard, recordedName)}
			}
			var found *traits
			if err == nil {
				found, err = readTraits(ctx, shard)
			}
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				s.down[name], s.barred[name] = err, s.knownBarred[name]
				s.waiting = s.waiting || s.barred[name]
			} else {
				s.copies[name], s.traits[name] = r, found
			}
		})
	}
	group.Wait()
	for _, member := range s.file.Shards {
		s.judgeCopy(s.shards[member.Name])
	}
	if len(s.copies) == 0 {
		return errors.New("none of its shards can be reached")
	}
	return nil
}

func (s *refresh) judgeCopy(shard *backend.Shard) {
	err, r := s.down[shard.Name], s.copies[shard.Name]
	_, isFault := errors.AsType[fault](err)
	switch number := backend.ErrorNumber(err); {
	case isFault:
		s.faults = append(s.faults, err)
	case errors.Is(err, backend.ErrParameter):
		s.faults = append(s.faults, fmt.Errorf("%s: %w", shard, err))
	case number == mysql.ER_BAD_DB_ERROR:
		s.faults = append(s.faults, fmt.Errorf("%s: the database does not exist; create it, or correct the DSN", shard))
	case number == mysql.ER_ACCESS_DENIED_ERROR || number == mysql.ER_DBACCESS_DENIED_ERROR || number == mysql.ER_TABLEACCESS_DENIED_ERROR:
		s.faults = append(s.faults, fmt.Errorf("%s: the account cannot use the database; "+
			"check its password and grants, and that the database exists: %w", shard, err))
	case r == nil:
	case s.stored != nil && r.Cluster != s.stored.Cluster || s.basis != nil && r.Cluster != s.basis.record.Cluster:
		s.exclude(shard, fmt.Errorf("the DSN of %s leads to a shard of another cluster than the others; correct the DSN", shard))
	case s.stored == nil || r.isAfter(s.stored):
		s.stored = r
	}
}

// exclude treats a shard as down, because of a fault.
func (s *refresh) exclude(shard *backend.Shard, err error) {
	delete(s.copies, shard.Name)
	s.down[shard.Name] = err
	s.faults = append(s.faults, err)
}

// bar is exclude for a shard that may pass the check which connections make.
func (s *refresh) bar(shard *backend.Shard, err error) {
	s.exclude(shard, err)
	s.barred[shard.Name] = true
}

// planShards settles which shards the database has.
func (s *refresh) planShards(ctx context.Context) error {
	if s.basis != nil && (s.stored == nil || s.basis.record.isAfter(s.stored)) {
		s.stored = s.basis.record // the shards that have it are down, or have lost it
	}
	if s.stored == nil {
		s.next = newRecord()
	} else {
		s.next = s.stored.clone()
	}
	for _, m := range s.next.Shards {
		shard := s.shards[m.Name]
		if shard == nil {
			s.lacks = m.Name
			return fault{fmt.Errorf("database %s: the file lacks shard %s, which would strand its rows of %s; "+
				"if a move has added it, give this proxy the new file; remove shards only by RESHARD",
				s.file.Name, m.Name, s.next.tablesOn(m.Name))}
		}
		if r, up := s.copies[m.Name]; up && r == nil && !m.Pending {
			s.exclude(shard, fmt.Errorf("the DSN of %s leads to a database without the shard's record; "+
				"correct the DSN, or restore the shard from a newer backup that has the %s tables", shard, schema.OwnPrefix))
		}
	}
	for _, shard := range s.file.Shards {
		if s.next.index(shard.Name) < 0 && s.heedsFile() {
			s.next.Shards = append(s.next.Shards, member{Name: shard.Name, Number: s.next.Numbered, Pending: true})
			s.next.Numbered++
		}
	}
	maps.DeleteFunc(s.copies, func(name string, _ *record) bool { return s.next.index(name) < 0 })
	maps.DeleteFunc(s.down, func(name string, _ error) bool { return s.next.index(name) < 0 })
	s.findUnlike()
	s.findOutdated(ctx)
	for _, r := range s.copies {
		if r != nil && r.Epoch < s.next.Epoch { // it may have gone its own way, and proxies watch for a revision that rises
			s.next.Revision = max(s.next.Revision, r.Revision+1)
		}
	}
	return s.needsSomeShard()
}

func (s *refresh) needsSomeShard() error {
	if len(s.copies) == 0 {
		return errors.New("none of its shards can be used")
	}
	return nil
}

// heedsFile reports whether the file may change the record.
func (s *refresh) heedsFile() bool { return !s.fileDone && s.next.Move == nil }

// up returns the shards that can be reached, in the record's order.
func (s *refresh) up() (shards []*backend.Shard) {
	for _, m := range s.next.Shards {
		if _, ok := s.copies[m.Name]; ok {
			shards = append(shards, s.shards[m.Name])
		}
	}
	return shards
}

// leader is the shard on which changes to the record take turns.
func (s *refresh) leader() *backend.Shard { return s.up()[0] }

// seesAll reports whether every shard that may have been given rows is up.
func (s *refresh) seesAll() bool {
	return !slices.ContainsFunc(s.next.Shards, func(m member) bool { return !m.Pending && s.down[m.Name] != nil })
}

func (s *refresh) mayRecord() bool {
	home := s.next.Shards[schema.Home]
	return home.Pending || s.down[home.Name] == nil
}

func (s *refresh) needsRecording(mode syncMode) bool {
	if s.err != nil || mode == dryRun || mode == start && s.faults != nil || !s.mayRecord() {
		return false
	}
	behind := func(r *record) bool { return r == nil || r.Revision < s.next.Revision }
	return mode == announce || !reflect.DeepEqual(s.next, s.stored) || slices.ContainsFunc(slices.Collect(maps.Values(s.copies)), behind)
}

// isStillAsRead reports whether a shard's record is still the one that the refresh saw.
func (s *refresh) isStillAsRead(ctx context.Context, shard *backend.Shard) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	r, _, err := readRecord(ctx, shard.Primary())
	return err == nil && reflect.DeepEqual(r, s.copies[shard.Name])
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
		if err := createOwnTables(ctx, shard); err != nil {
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
	all := slices.Concat(s.faults, s.intents.abandoned)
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
