package reshard

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// startFollowing reads the binary logs from the saved positions. If one of those is of no use, it starts
// from now, and has all tables verified, which finds what has changed meanwhile, or what a failover has lost of the copies.
func (m *mover) startFollowing(ctx context.Context) error {
	followed := m.links.distinct()
	for _, l := range followed {
		if usable, err := l.canResume(ctx, m.Positions[l.backends[0].Shard.Name]); err != nil {
			return err
		} else if !usable {
			if err := m.startAfresh(ctx, followed); err != nil {
				return err
			}
			break
		}
	}
	watches := m.watches()
	for _, l := range followed {
		f := &follower{link: l, nonce: m.nonce, watches: map[[2]string]*watch{}}
		for p, w := range watches {
			if m.links[p.shard] == l {
				f.watches[[2]string{strings.ToLower(m.Shards[p.shard].Primary().Schema), strings.ToLower(p.name)}] = w
			}
		}
		m.followers = append(m.followers, f)
		if err := f.begin(ctx, m.Positions[l.backends[0].Shard.Name]); err != nil {
			return explainDenial(l, err)
		}
	}
	m.changed = changes{}
	return nil
}

func (m *mover) stopFollowing() {
	var closing guard.Group
	for _, f := range m.followers {
		if f.syncer != nil {
			closing.Go(f.syncer.Close)
		}
	}
	closing.Wait()
}

func explainDenial(l *link, err error) error {
	if e, ok := errors.AsType[*mysql.MyError](err); ok && slices.Contains([]uint16{mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR, mysql.ER_ACCESS_DENIED_ERROR}, e.Code) {
		return failf("the account of %s cannot read the binary log; grant it REPLICATION SLAVE: %w", l.backends[0], err)
	}
	return err
}

func (m *mover) watches() map[place]*watch {
	all := map[place]*watch{}
	for name, t := range m.From.Tables {
		if t.Definition == nil {
			continue
		}
		if w := (&watch{t.Definition.Columns, m.reactionsTo(name, t)}); w.reactions != nil || t.Moving {
			for _, p := range newSide(t).places {
				if all[p] = w; t.Rule.Global && p.shard != schema.Home { // the home shard's copy stands for all
					all[p] = &watch{}
				}
			}
			if moving := m.tables[name]; moving != nil {
				for _, p := range keep(moving.targets, func(p place) bool { return !moving.isShared(p) }) {
					all[p] = w
				}
			}
		}
	}
	return all
}

// startAfresh takes positions between commits, so that no branch is prepared before them and committed after.
func (m *mover) startAfresh(ctx context.Context, followed []*link) error {
	positions := map[string]position{}
	if err := xa.BetweenCommits(ctx, m.serving(), func(context.Context) (err error) {
		for i := 0; err == nil && i < len(followed); i++ {
			positions[followed[i].backends[0].Shard.Name], err = followed[i].position(ctx)
		}
		return err
	}); err != nil {
		return err
	}
	for _, name := range m.Tables {
		m.doubt(name)
	}
	m.Positions = positions
	return m.save(ctx)
}

func (m *mover) serving() []*backend.Shard { return m.Shards[:m.Serving().All.Len()] }

// logStatus returns the binary log's file, its size, the only databases that it has if any, and those that it lacks.
func (l *link) logStatus(ctx context.Context) (status [4]string, err error) {
	note := func(row []string) { copy(status[:], row) }
	if err = backend.EachRow(ctx, l.reader, "SHOW BINARY LOG STATUS", nil, note); backend.ErrorNumber(err) == mysql.ER_PARSE_ERROR {
		err = backend.EachRow(ctx, l.reader, "SHOW MASTER STATUS", nil, note) // its name before MySQL 8.2, and on MariaDB
	}
	return status, err
}

// logsShards reports whether no filter keeps one of the link's shards out of the binary log.
func (l *link) logsShards(ctx context.Context) (bool, error) {
	status, err := l.logStatus(ctx)
	return !slices.ContainsFunc(l.backends, func(b *backend.Backend) bool {
		if status[2] != "" {
			return !slices.Contains(strings.Split(status[2], ","), b.Schema)
		}
		return slices.Contains(strings.Split(status[3], ","), b.Schema)
	}), err
}

func (l *link) position(ctx context.Context) (p position, err error) {
	status, err := l.logStatus(ctx)
	offset, _ := strconv.ParseUint(status[1], 10, 32) // a server wrote it
	if p.File, p.Offset = status[0], uint32(offset); err == nil {
		err = l.reader.QueryRowContext(ctx, identityQuery).Scan(&p.Server)
	}
	return p, err
}

const identityQuery = "SELECT CONCAT_WS(' ', @@server_id /*!80000 , @@server_uuid */ /*M! , @@hostname, @@port */)"

// canResume reports whether a position is of this server, and in a file that it still has.
func (l *link) canResume(ctx context.Context, p position) (usable bool, err error) {
	var server string
	if err := l.reader.QueryRowContext(ctx, identityQuery).Scan(&server); err != nil || server != p.Server {
		return false, err
	}
	err = backend.EachRow(ctx, l.reader, "SHOW BINARY LOGS", nil, func(row []string) {
		size, _ := strconv.ParseUint(row[1], 10, 64) // a server wrote it
		usable = usable || row[0] == p.File && uint64(p.Offset) <= size
	})
	return usable, err
}

// mark writes a row that a follower knows when it comes to it.
func (m *mover) mark(ctx context.Context, l *link) (uint64, error) {
	m.marks++
	return m.marks, writeRow(ctx, l.writer, l.backends[0], markRow, strconv.AppendUint([]byte(m.nonce), m.marks, 10))
}

// catchUp copies the rows that have changed up to now. It reports whether it could copy all.
func (m *mover) catchUp(ctx context.Context) (inStep bool, err error) {
	positions, err := m.collect(ctx)
	if err == nil {
		err = m.resolve(ctx)
	}
	for _, name := range m.Tables {
		if t := m.tables[name]; err == nil && m.changed[t.byPrimary] != nil {
			if err = m.refresh(ctx, t, slices.Sorted(maps.Keys(m.changed[t.byPrimary]))); err == nil {
				delete(m.changed, t.byPrimary)
			}
			err = m.tolerate(err)
		}
	}
	if inStep = err == nil && len(m.changed) == 0; inStep {
		m.Positions = positions
	}
	return inStep, err
}

// collect reads the logs up to now.
func (m *mover) collect(ctx context.Context) (positions map[string]position, err error) {
	marks, positions, suspects := make([]uint64, len(m.followers)), map[string]position{}, false
	for i := 0; err == nil && i < len(marks); i++ {
		marks[i], err = m.mark(ctx, m.followers[i].link)
	}
	for i := 0; err == nil && i < len(marks); i++ {
		f, suspected := m.followers[i], false
		if err = explainDenial(f.link, f.await(ctx, marks[i])); err == nil {
			positions[f.backends[0].Shard.Name], suspected, err = f.take(ctx, m.changed)
		}
		suspects = suspects || suspected
	}
	if err != nil || !suspects {
		return positions, err
	}
	for _, name := range m.Tables { // by TRUNCATE, say, or in statement format
		m.doubt(name)
	}
	return positions, m.checkDefinitions(ctx)
}

// resolve turns all changes into primary keys, or doubts. The rows that a foreign key
// has changed are found by their old values among the copies, and by their new ones among the sources.
func (m *mover) resolve(ctx context.Context) error {
	for _, s := range slices.Collect(maps.Keys(m.changed)) {
		t := s.table
		if s == t.byPrimary || m.changed[s] == nil {
			continue
		}
		for _, condition := range conditions(s.columns, slices.Collect(maps.Keys(m.changed[s]))) {
			for _, p := range slices.Concat(t.sources, t.targets) {
				query := fmt.Sprintf("SELECT %s FROM %s WHERE %s LIMIT %d", exports(t.primary), m.sqlName(p), condition, maxChanges+1)
				if err := scan(ctx, m.links[p.shard].reader, query, func(cells []wire.Value) error {
					m.changed.add(t.byPrimary, tupleOf(t.primary, cells))
					return nil
				}); err != nil {
					return err
				}
			}
		}
		delete(m.changed, s)
	}
	for s, tuples := range m.changed {
		if tuples == nil {
			m.doubt(strings.ToLower(s.table.own.Name()))
			delete(m.changed, s)
		}
	}
	return nil
}
