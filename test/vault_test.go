package test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
)

// A vault is some tables, each with an invariant that every commit keeps and that half of one breaks.
//
//	purses, pockets  The three members of each group add up to 0. Those of the first groups share a shard.
//	cards            A card has the same amount as its purse.
//	rungs            Each height occurs once.
//	sales, totals    The global table has the sum of each group's sales.
//	twigs            The twigs of each tree add up to treeSize.
const vaultTables = `
purses: {key: id, algorithm: mod}
pockets: {key: id, algorithm: mod, split: {tables: 3, algorithm: mod}}
cards: {key: id, algorithm: mod}
rungs: {key: id, algorithm: mod}
sales: {key: id, algorithm: mod}
totals: {global: true}
twigs: {key: id, algorithm: mod}`

const (
	vaultGroups, localGroups = 6, 2
	rungCount                = 1200
	treeCount, treeSize      = 3, 4
)

type vault struct{ counter atomic.Int64 } // of stamps, and of the ids of twigs

// members returns the ids of a group's rows.
func members(group int) []any {
	first, stride := 16*group+group%4, 1
	if group < localGroups {
		stride = 4
	}
	return []any{first, first + stride, first + 2*stride}
}

func openVault(t *testing.T, db *sql.DB) *vault {
	v, rows := &vault{}, map[string][]string{}
	add := func(table string, values ...any) {
		rows[table] = append(rows[table], "("+strings.ReplaceAll(fmt.Sprint(values...), " ", ", ")+")")
	}
	for group := range vaultGroups {
		add("totals", group, 0)
		for _, id := range members(group) {
			add("purses", id, group, 0)
			add("pockets", id, group, 0)
			add("sales", id, group, 0)
			add("cards", cardOf(group, id), id, 0)
		}
	}
	for id := range rungCount {
		add("rungs", id, []int{id / 2, rungCount - 1 - id/2}[id%2])
	}
	for tree := range treeCount {
		add("twigs", tree, v.counter.Add(1), treeSize, 0)
	}
	const grouped = "id INT PRIMARY KEY, grp INT NOT NULL, n INT NOT NULL"
	for table, columns := range map[string]string{
		"purses": grouped, "pockets": grouped, "sales": grouped,
		"cards":  "id INT PRIMARY KEY, purse INT NOT NULL, n INT NOT NULL",
		"rungs":  "id INT PRIMARY KEY, height INT NOT NULL, KEY (height)",
		"totals": "grp INT PRIMARY KEY, n INT NOT NULL",
		"twigs":  "tree INT, id INT, n INT NOT NULL, stamp INT NOT NULL, PRIMARY KEY (tree, id)",
	} {
		create, fill := "CREATE TABLE "+table+" ("+columns+")", "INSERT INTO "+table+" VALUES "+strings.Join(rows[table], ", ")
		for _, statement := range []string{create, fill} {
			_, err := db.Exec(statement)
			must(t, err)
		}
	}
	return v
}

// cardOf returns the id of a purse's card, which is on the purse's shard in a local group, and on the next in any other.
func cardOf(group int, purse any) int {
	if group < localGroups {
		return purse.(int) + 1000
	}
	return purse.(int) + 1001
}

var errTorn = errors.New("half of a commit was seen")

// A teller is one run of a reader or writer. It sends nothing after its first error.
type teller struct {
	*vault
	conn       *sql.Conn
	random     *rand.Rand
	isPrepared bool
	timed      func(statement string, send func() error) error
	err        error
}

// newTeller makes all its choices by a seed, and so does the same again in a retry.
func newTeller(seed uint64) *teller {
	return &teller{random: rand.New(rand.NewPCG(seed, 0)), isPrepared: seed%2 == 1, timed: func(_ string, send func() error) error { return send() }}
}

// ask returns the rows of a statement, whose arguments are numbers.
func (t *teller) ask(query string, args ...any) (text string) {
	for ; !t.isPrepared && len(args) > 0; args = args[1:] {
		query = strings.Replace(query, "?", fmt.Sprint(args[0]), 1)
	}
	if t.err == nil {
		t.err = t.timed(query, func() (err error) {
			text, err = textOf(t.conn.QueryContext(context.Background(), query, args...))
			if err != nil {
				return fmt.Errorf("%s: %w", query, err)
			}
			return nil
		})
	}
	return text
}

// numbers returns all the cells of a result.
func (t *teller) numbers(query string, args ...any) (cells []int) {
	for cell := range strings.FieldsSeq(strings.ReplaceAll(t.ask(query, args...), ";", "")) {
		var n int
		if _, err := fmt.Sscan(cell, &n); err != nil {
			t.err = fmt.Errorf("%s gave %s: %w", query, cell, err)
		}
		cells = append(cells, n)
	}
	return cells
}

func (t *teller) check(holds bool, evidence ...any) {
	if t.err == nil && !holds {
		t.err = fmt.Errorf("%w: %v (prepared: %v)", errTorn, evidence, t.isPrepared)
	}
}

func (t *teller) expect(want any, query string, args ...any) {
	got := t.ask(query, args...)
	t.check(got == fmt.Sprint(want), query, args, "gave", got)
}

func sumOf(numbers []int) (sum int) {
	for _, n := range numbers {
		sum += n
	}
	return sum
}

func (t *teller) anyGroup() int    { return t.random.IntN(vaultGroups) }
func (t *teller) localGroup() int  { return t.random.IntN(localGroups) }
func (t *teller) spreadGroup() int { return localGroups + t.random.IntN(vaultGroups-localGroups) }

// amount is mostly 1, so that two wrong answers are often the same.
func (t *teller) amount() int { return max(1, t.random.IntN(20)-14) }

// twoOf returns two members of a group.
func (t *teller) twoOf(group int) (from, to any) {
	ids, order := members(group), t.random.Perm(3)
	return ids[order[0]], ids[order[1]]
}

// shift locks both rows in one statement, so two of them cannot deadlock.
func (t *teller) shift(table string, from, to any, amount int) {
	t.ask("UPDATE "+table+" SET n = n + IF(id = ?, ?, ?) WHERE id IN (?, ?)", from, -amount, amount, from, to)
}

func (t *teller) shiftPurses() {
	group, amount := t.anyGroup(), t.amount()
	from, to := t.twoOf(group)
	t.shift("purses", from, to, amount)
	t.shift("cards", cardOf(group, from), cardOf(group, to), amount)
}

func (t *teller) shiftPockets() {
	from, to := t.twoOf(t.anyGroup())
	t.shift("pockets", from, to, t.amount())
}

// swapRungs exchanges a low one with one that is past the deep page.
func (t *teller) swapRungs() {
	id := 2 * t.random.IntN(50)
	t.ask("UPDATE rungs SET height = ? - height WHERE id IN (?, ?)", rungCount-1, id, id+1)
}

func (t *teller) sell() {
	group, amount := t.anyGroup(), t.amount()*(2*t.random.IntN(2)-1)
	id, _ := t.twoOf(group)
	t.ask("UPDATE totals SET n = n + ? WHERE grp = ?", amount, group)
	t.ask("UPDATE sales SET n = n + ? WHERE id = ?", amount, id)
}

// A new twig has a higher id than the one that it comes from. So on one server, a scan that waits for the old one finds the new one.

// pickTwigs returns a tree, and the ids of its twigs in any order.
func (t *teller) pickTwigs() (tree int, ids []int) {
	tree = t.random.IntN(treeCount)
	ids = t.numbers("SELECT id FROM twigs WHERE tree = ?", tree)
	t.random.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	return tree, ids
}

func (t *teller) newTwigID() int64 { return t.counter.Add(1 + t.random.Int64N(4)) }

func (t *teller) splitTwig() {
	tree, ids := t.pickTwigs()
	if len(ids) == 0 {
		return
	}
	if row := t.numbers("SELECT n, stamp FROM twigs WHERE tree = ? AND id = ? AND n > 1 FOR UPDATE", tree, ids[0]); row != nil {
		t.ask("UPDATE twigs SET n = n - 1 WHERE tree = ? AND id = ?", tree, ids[0])
		t.ask("INSERT INTO twigs VALUES (?, ?, 1, ?)", tree, t.newTwigID(), row[1])
	}
}

func (t *teller) mergeTwigs() {
	tree, ids := t.pickTwigs()
	if len(ids) < 2 {
		return
	}
	if rows := t.numbers("SELECT n, stamp FROM twigs WHERE tree = ? AND id IN (?, ?) FOR UPDATE", tree, ids[0], ids[1]); len(rows) == 4 {
		t.ask("DELETE FROM twigs WHERE tree = ? AND id = ?", tree, ids[0])
		t.ask("UPDATE twigs SET n = ?, stamp = ? WHERE tree = ? AND id = ?", rows[0]+rows[2], min(rows[1], rows[3]), tree, ids[1])
	}
}

func (t *teller) moveTwig() {
	if tree, ids := t.pickTwigs(); len(ids) > 0 {
		t.ask("UPDATE twigs SET id = ? WHERE tree = ? AND id = ?", t.newTwigID(), tree, ids[0])
	}
}

// A script is what a reader or writer does.
type script func(*teller)

func inOrder(scripts ...script) script {
	return func(t *teller) {
		for _, s := range scripts {
			s(t)
		}
	}
}

func oneOf(scripts ...script) script {
	return func(t *teller) { scripts[t.random.IntN(len(scripts))](t) }
}

func say(statement string) script { return func(t *teller) { t.ask(statement) } }

func between(begin string, scripts ...script) script {
	return inOrder(slices.Concat([]script{say(begin)}, scripts, []script{say("COMMIT")})...)
}

func transaction(scripts ...script) script { return between("BEGIN", scripts...) }

// A kind is a script, with the setting that its session needs.
type kind struct {
	name, setting string
	script        script
}

const (
	byDefault     = ""
	onPrimaries   = "SET shardgate_route = 'primary'"
	noAutocommit  = "SET autocommit = 0"
	readCommitted = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"
)

var vaultWriters = []kind{
	{"purses", byDefault, transaction((*teller).shiftPurses)},
	{"pockets", byDefault, (*teller).shiftPockets},
	{"rungs", byDefault, (*teller).swapRungs},
	{"sales", byDefault, transaction((*teller).sell)},
	{"twigs that split", readCommitted, transaction((*teller).splitTwig)},
	{"twigs that merge", readCommitted, transaction((*teller).mergeTwigs)},
	{"twigs that move", readCommitted, (*teller).moveTwig},
}
