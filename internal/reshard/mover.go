package reshard

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// A mover carries a move to its next stage, on one set of connections.
type mover struct {
	*Resharder
	*catalog.Move
	links     links
	tables    map[string]*table
	leftovers []*leftover
	desired   desiredState
	progress

	followers []*follower
	changed   changes // that have yet to be copied
	mark      mark    // the last that it has written
	chunkRows int
	clash     string    // the last collision of rows
	clashed   time.Time // when it was first met

	attempts  int // at stopping the statements, that have failed
	attempted time.Time
	unclaimed []connection // in the last
}

// A failure is trouble that only the operator can end.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

func failf(format string, args ...any) error { return failure{fmt.Errorf(format, args...)} }

// isLasting reports whether trying again is of no use.
func isLasting(err error) bool {
	_, failed := errors.AsType[failure](err)
	return failed || !slices.Contains([]uint16{
		0, mysql.ER_LOCK_WAIT_TIMEOUT, mysql.ER_LOCK_DEADLOCK, mysql.ER_QUERY_INTERRUPTED, mysql.ER_SERVER_SHUTDOWN, mysql.ER_CON_COUNT_ERROR,
		mysql.ER_OPTION_PREVENTS_STATEMENT, mysql.ER_READ_ONLY_MODE, mysql.ER_ERROR_DURING_COMMIT, mysql.ER_TABLE_DEF_CHANGED,
		wire.CodeConnectionKilled, wire.CodeIdleTooLong, wire.CodeLockNowait,
	}, backend.ErrorNumber(err))
}

// run returns nil when the record or the desired state has changed.
func (m *mover) run(ctx context.Context) (err error) {
	if isWanted, err := m.awaitCommand(ctx); !isWanted {
		return err
	}
	// A shard that does not serve may be gone for good, and must not keep the move from ending.
	mayLack := m.Switched || m.desired == wantCancel || m.desired == wantDiscard
	m.links, err = openLinks(ctx, m.Shards, func(shard int) bool { return mayLack && !m.Serving().All.Has(shard) })
	if err != nil {
		return m.report(ctx, m.Home().Control(), err)
	}
	defer m.links.close()
	inRole, stop := m.links.whileInRole(ctx)
	defer stop()
	if err := m.links.seize(inRole, m.Home().Identity().Cluster); err != nil {
		return err
	}
	defer m.stopFollowing()
	err = m.resume(inRole)
	if err == nil || errors.Is(err, catalog.ErrOvertaken) {
		return err
	}
	if _, isHalt := errors.AsType[halt](err); isHalt {
		return cmp.Or(m.halt(ctx, err), err)
	}
	if cause := context.Cause(inRole); cause != nil { // which has closed a connection
		return m.report(ctx, m.Home().Control(), cause)
	}
	return m.report(ctx, m.home(), err)
}

// awaitCommand returns when there is work to do, or the catalog has changed.
func (m *mover) awaitCommand(ctx context.Context) (isWanted bool, err error) {
	for home := m.Home(); m.moveOf(m.From.Name) == m.Move; sleep(ctx, idleInterval) {
		w, p, err := readState(ctx, home.Control(), home)
		if err != nil {
			return false, err
		}
		m.desired, _ = reconcile(m.Stage(), w, p)
		if !m.desired.isIdle() {
			return true, nil
		}
	}
	return false, nil
}

func (m *mover) home() *sql.Conn { return m.links[schema.Home].writer }

// report shows operators an error, and stops a move that is copying if it is a lasting one.
func (m *mover) report(ctx context.Context, on catalog.Session, err error) error {
	_ = writeNote(ctx, on, m.Home(), noticeOf(err)) // if these fail too, the log has it
	if isLasting(err) && (m.desired == wantRun || m.desired == wantSwitch) {
		_ = hasFailed.replace(ctx, on, m.Home(), m.desired)
	}
	return err
}

// halt leaves the move to the operator, in a state from which it can go on or end.
func (m *mover) halt(ctx context.Context, reason error) error {
	wanted := m.desired
	switch {
	case m.Switched:
		m.plan()
	case m.Clearing && m.Positions == nil:
		m.plan(checking, copying)
	case m.Clearing:
		m.plan(copying, verifying) // in case it is resumed, since copies have been deleted
	}
	m.Halt, m.HasHalted, m.Clearing, m.Ready = noticeOf(reason), true, false, false
	if err := m.save(ctx); err != nil {
		return err
	}
	return resting(m.Switched).replace(ctx, m.home(), m.Home(), wanted)
}

// resume carries on from where the last mover has left off.
func (m *mover) resume(ctx context.Context) error {
	if err := m.takeOver(ctx); err != nil {
		return err
	}
	var steps []func(context.Context) error
	switch {
	case m.desired == wantDiscard:
		steps = append(steps, m.acceptFound, m.discard)
	case m.desired == wantCancel:
		steps = append(steps, m.findLeftovers, m.startWatching, m.clear)
	case m.desired == wantFinish:
		steps = append(steps, m.checkColumns, m.findLeftovers, m.doubtOriginals, m.startWatching, m.clear)
	case m.Switched:
		steps = append(steps, m.findLeftovers, m.startWatching, m.keepWatch)
	case m.Fenced:
		steps = append(steps, m.prepare, m.keepInStep)
	default:
		return m.advance(ctx, catalog.Fence)
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// takeOver goes by what the shards say now that no other mover can change it.
func (m *mover) takeOver(ctx context.Context) error {
	stored, p, err := readState(ctx, m.home(), m.Home())
	if err != nil {
		return err
	}
	w, p := reconcile(m.Stage(), stored, p)
	if current, err := m.IsCurrent(ctx, m.home()); !current || w != m.desired {
		return cmp.Or(err, catalog.ErrOvertaken)
	}
	if err := m.checkPrimaries(ctx); err != nil {
		return err
	}
	if m.Switched && !p.PastSwitch && m.Handover() != "" {
		if p, err = parseProgress(m.Handover()); err != nil {
			return err
		}
	}
	m.progress, m.tables, m.changed, m.mark, m.chunkRows = p, tablesOf(m.Move), changes{}, firstMark(&p), firstChunkRows
	if err := m.adoptProgress(ctx); err != nil {
		return err
	}
	if err := m.write(ctx, m.home(), m.Home()); err != nil {
		return err
	}
	if w != stored {
		if err := writeRow(ctx, m.home(), m.Home().Primary(), desiredRow, []byte(w)); err != nil {
			return err
		}
	}
	return exec(ctx, m.home(), "UPDATE "+m.Home().Table(backend.RecordTable)+" SET gate = 0") // an earlier mover's attempt is over
}

// adoptProgress makes the last mover's progress this one's.
func (m *mover) adoptProgress(ctx context.Context) error {
	if m.MoveID == "" && m.Positions != nil && !m.Switched { // the first release writes no receipts, and may have compared only some columns
		if err := m.accept(ctx, func(*leftover) []string { return allStrays }); err != nil {
			return err
		}
		if wasReady := m.Ready; !m.Clearing {
			m.doubtAll()
			m.Ready = wasReady
		}
	}
	if m.desired != hasSwitched {
		m.Halt = notice{}
	}
	m.MoveID, m.PastSwitch, m.Note, m.Detail = m.ID, m.Switched, "", ""
	return nil
}

// checkPrimaries checks that every server is still its shard's primary, by its own word and by the proxy's, and not past this stage.
func (m *mover) checkPrimaries(ctx context.Context) error {
	for i, shard := range m.Shards {
		if m.links[i] == nil {
			continue
		}
		if err := cmp.Or(m.Splitter.CheckWritable(shard.Primary()), m.CheckPrimary(ctx, m.links[i].writer, shard)); err != nil {
			return err
		}
	}
	return m.links.checkRoles()
}

// keepInStep copies, verifies and follows the binary logs, until the operator asks for something else.
func (m *mover) keepInStep(ctx context.Context) error {
	for ; m.desired == wantRun || m.desired == wantSwitch; sleep(ctx, m.pause()) {
		m.Note, m.Detail = "", ""
		inStep, err := m.catchUp(ctx)
		if inStep && len(m.Todo) > 0 {
			err = m.doChunk(ctx)
		}
		m.Ready = m.Ready || inStep && len(m.Todo) == 0
		if err == nil && m.desired == wantSwitch {
			if switched, err := m.trySwitch(ctx); switched || err != nil {
				return err
			}
		}
		if m.Note == "" {
			m.clash = ""
		}
		if err == nil {
			err = m.save(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *mover) pause() time.Duration {
	if len(m.Todo) > 0 && m.Note == "" {
		return 0
	}
	return idleInterval
}

// save writes the progress, and reads the desired state.
func (m *mover) save(ctx context.Context) error {
	if len(m.Todo) == 0 {
		m.Rate = 0
	}
	err := m.links.checkRoles()
	if err == nil {
		err = m.write(ctx, m.home(), m.Home())
	}
	if err == nil {
		m.desired, _, err = readState(ctx, m.home(), m.Home())
	}
	return err
}
