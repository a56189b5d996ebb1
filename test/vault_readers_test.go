package test

import (
	"errors"
	"slices"
	"strings"
)

func (t *teller) sum() { t.expect(0, "SELECT SUM(n) FROM purses WHERE id >= ?", 0) }

var errNotOnReplicas = errors.New("a primary has answered")

// sumOnReplicas counts only if they have answered, which shows that the other reads have the chance too.
func (t *teller) sumOnReplicas() {
	sum, isReadOnly, _ := strings.Cut(t.ask("SELECT SUM(n), MIN(@@read_only + 0) FROM purses WHERE id >= ?", 0), " ")
	t.check(sum == "0", "the sum is", sum)
	if t.err == nil && isReadOnly != "1" {
		t.err = errNotOnReplicas
	}
}

func (t *teller) keyed() {
	amounts := t.numbers("SELECT n FROM purses WHERE id IN (?, ?, ?)", members(t.spreadGroup())...)
	t.check(len(amounts) == 3 && sumOf(amounts) == 0, "a group has", amounts)
}

func (t *teller) ordered(table string) {
	cells, sums := t.numbers("SELECT grp, n FROM "+table+" WHERE id >= ? ORDER BY n, id", 0), [vaultGroups]int{}
	for row := range slices.Chunk(cells, 2) {
		sums[row[0]] += row[1]
	}
	t.check(len(cells) == 2*3*vaultGroups && sums == [vaultGroups]int{}, table, "has", cells)
}

func (t *teller) merge()      { t.ordered("purses") }
func (t *teller) splitMerge() { t.ordered("pockets") }
func (t *teller) splitSum()   { t.expect(0, "SELECT SUM(n) FROM pockets WHERE id >= ?", 0) }

func (t *teller) deepPage() {
	t.expect("1100; 1101; 1102", "SELECT height FROM rungs ORDER BY height LIMIT ?, 3", 1100)
}

const pursesAndCards = "SELECT COUNT(*), SUM(p.n), SUM(p.n <> c.n) FROM purses p JOIN cards c ON c.purse = p.id WHERE "

func (t *teller) gather() { t.expect("18 0 0", pursesAndCards+"p.id >= ?", 0) }

// Only commits on one shard, which leave no marks, change the rows of these two.
func (t *teller) localGather() {
	t.expect("3 0 0", pursesAndCards+"p.id IN (?, ?, ?)", members(t.localGroup())...)
}

func (t *teller) localSplit() {
	amounts := t.numbers("SELECT n FROM pockets WHERE id IN (?, ?, ?)", members(t.localGroup())...)
	t.check(len(amounts) == 3 && sumOf(amounts) == 0, "a group has", amounts)
}

// globalJoin reads the global table's copies on three shards.
func (t *teller) globalJoin() {
	t.expect("0 0", "SELECT SUM(s.n) - MIN(g.n), SUM(s.n) - MAX(g.n) FROM sales s JOIN totals g USING (grp) WHERE grp = ?", t.spreadGroup())
}

func (t *teller) globalSubquery() {
	t.expect(0, "SELECT (SELECT SUM(n) FROM totals) - (SELECT SUM(n) FROM sales WHERE id >= ?)", 0)
}

// oneByOne returns the sum of a group, which it reads from one shard at a time.
func (t *teller) oneByOne(table string, group int) (sum int) {
	for _, i := range t.random.Perm(3) {
		sum += sumOf(t.numbers("SELECT n FROM "+table+" WHERE id = ?", members(group)[i]))
	}
	return sum
}

func (t *teller) shardByShard() {
	table := []string{"purses", "pockets"}[t.random.IntN(2)]
	sum := t.oneByOne(table, t.spreadGroup())
	t.check(sum == 0, "a group of", table, "has", sum)
}

func (t *teller) globalThenSharded() {
	group := t.spreadGroup()
	total := t.numbers("SELECT n FROM totals WHERE grp = ?", group)
	sum := t.oneByOne("sales", group)
	t.check(sum == sumOf(total), "sales of", sum, "have the total", total)
}

// pointThenSum also finds out if a snapshot has been exchanged for a later one.
func (t *teller) pointThenSum(meanwhile script) {
	id, _ := t.twoOf(t.spreadGroup())
	n := t.numbers("SELECT n FROM purses WHERE id = ?", id)
	meanwhile(t)
	t.expect(-sumOf(n), "SELECT SUM(n) FROM purses WHERE id <> ?", id)
}

func (t *teller) lockTree() {
	mode := []string{"FOR UPDATE", "LOCK IN SHARE MODE"}[t.random.IntN(2)]
	t.expect(treeSize, "SELECT SUM(n) FROM twigs WHERE tree = ? "+mode, t.random.IntN(treeCount))
}

func (t *teller) lockTwigs() {
	amounts := t.numbers("SELECT n FROM twigs WHERE tree = ? FOR UPDATE", t.random.IntN(treeCount))
	t.check(sumOf(amounts) == treeSize, "a tree has", amounts)
}

// stampTree must change each twig once. New twigs inherit the stamp, so no lower one may ever be seen again.
func (t *teller) stampTree() {
	tree, stamp := t.random.IntN(treeCount), t.counter.Add(1)
	t.ask("UPDATE twigs SET stamp = IF(stamp = ?, -1, GREATEST(stamp, ?)) WHERE tree = ?", stamp, stamp, tree)
	t.expect("", "SELECT /*+ PRIMARY */ id, stamp FROM twigs WHERE tree = ? AND stamp < ?", tree, stamp)
}

// queries are single statements that lock nothing.
var queries = []kind{
	{name: "sum", script: (*teller).sum},
	{name: "keyed IN", script: (*teller).keyed},
	{name: "ordered merge", script: (*teller).merge},
	{name: "deep page", script: (*teller).deepPage},
	{name: "gathered join", script: (*teller).gather},
	{name: "split table", script: oneOf((*teller).splitSum, (*teller).splitMerge)},
	{name: "global table", script: oneOf((*teller).globalJoin, (*teller).globalSubquery)},
}

func anyQuery(t *teller) { queries[t.random.IntN(len(queries))].script(t) }

const lone = "lone " // starts the name of a kind that has no transaction

// vaultReaders returns readers of every kind.
func vaultReaders() (kinds []kind) {
	for _, q := range queries {
		kinds = append(kinds, kind{lone + q.name, byDefault, q.script}, kind{lone + q.name + " on primaries", onPrimaries, q.script})
	}
	kinds = append(kinds, kind{lone + "sum that replicas answer", byDefault, (*teller).sumOnReplicas})
	return slices.Concat(kinds, repeatableReaders(), committedReaders())
}

func repeatableReaders() []kind {
	shardByShard := script((*teller).shardByShard)
	pointThenSum := func(t *teller) { t.pointThenSum(inOrder()) }
	anything := inOrder(oneOf(shardByShard, pointThenSum, (*teller).globalThenSharded), anyQuery)
	return []kind{
		{"RR, one shard at a time", byDefault, transaction(shardByShard)},
		{"RR, a row and then a sum", byDefault, transaction(pointThenSum)},
		{"RR, a global table and then a sharded one", byDefault, transaction((*teller).globalThenSharded)},
		{"RR, any two queries", byDefault, transaction(anyQuery, anyQuery)},
		{"RR, a write first", byDefault, transaction((*teller).shiftPurses, anything)},
		{"RR, a write between reads", byDefault, transaction(func(t *teller) { t.pointThenSum((*teller).swapRungs) })},
		{"RR, READ ONLY", byDefault, between("START TRANSACTION READ ONLY", anything)},
		{"RR, WITH CONSISTENT SNAPSHOT", byDefault, between("START TRANSACTION WITH CONSISTENT SNAPSHOT", anything)},
		{"RR, autocommit = 0", noAutocommit, inOrder(anything, say("COMMIT"))},
	}
}

func committedReaders() (kinds []kind) {
	for _, k := range []struct {
		name        string
		write, read script
	}{
		{"sum", (*teller).shiftPurses, oneOf((*teller).sum, (*teller).keyed, (*teller).merge)},
		{"deep page", (*teller).swapRungs, (*teller).deepPage},
		{"gathered join", (*teller).shiftPurses, (*teller).gather},
		{"gathered join in one shard", (*teller).shiftPurses, (*teller).localGather},
		{"split table", (*teller).shiftPockets, oneOf((*teller).splitSum, (*teller).splitMerge)},
		{"split table in one shard", (*teller).shiftPockets, (*teller).localSplit},
	} {
		kinds = append(kinds,
			kind{"RC, " + k.name, readCommitted, transaction(k.read)}, kind{"RC, " + k.name + " after a write", readCommitted, transaction(k.write, k.read)})
	}
	for _, k := range []kind{{name: "locking read", script: oneOf((*teller).lockTree, (*teller).lockTwigs)}, {name: "UPDATE", script: (*teller).stampTree}} {
		kinds = append(kinds, kind{"RC, " + k.name, readCommitted, transaction(k.script)}, kind{lone + k.name + " under RC", readCommitted, k.script})
	}
	return append(kinds, kind{"RC, global table", readCommitted, transaction(oneOf((*teller).globalJoin, (*teller).globalSubquery))})
}
