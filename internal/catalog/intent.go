package catalog

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/guard"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// An Intent is a schema change that may have reached only some of a table's physical tables. Its maker stores it
// before the first gets the change and removes it after the last, and has the table's gate shut all the while.
// An intent whose gate is not shut is therefore abandoned, and the table must not be used until the change is completed.
type Intent struct {
	Table string `json:"-"` // in lower case
	Maker string `json:"-"` // a random name for the statement that has stored it

	Verb      string `json:"verb"` // the statement's first word, or ALTER for one on an index
	Statement []byte `json:"statement"`

	// For ALTER.
	Targets   int               `json:"targets,omitempty"`   // how many physical tables lack it at first
	Before    []string          `json:"before,omitempty"`    // digests of the definitions that lack it
	Redefines bool              `json:"redefines,omitempty"` // a table that has it has another definition
	Queries   map[string][]byte `json:"queries,omitempty"`   // by physical table
	Variables map[string]string `json:"variables,omitempty"` // those of its session that decide its result, as SQL
}

// Refusal is the error for a statement on the table.
func (i *Intent) Refusal() error {
	return wire.Errorf(mysql.ER_CRASHED_ON_USAGE, "%s", i.Explanation())
}

// Explanation says what has become of the table, and what to do. It leaves out the statement, whose values are for admins only.
func (i *Intent) Explanation() string {
	return fmt.Sprintf("Table %s cannot be used: its last %s TABLE was interrupted, and may have reached only some shards. "+
		"Run that statement again to complete it; CHECK SHARDS has its text", i.Table, i.Verb)
}

// Intents is access to the rows of IntentTable.
//
// An intent is on the home shard and on each that holds the table, so that no lost shard hides it, and counts while any has it.
// A row without an intent is a notice: it has the proxies watch a table before it gets one.
type Intents struct {
	cluster string
	shards  []*backend.Shard // the home shard first
}

// Intents returns the cluster's intents.
func (c *Cluster) Intents() Intents {
	return Intents{c.Shards[schema.Home].Identity().Cluster, c.Shards}
}

// Notify stores a notice for a table whose gate the caller has. Within NoticeTime, every proxy has the table among the [Changing].
// The other shards that are up get it too, for proxies that are cut off from the home shard.
func (in Intents) Notify(table, maker string) error {
	return in.onAllThatAreUp(func(shard *backend.Shard) error { return storeIntent(shard, table, maker, nil) })
}

// RemoveNotice undoes Notify. What it leaves, a later refresh removes.
func (in Intents) RemoveNotice(table, maker string) {
	_ = in.onAllThatAreUp(func(shard *backend.Shard) error { return deleteIntents(shard, "name = ? AND maker = ?", table, maker) })
}

// onAllThatAreUp works on the shards at once, and returns the outcome on the home shard.
func (in Intents) onAllThatAreUp(work func(*backend.Shard) error) error {
	return guard.Each(in.shards, func(i int, shard *backend.Shard) error {
		if i != schema.Home && !shard.SeemsUp() {
			return nil
		}
		return work(shard)
	})[schema.Home]
}

// Store makes an intent durable.
func (in Intents) Store(holders schema.ShardSet, intent *Intent) error {
	body, err := json.Marshal(intent)
	if err != nil {
		return err
	}
	store := func(shard *backend.Shard) error { return storeIntent(shard, intent.Table, intent.Maker, body) }
	err = store(in.shards[schema.Home])
	if err != nil {
		return err
	}
	return in.onOthers(holders, store)
}

// Remove deletes one maker's intent. The home shard's goes last, so that the table is not used while a shard that is down has one.
func (in Intents) Remove(holders schema.ShardSet, table, maker string) error {
	return in.delete(holders, "name = ? AND maker = ?", table, maker)
}

// Supersede deletes the intents that others have stored for the same table.
func (in Intents) Supersede(holders schema.ShardSet, intent *Intent) error {
	return in.delete(holders, "name = ? AND maker <> ? AND intent IS NOT NULL", intent.Table, intent.Maker)
}

func (in Intents) delete(holders schema.ShardSet, condition string, args ...any) error {
	remove := func(shard *backend.Shard) error { return deleteIntents(shard, condition, args...) }
	err := in.onOthers(holders, remove)
	if err != nil {
		return err
	}
	return remove(in.shards[schema.Home])
}

func deleteIntents(shard *backend.Shard, condition string, args ...any) error {
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	_, err := shard.Control().ExecContext(ctx, "DELETE FROM "+shard.Table(IntentTable)+" WHERE "+condition, args...)
	if err != nil {
		return shard.Unavailable(err)
	}
	return nil
}

// onOthers works on all of some shards at once, but for the home shard.
func (in Intents) onOthers(shards schema.ShardSet, work func(*backend.Shard) error) error {
	others := slices.DeleteFunc(shards.Append(nil), func(number int) bool { return number == schema.Home })
	return cmp.Or(guard.Each(others, func(_, number int) error { return work(in.shards[number]) })...)
}

func storeIntent(shard *backend.Shard, table, maker string, body []byte) error {
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	insert := "INSERT INTO " + shard.Table(IntentTable) + " VALUES (?, ?, ?) ON DUPLICATE KEY UPDATE intent = VALUES(intent)"
	_, err := shard.Control().ExecContext(ctx, insert, table, maker, body)
	if err != nil {
		return shard.Unavailable(err)
	}
	return nil
}

// Find returns an intent for a table, or nil. It fails only if the home shard cannot be asked.
func (in Intents) Find(ctx context.Context, table string) (*Intent, error) {
	return in.FindOf(ctx, table, "")
}

// FindOf is Find for the intent of one maker, unless that is empty.
func (in Intents) FindOf(ctx context.Context, table, maker string) (*Intent, error) {
	intent, err := readIntent(ctx, in.shards[schema.Home], table, maker, readTimeout)
	if intent != nil || err != nil {
		return intent, err
	}
	found := make([]*Intent, len(in.shards)) // a failover may have lost the home shard's
	guard.Each(in.shards, func(i int, shard *backend.Shard) (err error) {
		if i != schema.Home && shard.SeemsUp() {
			found[i], err = readIntent(ctx, shard, table, maker, probeTimeout)
		}
		return err
	})
	return cmp.Or(found...), nil
}

func readIntent(ctx context.Context, shard *backend.Shard, table, maker string, timeout time.Duration) (intent *Intent, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var body string
	query := "SELECT maker, intent FROM " + shard.Table(IntentTable) + " WHERE name = ? AND ? IN ('', maker) AND intent IS NOT NULL LIMIT 1"
	err = backend.EachRow(ctx, shard.Control(), query, []any{table, maker}, func(row []string) {
		intent, body = &Intent{Table: table, Maker: row[0]}, row[1]
	})
	if backend.UnlessAbsent(err) != nil { // a refresh reads shards of format 1 too
		return nil, shard.Unavailable(err)
	}
	if intent != nil && json.Unmarshal([]byte(body), intent) != nil {
		return nil, fmt.Errorf("the row for %s in %s of %s is damaged", table, IntentTable, shard)
	}
	return intent, nil
}

// Abandoned returns a table's intent if its maker has gone or given up. Otherwise it reports whether a maker is at work on one.
func (in Intents) Abandoned(ctx context.Context, table string) (intent *Intent, isUnderWay bool, err error) {
	intent, err = in.Find(ctx, table)
	if intent == nil {
		return nil, false, err
	}
	gate, err := in.GateOf(ctx, table)
	if err != nil || gate == GateShut {
		return nil, true, err
	}
	intent, err = in.FindOf(ctx, table, intent.Maker) // which may have finished before the look at the gate
	if intent == nil && err == nil {
		return in.Abandoned(ctx, table)
	}
	return intent, false, err
}

// TableGate is the state of a table's gate, at which package job has statements wait.
type TableGate uint8

// The values of TableGate.
const (
	GateShut TableGate = iota
	GateAjar
	GateOpen
)

// GateOf asks the home shard for the state of a table's gate.
func (in Intents) GateOf(ctx context.Context, table string) (TableGate, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	home := in.shards[schema.Home]
	var isOpen, isAjar bool
	query := "SELECT IS_FREE_LOCK('" + schema.LockName(in.cluster, table) + "'), NOT IS_FREE_LOCK('" + schema.AjarLockName(in.cluster, table) + "')"
	err := home.Control().QueryRowContext(ctx, query).Scan(&isOpen, &isAjar)
	switch {
	case err != nil:
		return GateShut, home.Unavailable(err)
	case isOpen:
		return GateOpen, nil
	case isAjar:
		return GateAjar, nil
	}
	return GateShut, nil
}
