package job

import (
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/catalog"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// A schema change that is interrupted leaves a [catalog.Intent], and its locks and its gate come free. Statements are
// then refused at the gate. Those that were past it, waiting for a server's lock, are caught when they end.

// verdictTimeout is how long a transaction waits to learn how a change ends, since the change may need its locks.
const verdictTimeout = 5 * time.Second

// passIntent reports whether a statement may use a table whose gate has let it by.
func (j *Job) passIntent(intents catalog.Intents, name schema.TableName) (bool, error) {
	if j.redefines(name) {
		return true, nil
	}
	intent, isUnderWay, err := intents.Abandoned(j.Tx.Context(), name.Table)
	if intent != nil {
		return false, intent.Refusal()
	}
	return err == nil && !isUnderWay, err
}

// redefines reports whether the statement is DDL for a table. Package ddl then judges whether it completes the intent.
func (j *Job) redefines(name schema.TableName) bool {
	isNamed := func(table string) bool {
		return name.Database == j.Plan.Database.Name && strings.ToLower(table) == name.Table
	}
	switch action := j.Plan.Action.(type) {
	case *plan.Define:
		return isNamed(action.Name)
	case *plan.Drop:
		return slices.ContainsFunc(action.Names, isNamed)
	}
	return false
}

// ConfirmTables follows a statement that has succeeded, and fails if that may have seen half of a schema change.
func (j *Job) ConfirmTables() error {
	changing := j.Snapshot.Changing()
	if changing == nil {
		return nil
	}
	for _, awaited := range j.Plan.Awaits {
		name := awaited.Name()
		if !changing[name] || !j.heeds(awaited) || j.redefines(name) {
			continue
		}
		err := j.awaitVerdict(j.Snapshot.Cluster(awaited.Database).Intents(), name.Table)
		if err != nil {
			return j.disown(err)
		}
	}
	return nil
}

// awaitVerdict waits while a table has an intent. If that is completed, its maker had the locks, and the statement ran before.
func (j *Job) awaitVerdict(intents catalog.Intents, table string) error {
	start := time.Now()
	look := func() (isDone bool, err error) {
		intent, isUnderWay, err := intents.Abandoned(j.Tx.Context(), table)
		switch {
		case intent != nil:
			return true, intent.Refusal()
		case isUnderWay && j.Tx.UsesReplicas(): // on which the maker's locks hold nobody up
			return true, nil
		case isUnderWay && j.Session.InTransaction && time.Since(start) > verdictTimeout:
			return true, ErrLockTimeout
		}
		return !isUnderWay, err
	}
	isDone, err := look()
	if isDone || err != nil {
		return err
	}
	return j.Tx.Poll(GatePause, look)
}

// disown takes back what it can of the statement. Its error is none on which the proxy or a client would run a write again.
func (j *Job) disown(cause error) error {
	outcome := "The statement met a schema change halfway, and any write of its own may stand"
	if j.Session.InTransaction {
		j.Tx.Doom(cause)
		outcome = "The transaction met a schema change halfway, and has been rolled back"
	}
	return wire.Errorf(mysql.ER_CRASHED_ON_USAGE, "%s. %s", outcome, wire.AsError(cause).Message)
}
