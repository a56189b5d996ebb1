package catalog

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"shardgate/internal/backend"
)

var (
	// ErrOvertaken means that the record is no longer what a step of a move was meant for.
	ErrOvertaken = errors.New("the placement has changed meanwhile")
	// ErrDemoted means that a primary has been made read-only, so that its successor may lack what it still takes.
	ErrDemoted = errors.New("its server is read-only")
	// ErrMayHaveCommitted means that it is not known whether a step has been recorded.
	ErrMayHaveCommitted = errors.New("the home shard has not confirmed the new record")
)

// A Step takes a move to its next stage. They are Fence, Switch and End, and a move that is cancelled skips Switch.
type Step func(*record)

// Fence notes that no proxy routes without knowing of the move.
func Fence(r *record) { r.Move.Fenced = true }

// Switch returns the step that brings the new placement into use, and stores the mover's Handover. It never goes back.
func Switch(handover string) Step {
	return func(r *record) {
		if !r.Move.Switched {
			r.layout, r.Move.Other, r.Move.Switched, r.Move.Handover = r.Move.Other, r.layout, true, handover
		}
	}
}

// Clear notes that the other side's rows and tables are gone. It comes before End only where tables are to lose schema.RootColumn.
func Clear(r *record) { r.Move.Cleared = true }

// End takes the move out of the record.
func End(r *record) { r.Move = nil }

// Handover returns what the mover has stored with the Switch.
func (m *Move) Handover() string { return m.record.Move.Handover }

// CheckPrimary returns an error if a shard's server is read-only, or if the shard is not at this stage of the move.
// It is past it when the home shard has lost its last commits. One that is behind may lack rows, whose originals must then be kept.
func (m *Move) CheckPrimary(ctx context.Context, on Session, shard *backend.Shard) error {
	var isWritable bool
	var epoch int64
	err := on.QueryRowContext(ctx, "SELECT "+backend.Writable+", IFNULL(MAX(epoch), 0) FROM "+shard.Table(backend.RecordTable)).Scan(&isWritable, &epoch)
	switch {
	case backend.LacksTable(err) && m.record.index(shard.Name) < 0: // DropOwnTables has been there
		return nil
	case err != nil:
		return err
	case !isWritable:
		return fmt.Errorf("%s: %w", shard, ErrDemoted)
	case epoch > m.record.Epoch:
		return ErrOvertaken
	case epoch < m.record.Epoch && m.record.index(shard.Name) >= 0:
		return fmt.Errorf("the record of %s is behind the others; shardgate check says why", shard)
	}
	return nil
}

// Begin records a proposed move. In the same transaction on the home shard, it calls also.
func (m *Move) Begin(ctx context.Context, also func(Session) error) error {
	for _, shard := range m.Newcomers() {
		err := createOwnTables(ctx, shard.Control(), shard)
		if err == nil { // it can say who it is, and is behind the others until it serves
			err = (&record{Cluster: m.record.Cluster, layout: m.record.layout}).write(ctx, shard.Control(), shard)
		}
		if err != nil {
			return fmt.Errorf("creating the proxy's tables on %s: %w", shard, err)
		}
	}
	conn, err := m.Home().Primary().Leased.Conn(ctx)
	if err != nil {
		return err
	}
	defer backend.Discard(conn)
	return amend(ctx, conn, m.Home(), func(r *record) error {
		if r.Move != nil || !reflect.DeepEqual(r.layout, m.record.layout) {
			return ErrOvertaken
		}
		r.Move, r.Numbered = m.record.Move, m.record.Numbered
		return also(conn)
	})
}

// Advance records a step, on a connection to the home shard's server. In the same transaction, it calls also.
// Unless latch is 0, the shards have been shut by it, and the step starts a new epoch.
func (m *Move) Advance(ctx context.Context, conn *sql.Conn, step Step, latch Latch, also func(Session) error) error {
	return amend(ctx, conn, m.Home(), func(r *record) error {
		if !reflect.DeepEqual(r.Move, m.record.Move) {
			return ErrOvertaken
		}
		if latch != 0 {
			if stillShut, err := Latch(0).Set(ctx, conn, m.Home(), latch); !stillShut {
				return cmp.Or(err, ErrOvertaken)
			}
			r.Epoch++
		}
		step(r)
		return also(conn)
	})
}

// amend changes the home shard's record. The proxies take it from there to the others.
func amend(ctx context.Context, conn *sql.Conn, home *backend.Shard, edit func(*record) error) error {
	unlock, err := lockRecordOn(ctx, conn, home)
	if err != nil {
		return err
	}
	defer unlock()
	r, _, err := readRecordOn(ctx, conn, home.Primary())
	if r == nil {
		return cmp.Or(err, ErrOvertaken)
	}
	if _, err = conn.ExecContext(ctx, "BEGIN"); err == nil {
		err = edit(r)
	}
	r.Revision++
	if err == nil {
		err = r.write(ctx, conn, home)
	}
	if err == nil {
		err = (&Move{record: r}).CheckPrimary(ctx, conn, home)
	}
	if err != nil {
		_, _ = conn.ExecContext(ctx, "ROLLBACK") // a broken connection has done so
		return err
	}
	if _, err := conn.ExecContext(ctx, "COMMIT"); err != nil {
		return fmt.Errorf("%w: %w", ErrMayHaveCommitted, err)
	}
	return nil
}

// IsCurrent reports whether the home shard's record has the move at this stage.
func (m *Move) IsCurrent(ctx context.Context, on Session) (bool, error) {
	r, _, err := readRecordOn(ctx, on, m.Home().Primary())
	return r != nil && reflect.DeepEqual(r.Move, m.record.Move), err
}

// DropOwnTables makes a shard that is not in the cluster a plain database again.
func DropOwnTables(ctx context.Context, on Session, shard *backend.Shard) error {
	names := []string{shard.Table(gateTable)}
	for name := range ownTables {
		names = append(names, shard.Table(name))
	}
	_, err := on.ExecContext(ctx, "DROP TABLE IF EXISTS "+strings.Join(names, ", "))
	return err
}

// A Stage says which move is under way, and how far it has come. Its ID is empty if none is.
type Stage struct {
	ID       string
	Switched bool
}

// Stage returns the move's.
func (m *Move) Stage() Stage { return Stage{m.ID, m.Switched} }

// ReadStage returns that of a home shard's record.
func ReadStage(ctx context.Context, home *backend.Shard) (Stage, error) {
	r, _, err := readRecord(ctx, home.Primary())
	if r == nil || r.Move == nil {
		return Stage{}, err
	}
	return Stage{r.Move.ID, r.Move.Switched}, nil
}
