package write

import (
	"cmp"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// During a move, a shard's own constraints see its strays. One that is in a write's way is evicted, and the write is
// sent again. Before the switch, the mover reads of that, and copies the row anew.

// maxEvictions bounds how often one write is sent.
const maxEvictions = 1000

const maxGuesses = 64

const afterTheMove = "wait until SHOW RESHARD says done or cancelled"

func ofStrays(verb string, t *schema.Table, site schema.Site, m match, tail string) wire.Query {
	return about(verb, t, site, m, "NOT ("+t.OwnsAt(site, "")+")", tail)
}

// pastDuplicates calls send until it fails for no stray. An error of a duplicate has undone what send did.
// clashes is a condition for the rows that share a unique key with those that it writes, as far as their values are known.
func pastDuplicates(conn *backend.Conn, t *schema.Table, site schema.Site, clashes wire.Query, send func() error) error {
	for n := 0; ; n++ {
		err := send()
		if wire.Code(err) != mysql.ER_DUP_ENTRY || n == maxEvictions {
			return err
		}
		found, failure := evictFirst(conn, t, site, append([]wire.Query{clashes}, guessesFrom(t, entryIn(wire.AsError(err).Message))...))
		if !found || failure != nil {
			return cmp.Or(failure, err)
		}
	}
}

// evictFirst evicts the strays of the first condition that has any.
func evictFirst(conn *backend.Conn, t *schema.Table, site schema.Site, conditions []wire.Query) (bool, error) {
	for _, condition := range conditions {
		if len(condition.SQL) == 0 {
			continue
		}
		if found, err := evict(conn, t, site, condition); found || err != nil {
			return found, err
		}
	}
	return false, nil
}

// confirmDuplicate returns a write's error, unless that is of a duplicate which may be a stray's, in a value that only the server knows.
// Those of an upsert's assignments are such values.
func confirmDuplicate(conn *backend.Conn, t *schema.Table, site schema.Site, isUpsert bool, err error) error {
	if wire.Code(err) != mysql.ER_DUP_ENTRY || !t.Strays.Has(site.Shard) {
		return err
	}
	message, uniques := wire.AsError(err).Message, t.LooseUniques()
	i := slices.IndexFunc(uniques, func(unique schema.Unique) bool { return schema.NamesKey(message, unique.Name) })
	if i < 0 || !isUpsert && !isComputed(t.Definition, uniques[i]) {
		return err
	}
	for _, guess := range guessesFrom(t, entryIn(message)) {
		own, failure := conn.Fetch(about("SELECT 1", t, site, match{condition: guess}, t.NotStray(site, ""), "LIMIT 1 "+shareLock))
		failure = unlessIncomparable(failure)
		if failure != nil || len(own.Rows) > 0 {
			return cmp.Or(failure, err)
		}
	}
	return wire.Refuse("this value of the key "+uniques[i].Name+" now",
		t.Name()+" is being resharded, and the row that has the value may belong to another shard", afterTheMove)
}

// isComputed reports whether a unique key has an expression or a generated column.
func isComputed(d *schema.Definition, unique schema.Unique) bool {
	return slices.ContainsFunc(d.PartsOfKey(unique), schema.Part.IsComputed)
}

// guessesFrom returns conditions for a row that has an entry, as a server writes it, in a unique key. They are for values that
// only the server knows: those of generated columns, and of an upsert's assignments. A wrong guess can only find another stray.
func guessesFrom(t *schema.Table, entry string) (conditions []wire.Query) {
	var divide func(columns []string, rest, condition string)
	divide = func(columns []string, rest, condition string) {
		equal := func(value string) string {
			return condition + sqltext.QuoteName(columns[0]) + " = " + sqltext.QuoteText(value)
		}
		if len(columns) == 1 {
			conditions = append(conditions, wire.Query{SQL: []byte(equal(rest))})
			return
		}
		for i := 0; i < len(rest) && len(conditions) < maxGuesses; i++ {
			if rest[i] == '-' { // which stands between values, and in some
				divide(columns[1:], rest[i+1:], equal(rest[:i])+" AND ")
			}
		}
	}
	for _, unique := range t.LooseUniques() {
		if !unique.Partial && entry != "" {
			divide(unique.Columns, entry, "")
		}
	}
	return conditions
}

// clearOfStrays sends a part of an INSERT, so that it meets no stray. One that does not fail on
// duplicates tells nothing of them, so they are looked for before it, and again once it has its locks.
func (in *insertion) clearOfStrays(conn *backend.Conn, part *plan.Part, send func() error) error {
	if !in.Table.Strays.Has(part.Site.Shard) {
		return send()
	}
	look := func(lock string) (bool, error) {
		if len(part.Clashes.SQL) == 0 || !in.OutlivesDuplicates() {
			return false, nil
		}
		result, err := conn.Fetch(ofStrays("SELECT 1", in.Table, part.Site, match{condition: part.Clashes}, "LIMIT 1"+lock))
		return len(result.Rows) > 0, err
	}
	found, err := look("")
	if found {
		_, err = evict(conn, in.Table, part.Site, part.Clashes)
	}
	if err == nil {
		err = pastDuplicates(conn, in.Table, part.Site, part.Clashes, send)
		err = confirmDuplicate(conn, in.Table, part.Site, in.Upsert, err)
	}
	if err != nil {
		return err
	}
	found, err = look(" LOCK IN SHARE MODE")
	if found {
		return errMetStray(in.Table)
	}
	return err
}

func errMetStray(t *schema.Table) error {
	return wire.Errorf(mysql.ER_LOCK_WAIT_TIMEOUT, "The statement was undone, as it met a row of %s that is being moved; try restarting transaction", t.Name())
}
