package reshard

import (
	"cmp"
	"context"
	"fmt"

	"shardgate/internal/catalog"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// clear ends a move, switched or not: it deletes the strays, and drops the tables that only the other side has.
// It halts at any row that is not known to be a copy; see direct.go.
func (m *mover) clear(ctx context.Context) error {
	if !m.Clearing {
		m.Clearing, m.Ready = true, false
		m.plan()
		if m.Fenced { // otherwise nothing has been copied
			m.plan(removing)
		}
	}
	for _, step := range []func(context.Context) error{m.checkDirectWrites, m.removeStrays, m.checkAndDrop, m.save} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return m.advance(ctx, catalog.End)
}

// checkAndDrop takes the last look for direct writes, and drops the tables that only the move needed.
func (m *mover) checkAndDrop(ctx context.Context) error {
	evicted, err := m.countEvicted(ctx)
	if err == nil {
		err = m.checkDirectWrites(ctx)
	}
	if err == nil {
		err = m.checkDoubted(ctx)
	}
	if err == nil {
		err = m.dropEvicted(ctx, evicted)
	}
	if err != nil {
		return err
	}
	return m.dropTables(ctx)
}

func (m *mover) checkDirectWrites(ctx context.Context) error {
	if err := m.watchUpToNow(ctx); err != nil {
		return err
	}
	return m.settleDirectWrites(ctx)
}

func (m *mover) removeStrays(ctx context.Context) error {
	for len(m.Todo) > 0 {
		if err := m.work(ctx); err != nil {
			return err
		}
		if !m.desired.isEnding() {
			return catalog.ErrOvertaken
		}
	}
	return nil
}

// clearedByRow returns the leftovers of a table that cannot simply be dropped.
func (m *mover) clearedByRow(t *table) []*leftover {
	return keep(m.leftovers, func(l *leftover) bool { return l.table == t && (l.isShared() || m.isDoubted(l)) })
}

// checkDoubted halts if a doubted leftover has kept some strays.
func (m *mover) checkDoubted(ctx context.Context) error {
	for _, l := range m.leftovers {
		if reason := m.Doubted[l.name]; reason != "" {
			if err := m.checkEmpty(ctx, l, reason); err != nil {
				return err
			}
			if err := m.checkEvicted(ctx, l, fmt.Sprint("TRUE LIMIT ", maxChanges), reason); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *mover) checkEmpty(ctx context.Context, l *leftover, reason string) error {
	var rows []tuple
	err := m.eachStray(ctx, l.table, l.place, region{"TRUE", true}, exports(l.table.primary), func(cells []wire.Value) error {
		rows = append(rows, tupleOf(l.table.primary, cells))
		if len(rows) == namedRows {
			return errSearched
		}
		return nil
	})
	if rows != nil {
		return m.haltAt(l.table, l.place, rows, reason)
	}
	return err
}

func (m *mover) dropTables(ctx context.Context) error {
	for _, l := range m.leftovers {
		if !l.isShared() {
			if err := m.drop(ctx, l.place, func() error { return m.checkUntouched(ctx, l) }); err != nil {
				return err
			}
		}
	}
	m.stopFollowing()
	if err := m.dropReceiptTables(ctx); err != nil {
		return err
	}
	for i := len(m.serving()); i < len(m.Shards); i++ {
		if m.links[i] == nil {
			m.Parting = fmt.Sprintf("%s could not be reached, and keeps its tables; drop them by hand", m.Shards[i])
		} else if err := catalog.DropOwnTables(ctx, m.links[i].writer, m.Shards[i]); err != nil {
			return err
		}
	}
	return nil
}

// checkUntouched makes sure that nothing was written to a leftover since the last look.
func (m *mover) checkUntouched(ctx context.Context, l *leftover) error {
	if _, _, err := m.collect(ctx); err != nil {
		return err
	}
	switch {
	case m.changed.has(l.written) || m.changed.has(l.updated) || m.changed.has(l.deleted) || m.changed.has(l.untold):
		return errChanged
	case m.isDoubted(l):
		return m.checkEmpty(ctx, l, cmp.Or(m.Doubted[l.name], "the move had yet to copy any, so only deleting them will do"))
	}
	return nil
}

// drop drops a table if it passes a last check, for which it is locked.
func (m *mover) drop(ctx context.Context, p place, check func() error) (err error) {
	writer := m.links[p.shard].writer
	if err := m.CheckPrimary(ctx, writer, m.Shards[p.shard]); err != nil {
		return err
	}
	if err := exec(ctx, writer, "LOCK TABLES "+m.sqlName(p)+" WRITE"); err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, exec(ctx, writer, "UNLOCK TABLES")) }()
	if err := check(); err != nil {
		return err
	}
	return exec(ctx, writer, schema.OwnStatement+" DROP TABLE IF EXISTS "+m.sqlName(p))
}
