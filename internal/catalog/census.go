package catalog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/conf"
	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/schema"
)

// A census is which of a database's shards are up, which record each has, and which they should all have.
type census struct {
	*schemaTracker

	copies  map[string]*record // of the shards that are up; nil for one that has none
	down    map[string]error
	barred  map[string]bool    // those of down that no statement may use
	traits  map[string]*traits // of the shards that have answered
	doubted []*backend.Shard   // an epoch behind, though they took no part in its change
	lacks   string             // a shard that the record has, and the file does not

	migrated, unmigrated []*backend.Shard
	formats              map[string]int // of the unmigrated
	unfinished           []error        // why some could not be migrated

	stored *record // the latest
	next   *record // as it should be

	faults  []error // what the operator must put right
	waiting bool    // for a shard that is down
}

func (cs *census) readCopies(ctx context.Context) error {
	var mu sync.Mutex
	var group guard.Group
	for name, shard := range cs.shards {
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
				cs.down[name], cs.barred[name] = err, cs.knownBarred[name]
				cs.waiting = cs.waiting || cs.barred[name]
			} else {
				cs.copies[name], cs.traits[name] = r, found
			}
		})
	}
	group.Wait()
	for _, member := range cs.file.Shards {
		cs.judgeCopy(cs.shards[member.Name])
	}
	if len(cs.copies) == 0 {
		return errors.New("none of its shards can be reached")
	}
	return nil
}

func (cs *census) judgeCopy(shard *backend.Shard) {
	err, r := cs.down[shard.Name], cs.copies[shard.Name]
	_, isFault := errors.AsType[fault](err)
	switch number := backend.ErrorNumber(err); {
	case isFault:
		cs.faults = append(cs.faults, err)
	case errors.Is(err, backend.ErrParameter):
		cs.faults = append(cs.faults, fmt.Errorf("%s: %w", shard, err))
	case number == mysql.ER_BAD_DB_ERROR:
		cs.faults = append(cs.faults, fmt.Errorf("%s: the database does not exist; create it, or correct the DSN", shard))
	case number == mysql.ER_ACCESS_DENIED_ERROR || number == mysql.ER_DBACCESS_DENIED_ERROR || number == mysql.ER_TABLEACCESS_DENIED_ERROR:
		cs.faults = append(cs.faults, fmt.Errorf("%s: the account cannot use the database; "+
			"check its password and grants, and that the database exists: %w", shard, err))
	case r == nil:
	case cs.stored != nil && r.Cluster != cs.stored.Cluster || cs.basis != nil && r.Cluster != cs.basis.record.Cluster:
		cs.exclude(shard, fmt.Errorf("the DSN of %s leads to a shard of another cluster than the others; correct the DSN", shard))
	case cs.stored == nil || r.isAfter(cs.stored):
		cs.stored = r
	}
}

// exclude treats a shard as down, because of a fault.
func (cs *census) exclude(shard *backend.Shard, err error) {
	delete(cs.copies, shard.Name)
	cs.down[shard.Name] = err
	cs.faults = append(cs.faults, err)
}

// bar is exclude for a shard that may pass the check which connections make.
func (cs *census) bar(shard *backend.Shard, err error) {
	cs.exclude(shard, err)
	cs.barred[shard.Name] = true
}

// planShards settles which shards the database has.
func (cs *census) planShards(ctx context.Context) error {
	if cs.basis != nil && (cs.stored == nil || cs.basis.record.isAfter(cs.stored)) {
		cs.stored = cs.basis.record // the shards that have it are down, or have lost it
	}
	if cs.stored == nil {
		cs.next = newRecord()
	} else {
		cs.next = cs.stored.clone()
	}
	for _, m := range cs.next.Shards {
		shard := cs.shards[m.Name]
		if shard == nil {
			cs.lacks = m.Name
			return fault{fmt.Errorf("database %s: the file lacks shard %s, which would strand its rows of %s; "+
				"if a move has added it, give this proxy the new file; remove shards only by RESHARD",
				cs.file.Name, m.Name, cs.next.tablesOn(m.Name))}
		}
		if r, up := cs.copies[m.Name]; up && r == nil && !m.Pending {
			cs.exclude(shard, fmt.Errorf("the DSN of %s leads to a database without the shard's record; "+
				"correct the DSN, or restore the shard from a newer backup that has the %s tables", shard, schema.OwnPrefix))
		}
	}
	for _, shard := range cs.file.Shards {
		if cs.next.index(shard.Name) < 0 && cs.heedsFile() {
			cs.next.Shards = append(cs.next.Shards, member{Name: shard.Name, Number: cs.next.Numbered, Pending: true})
			cs.next.Numbered++
		}
	}
	cs.sortByFormat()
	maps.DeleteFunc(cs.copies, func(name string, _ *record) bool { return cs.next.index(name) < 0 })
	maps.DeleteFunc(cs.down, func(name string, _ error) bool { return cs.next.index(name) < 0 })
	cs.findUnlike()
	cs.findOutdated(ctx)
	for _, r := range cs.copies {
		if r != nil && r.Epoch < cs.next.Epoch { // it may have gone its own way, and proxies watch for a revision that rises
			cs.next.Revision = max(cs.next.Revision, r.Revision+1)
		}
	}
	return cs.needsSomeShard()
}

func (cs *census) needsSomeShard() error {
	if len(cs.copies) == 0 {
		return errors.New("none of its shards can be used")
	}
	return nil
}

// heedsFile reports whether the file may change the record.
func (cs *census) heedsFile() bool { return !cs.fileDone && cs.next.Move == nil }

func (cs *census) wanted() map[string]placement {
	if !cs.heedsFile() {
		return cs.next.Tables
	}
	return cs.ofFile()
}

func (cs *census) ofFile() map[string]placement {
	all := map[string]placement{}
	for _, t := range cs.file.Tables {
		all[strings.ToLower(t.Name)] = placementOf(t, &cs.file, cs.next.Shards[schema.Home].Name)
	}
	return all
}

func (cs *census) isInFile(name string) bool {
	return slices.ContainsFunc(cs.file.Tables, func(t conf.Table) bool { return strings.ToLower(t.Name) == name })
}

// up returns the shards that can be reached, in the record's order.
func (cs *census) up() (shards []*backend.Shard) {
	for _, m := range cs.next.Shards {
		if _, ok := cs.copies[m.Name]; ok {
			shards = append(shards, cs.shards[m.Name])
		}
	}
	return shards
}

// leader is the shard on which changes to the record take turns.
func (cs *census) leader() *backend.Shard { return cs.up()[0] }

// seesAll reports whether every shard that may have been given rows is up.
func (cs *census) seesAll() bool {
	return !slices.ContainsFunc(cs.next.Shards, func(m member) bool { return !m.Pending && cs.down[m.Name] != nil })
}

func (cs *census) mayRecord() bool {
	home := cs.next.Shards[schema.Home]
	return home.Pending || cs.down[home.Name] == nil
}

// isStillAsRead reports whether a shard's record is still the one that the refresh saw.
func (cs *census) isStillAsRead(ctx context.Context, shard *backend.Shard) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	r, _, err := readRecord(ctx, shard.Primary())
	return err == nil && reflect.DeepEqual(r, cs.copies[shard.Name])
}
