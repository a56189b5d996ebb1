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

	"shardgate/internal/catalog"
	"shardgate/internal/schema"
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

var errBusy = obstacle{
	fmt.Errorf("a statement or transaction has stayed open for more than %v while new ones were held; see SHOW PROCESSLIST on each proxy", catalog.DrainTime),
}

// A cutover takes the steps of a move that change what statements see. They start a new epoch while statements are stopped.
type cutover struct {
	*journal
	drainer *drainer
	copier  *copier
	logs    *logReader

	attempts  int // at stopping the statements, that have failed
	attempted time.Time
}

// advance takes the Fence or End step, after which statements start or stop to leave strays out.
// If none can meet any, that needs no new epoch.
func (co *cutover) advance(ctx context.Context, step catalog.Step) error {
	commit := func(latch catalog.Latch) error {
		if err := co.checkPrimaries(ctx); err != nil {
			return err
		}
		return co.Advance(ctx, co.home(), step, latch, func(catalog.Session) error { return nil })
	}
	if !slices.ContainsFunc(slices.Collect(maps.Values(co.tables)), func(t *table) bool { return slices.ContainsFunc(t.targets, t.isShared) }) {
		return commit(0)
	}
	for wanted := co.desired; co.desired == wanted; {
		if co.mayAttempt() {
			done, err := co.attempt(ctx, commit)
			if done || err != nil {
				return err
			}
		}
		if err := co.save(ctx); err != nil {
			return err
		}
		sleep(ctx, idleInterval)
	}
	return nil
}

// trySwitch makes one attempt if one is due. After the last, it takes back the desired state.
func (co *cutover) trySwitch(ctx context.Context) (switched bool, err error) {
	if co.attempts >= switchAttempts || !co.Ready {
		co.Refusal, co.attempts = cmp.Or(co.Refusal, "rows must be verified again"), 0
		if err = co.save(ctx); err == nil {
			err = wantRun.replace(ctx, co.home(), co.Home(), wantSwitch)
		}
		return false, err
	}
	if !co.mayAttempt() || len(co.Todo) > 0 {
		return false, nil
	}
	return co.attempt(ctx, func(latch catalog.Latch) error { return co.commitSwitch(ctx, latch) })
}

// commitSwitch copies the last changes while statements are stopped, and records the new placement.
func (co *cutover) commitSwitch(ctx context.Context, latch catalog.Latch) error {
	if inStep, err := co.copier.catchUp(ctx); err != nil {
		return err
	} else if !inStep || !co.Ready || slices.ContainsFunc(co.logs.followers, (*follower).hasBranches) {
		return obstacle{errors.New(cmp.Or(co.Note, "the copies could not be brought up to date"))}
	}
	if err := co.raiseCounters(ctx); err != nil {
		return err
	}
	for i, shard := range co.Shards {
		if err := co.Seal(ctx, co.links[i].writer, shard); err != nil {
			return err
		}
	}
	// A server that is still writable after the last copy hands that on to its successor. One that is not may have taken it under SUPER.
	if err := co.checkPrimaries(ctx); err != nil {
		return err
	}
	handover := co.progress
	handover.PastSwitch, handover.Note, handover.Detail, handover.Refusal = true, "", "", ""
	text, err := json.Marshal(handover)
	if err != nil {
		return err
	}
	return co.Advance(ctx, co.home(), catalog.Switch(string(text)), latch, func(on catalog.Session) error {
		return cmp.Or(handover.write(ctx, on, co.Home()), hasSwitched.replace(ctx, on, co.Home(), wantSwitch))
	})
}

// mayAttempt leaves clients more time after each attempt that has held them in vain.
func (co *cutover) mayAttempt() bool {
	return co.attempts == 0 || time.Since(co.attempted) > min(time.Duration(co.attempts)*time.Second, longestBackoff)
}

// attempt stops all statements, and calls commit once no connection of the present epoch is left.
func (co *cutover) attempt(ctx context.Context, commit func(catalog.Latch) error) (done bool, err error) {
	latch := catalog.Latch(1 + mathrand.Int64N(1<<62))
	if err = co.drainer.stopStatements(ctx, latch); err == nil {
		err = commit(latch)
	}
	if err == nil || errors.Is(err, catalog.ErrMayHaveCommitted) {
		return err == nil, err
	}
	for i, shard := range co.serving() { // the proxies open what cannot be opened now
		for _, from := range []catalog.Latch{latch, -latch} {
			if _, failed := catalog.Latch(0).Set(ctx, co.links[i].writer, shard, from); failed != nil && i == schema.Home {
				return false, err
			}
		}
	}
	if _, passing := errors.AsType[obstacle](err); !passing {
		return false, err
	}
	co.attempts, co.attempted = co.attempts+1, time.Now()
	co.Note, co.Refusal = "waiting to hold statements again: "+public(err), err.Error()
	co.Detail = ""
	return false, nil
}
