package reshard

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/schema"
	"shardgate/xa"
)

const (
	settleTime   = 300 * time.Millisecond // for connections that were ended, and for their branches
	lookInterval = 5 * time.Millisecond

	switchAttempts = 5
	longestBackoff = 30 * time.Second
)

// An obstacle has made an attempt fail, and may be gone at the next.
type obstacle struct{ error }

func (o obstacle) Unwrap() error { return o.error }

var errBusy = obstacle{fmt.Errorf("a statement or transaction has stayed open for more than %v while new ones were held; see SHOW PROCESSLIST on each proxy", catalog.DrainTime)}

// advance takes the Fence or End step, after which statements start or stop to leave strays out.
// If none can meet any, that needs no new epoch.
func (m *mover) advance(ctx context.Context, step catalog.Step) error {
	commit := func(latch catalog.Latch) error {
		if err := m.checkPrimaries(ctx); err != nil {
			return err
		}
		return m.Advance(ctx, m.home(), step, latch, func(catalog.Session) error { return nil })
	}
	if !slices.ContainsFunc(slices.Collect(maps.Values(m.tables)), func(t *table) bool { return slices.ContainsFunc(t.targets, t.isShared) }) {
		return commit(0)
	}
	for wanted := m.desired; m.desired == wanted; {
		if m.mayAttempt() {
			done, err := m.attempt(ctx, commit)
			if done || err != nil {
				return err
			}
		}
		if err := m.save(ctx); err != nil {
			return err
		}
		sleep(ctx, idleInterval)
	}
	return nil
}

// trySwitch makes one attempt if one is due. After the last, it takes back the desired state.
func (m *mover) trySwitch(ctx context.Context) (switched bool, err error) {
	if m.attempts >= switchAttempts || !m.Ready {
		m.Refusal, m.attempts = cmp.Or(m.Refusal, "rows must be verified again"), 0
		if err = m.save(ctx); err == nil {
			err = wantRun.replace(ctx, m.home(), m.Home(), wantSwitch)
		}
		return false, err
	}
	if !m.mayAttempt() || len(m.Todo) > 0 {
		return false, nil
	}
	return m.attempt(ctx, func(latch catalog.Latch) error { return m.commitSwitch(ctx, latch) })
}

// commitSwitch copies the last changes while statements are stopped, and records the new placement.
func (m *mover) commitSwitch(ctx context.Context, latch catalog.Latch) error {
	if inStep, err := m.catchUp(ctx); err != nil {
		return err
	} else if !inStep || !m.Ready || slices.ContainsFunc(m.followers, (*follower).hasBranches) {
		return obstacle{errors.New(cmp.Or(m.Note, "the copies could not be brought up to date"))}
	}
	if err := m.raiseCounters(ctx); err != nil {
		return err
	}
	for i, shard := range m.Shards {
		if err := m.Seal(ctx, m.links[i].writer, shard); err != nil {
			return err
		}
	}
	// A server that is still writable after the last copy hands that on to its successor. One that is not may have taken it under SUPER.
	if err := m.checkPrimaries(ctx); err != nil {
		return err
	}
	handover := m.progress
	handover.PastSwitch, handover.Note, handover.Detail, handover.Refusal = true, "", "", ""
	text, err := json.Marshal(handover)
	if err != nil {
		return err
	}
	return m.Advance(ctx, m.home(), catalog.Switch(string(text)), latch, func(on catalog.Session) error {
		return cmp.Or(handover.write(ctx, on, m.Home()), hasSwitched.replace(ctx, on, m.Home(), wantSwitch))
	})
}

// mayAttempt leaves clients more time after each attempt that has held them in vain.
func (m *mover) mayAttempt() bool {
	return m.attempts == 0 || time.Since(m.attempted) > min(time.Duration(m.attempts)*time.Second, longestBackoff)
}

// attempt stops all statements, and calls commit once no connection of the present epoch is left.
func (m *mover) attempt(ctx context.Context, commit func(catalog.Latch) error) (done bool, err error) {
	latch := catalog.Latch(1 + mathrand.Int64N(1<<62))
	if err = m.stopStatements(ctx, latch); err == nil {
		err = commit(latch)
	}
	if err == nil || errors.Is(err, catalog.ErrMayHaveCommitted) {
		return err == nil, err
	}
	for i, shard := range m.serving() { // the proxies open what cannot be opened now
		for _, from := range []catalog.Latch{latch, -latch} {
			if _, failed := catalog.Latch(0).Set(ctx, m.links[i].writer, shard, from); failed != nil && i == schema.Home {
				return false, err
			}
		}
	}
	if _, passing := errors.AsType[obstacle](err); !passing {
		return false, err
	}
	m.attempts, m.attempted = m.attempts+1, time.Now()
	m.Note, m.Refusal = "waiting to hold statements again: "+public(err), err.Error()
	m.Detail = ""
	return false, nil
}

func (m *mover) stopStatements(ctx context.Context, latch catalog.Latch) error {
	if err := m.checkPrimaries(ctx); err != nil {
		return err
	}
	if asked, err := (-latch).Set(ctx, m.home(), m.Home(), 0); !asked {
		return cmp.Or(err, error(obstacle{errors.New("an earlier attempt has yet to be called off")}))
	}
	deadline := time.Now().Add(catalog.DrainTime)
	sleep(ctx, catalog.NoticeTime)
	left, err := m.awaitVacancy(ctx, deadline)
	if err == nil {
		err = m.endAbandoned(ctx, left)
	}
	if err != nil {
		return err
	}
	for i, shard := range m.serving() {
		expected := catalog.Latch(0)
		if i == schema.Home {
			expected = -latch
		}
		if shut, err := latch.Set(ctx, m.links[i].writer, shard, expected); !shut {
			return cmp.Or(err, error(errBusy))
		}
	}
	if left, err := m.registered(ctx); left != nil || err != nil {
		return cmp.Or(err, error(errBusy))
	}
	if err := xa.AwaitBranches(ctx, m.serving(), settleTime); err != nil {
		return obstacle{err}
	}
	return nil
}

// endAbandoned ends the connections that no proxy has claimed in two attempts. Theirs is frozen or
// cut off, and the others may be waiting for its locks. After one attempt, it may only be slow.
func (m *mover) endAbandoned(ctx context.Context, left []connection) error {
	claims, err := catalog.TakeClaims(ctx, m.home(), m.Home())
	unclaimed := keep(left, func(c connection) bool { return !slices.Contains(claims, catalog.Claim(c.Shard, c.id)) })
	abandoned := keep(unclaimed, func(c connection) bool { return slices.Contains(m.unclaimed, c) })
	m.unclaimed = unclaimed
	if err != nil || left == nil {
		return err
	}
	for _, c := range abandoned {
		if _, err := c.Control.ExecContext(ctx, "KILL "+c.id); backend.ErrorNumber(err) == mysql.ER_KILL_DENIED_ERROR {
			return obstacle{errors.New("a proxy that does not answer has connections of another account, which cannot be ended")}
		}
	}
	if abandoned != nil {
		m.Log.Warn("ended the connections of a proxy that does not answer", "database", m.From.Name, "connections", len(abandoned))
	}
	switch {
	case len(unclaimed) < len(left):
		return errBusy
	case len(abandoned) < len(left):
		return obstacle{errors.New("a proxy has not given up its connections")}
	}
	_, err = m.awaitVacancy(ctx, time.Now().Add(settleTime))
	return err
}

type connection struct {
	*backend.Backend
	id string
}

func (m *mover) awaitVacancy(ctx context.Context, deadline time.Time) ([]connection, error) {
	for ; ; sleep(ctx, lookInterval) {
		if left, err := m.registered(ctx); left == nil || err != nil || time.Now().After(deadline) {
			return left, err
		}
	}
}

// registered returns the connections that route by the present epoch. A replica that is down is taken to serve no one.
func (m *mover) registered(ctx context.Context) (all []connection, err error) {
	asked := map[*backend.Server]bool{}
	for _, shard := range m.serving() {
		for _, b := range shard.Backends() {
			isPrimary := b == shard.Primary()
			if asked[b.Server] || !isPrimary && m.Splitter.Status(b).Fault != nil {
				continue
			}
			asked[b.Server] = true
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			err := backend.EachRow(ctx, b.Control, "SELECT ID FROM information_schema.PROCESSLIST WHERE IS_USED_LOCK(CONCAT(?, ID)) = ID",
				[]any{m.LockPrefix()}, func(row []string) { all = append(all, connection{b, row[0]}) })
			cancel()
			if err != nil {
				return nil, fmt.Errorf("%s: %w", b, err)
			}
		}
	}
	return all, nil
}
