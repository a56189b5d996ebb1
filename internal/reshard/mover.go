package reshard

import (
	"cmp"
	"context"
	"errors"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
)

// A mover carries a move to its next stage, on one set of connections. It decides what comes next, and its parts do the work.
type mover struct {
	*Resharder
	*journal
	receipts *receipts
	logs     *logReader
	direct   *watcher
	copier   *copier
	walker   *walker
	cutover  *cutover
	cleaner  *cleaner
}

// newMover puts the parts together. Each uses only those that are made before it.
func newMover(r *Resharder, move *catalog.Move) *mover {
	j := &journal{scope: scope{Move: move}, splitter: r.Splitter}
	m := &mover{Resharder: r, journal: j, receipts: &receipts{j}, logs: &logReader{journal: j, changed: changes{}}}
	rows := &rowWriter{journal: j, receipts: m.receipts}
	m.direct = &watcher{journal: j, logs: m.logs, rows: rows, receipts: m.receipts, log: r.Log}
	m.copier = &copier{journal: j, logs: m.logs, rows: rows, direct: m.direct}
	m.walker = &walker{
		journal: j, copier: m.copier, verifier: &verifier{j, m.copier}, rows: rows, direct: m.direct,
		maxLag: r.MaxLag, chunkRows: firstChunkRows,
	}
	m.cutover = &cutover{journal: j, drainer: &drainer{journal: j, log: r.Log}, copier: m.copier, logs: m.logs}
	m.cleaner = &cleaner{journal: j, walker: m.walker, direct: m.direct, logs: m.logs, receipts: m.receipts}
	return m
}

// run connects to the shards and works on the move. It returns nil when the record or the desired state has changed.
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
	defer m.logs.stopFollowing()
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
		m.planAdoption()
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
	case m.Cleared:
		steps = append(steps, m.dropRoots, m.end)
	case m.desired == wantDiscard:
		steps = append(steps, m.acceptFound, m.discard)
	case m.desired == wantCancel:
		steps = append(steps, m.findLeftovers, m.direct.startWatching, m.cleaner.clear, m.end)
	case m.desired == wantFinish:
		steps = append(steps, m.checkColumns, m.findLeftovers, m.cleaner.doubtOriginals, m.direct.startWatching, m.cleaner.clear, m.end)
	case m.Switched:
		steps = append(steps, m.findLeftovers, m.direct.startWatching, m.keepWatch)
	case m.Fenced:
		steps = append(steps, m.prepare, m.keepInStep)
	default:
		return m.cutover.advance(ctx, catalog.Fence)
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (m *mover) end(ctx context.Context) error {
	if !m.Cleared && m.disowned() != nil {
		return m.Advance(ctx, m.home(), catalog.Clear, 0, func(catalog.Session) error { return nil })
	}
	return m.cutover.advance(ctx, catalog.End)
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
	m.progress, m.tables, m.mark = p, tablesOf(m.Move), firstMark(&p)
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
		if err := m.receipts.accept(ctx, func(*leftover) []string { return allStrays }); err != nil {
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

// keepInStep copies, verifies and follows the binary logs, until the operator asks for something else.
func (m *mover) keepInStep(ctx context.Context) error {
	for ; m.desired == wantRun || m.desired == wantSwitch; sleep(ctx, m.pause()) {
		m.Note, m.Detail = "", ""
		inStep, err := m.copier.catchUp(ctx)
		if inStep && len(m.Todo) > 0 {
			err = m.walker.doChunk(ctx)
		}
		m.Ready = m.Ready || inStep && len(m.Todo) == 0
		if err == nil && m.desired == wantSwitch {
			if switched, err := m.cutover.trySwitch(ctx); switched || err != nil {
				return err
			}
		}
		if m.Note == "" {
			m.copier.clash = ""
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

// keepWatch reads the logs of a switched move, before they are purged or lost, until the operator asks for something else.
func (m *mover) keepWatch(ctx context.Context) error {
	for m.desired == hasSwitched {
		if err := m.direct.watchUpToNow(ctx); err != nil {
			return err
		}
		if err := m.save(ctx); err != nil {
			return err
		}
		sleep(ctx, idleInterval)
	}
	return nil
}

// discard forgets the direct writes and doubts that have been found so far, so that those rows count as copies.
func (m *mover) discard(ctx context.Context) error {
	clear(m.Written)
	m.HasHalted = false
	clear(m.Deleted)
	clear(m.Doubted)
	clear(m.Copied)
	if m.Switched {
		m.Fingerprints = orEmpty(m.Fingerprints)
		for _, name := range m.Tables {
			m.Fingerprints[name] = "taken for copied"
		}
	} else {
		clear(m.Positions) // so that those writes are not read again, and all is verified
	}
	if err := m.save(ctx); err != nil {
		return err
	}
	return resting(m.Switched).replace(ctx, m.home(), m.Home(), wantDiscard)
}

// acceptFound has the strays that are given up count as copies, when they are next compared with their receipts.
func (m *mover) acceptFound(ctx context.Context) error {
	return m.receipts.accept(ctx, func(l *leftover) []string {
		if m.Doubted[l.name] != "" {
			return allStrays
		}
		return conditions(l.table.primary, m.Written[l.name])
	})
}
