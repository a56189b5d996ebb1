package reshard

import (
	"cmp"
	"context"

	"shardgate/internal/catalog"
)

// prepare makes the new tables and the list of tasks, unless an earlier mover has, and starts to follow the binary logs.
func (m *mover) prepare(ctx context.Context) (err error) {
	if err := m.checkServers(ctx); err != nil {
		return err
	}
	if m.Fingerprints == nil {
		err = m.setUp(ctx)
	} else {
		err = m.checkDefinitions(ctx)
	}
	if err == nil {
		err = m.checkColumns(ctx)
	}
	if err == nil {
		err = m.adoptAgainIfLost(ctx)
	}
	for err == nil && len(m.Todo) > 0 && (m.Todo[0].Verb == adopting || m.Todo[0].Verb == checking) {
		err = m.walker.work(ctx)
		if m.desired != wantRun {
			return cmp.Or(err, catalog.ErrOvertaken)
		}
	}
	if err == nil {
		err = m.findLeftovers(ctx)
	}
	if err == nil {
		err = m.receipts.makeReceiptTables(ctx)
	}
	if err != nil {
		return err
	}
	return m.copier.startFollowing(ctx)
}

// adoptAgainIfLost is for a shard that has lost some of the mover's writes, which may have been roots.
func (m *mover) adoptAgainIfLost(ctx context.Context) error {
	if m.adopted() == nil {
		return nil
	}
	loser, err := m.lostCopies(ctx)
	if loser == nil {
		return err
	}
	m.planAdoption()
	m.doubtAll()
	return m.save(ctx)
}

func (m *mover) setUp(ctx context.Context) error {
	if err := m.checkTargets(ctx, m.Made); err != nil {
		return err
	}
	if err := m.addRoots(ctx); err != nil {
		return err
	}
	m.Made = true
	createTables := func(ctx context.Context) error { return m.createTables(ctx, m.Catalog.Profile().Dialect) }
	for _, step := range []func(context.Context) error{m.save, m.receipts.dropReceiptTables, createTables, m.createPrograms} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	fingerprints, err := m.fingerprints(ctx)
	if err != nil {
		return err
	}
	flows, err := m.estimate(ctx)
	if err != nil {
		return err
	}
	for _, flow := range flows {
		m.Estimate += flow.Rows
	}
	m.plan(checking, copying)
	m.planAdoption()
	m.Fingerprints = fingerprints
	return m.save(ctx)
}
