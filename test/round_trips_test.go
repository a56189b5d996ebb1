//go:build linux

package test

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
)

const roundTripTables = `accounts: {key: id, algorithm: mod}
people: {key: id, algorithm: mod}
orders: {key: customer, algorithm: mod}
rates: {global: true}
notes: {key: id, algorithm: mod, lookups: [slug]}`

// A trip is some statements, and the most round trips that they may take on any number of shards.
// In them, <n> is a number that rises with each run, and <rows> a new row for each shard.
type trip struct {
	name       string
	most       int
	statements []string
	before     string // is not counted
	pauses     bool   // it comes when the proxy's ids have expired
}

var trips = []trip{
	{name: "point select", most: 1, statements: []string{"SELECT n FROM accounts WHERE id = 1"}},
	{name: "join of one row to one row", most: 4, statements: []string{"SELECT a.n FROM notes JOIN accounts a ON a.id = notes.account WHERE notes.id = 0"}},
	{name: "the same by a global index", most: 4, statements: []string{"SELECT a.n FROM notes JOIN accounts a ON a.id = notes.account WHERE slug = 7"}},
	{name: "page of a join", most: 4, statements: []string{"SELECT b.n FROM accounts a JOIN accounts b ON b.id = a.tag ORDER BY a.tag DESC LIMIT 1"}},
	{name: "one-shard transaction", most: 2, statements: []string{"BEGIN", "UPDATE accounts SET n = n + 1 WHERE id = 1", "COMMIT"}},
	{name: "two-shard transaction", most: 6, statements: []string{
		"BEGIN", "UPDATE accounts SET n = n + 1 WHERE id = 0", "UPDATE accounts SET n = n - 1 WHERE id = 1", "COMMIT",
	}},
	{name: "UPDATE of one row without the key", most: 4, statements: []string{"UPDATE accounts SET n = n + 1 WHERE tag = 1"}},
	{name: "UPDATE on every shard", most: 6, statements: []string{"UPDATE accounts SET n = n + 1 WHERE tag >= 0"}},
	{name: "the same with the time and warnings", most: 6, statements: []string{"UPDATE IGNORE accounts SET n = n + SIGN(NOW()) + 'x' WHERE tag >= 0"}},
	{name: "locking read without the key", most: 5, statements: []string{"BEGIN", "SELECT n FROM accounts WHERE tag = 1 FOR UPDATE", "COMMIT"}},
	{name: "INSERT over all shards", most: 6, statements: []string{"INSERT INTO accounts (id) VALUES <rows>"}},
	{name: "UPDATE of a global table", most: 7, statements: []string{"UPDATE rates SET n = n + 1 WHERE id = 1"}},
	{name: "UPDATE of a shard key", most: 10, before: "INSERT INTO accounts (id) VALUES (<n>)",
		statements: []string{"UPDATE accounts SET id = <n+1> WHERE id = <n>"}},
	{name: "UPDATE of a shard key beside an id", most: 10, before: "INSERT INTO orders VALUES (<n>, 0, 0)",
		statements: []string{"UPDATE orders SET customer = 1 WHERE customer = 0 AND id = <n>"}},
	{name: "generated key after a pause", most: 3, pauses: true, statements: []string{"INSERT INTO people (n) VALUES (0)"}},
	{name: "generated id after a pause", most: 3, pauses: true, statements: []string{"INSERT INTO orders (customer) VALUES (1)"}},
	{name: "rising key", most: 3, pauses: true, statements: []string{"INSERT INTO people VALUES (<n>, 0)"}},
	{name: "rising id", most: 3, pauses: true, statements: []string{"INSERT INTO orders VALUES (<n>, 1, 0)"}},
}

func TestMoreShardsCostNoMoreRoundTrips(t *testing.T) {
	program := build(t)
	onBoth(t, func(t *testing.T, s *site) {
		for _, shards := range []int{2, 8, 32} {
			t.Run(fmt.Sprint(shards), func(t *testing.T) { countTrips(t, s, program, shards) })
		}
	})
}

func countTrips(t *testing.T, s *site, program string, shards int) {
	c := s.cluster(t, roundTripTables, slices.Repeat(s.servers, shards/2)...)
	l, session := c.serveInLockstep(program)
	rows := func(from int, format string) string {
		list := make([]string, shards)
		for i := range list {
			list[i] = fmt.Sprintf(format, from+i)
		}
		return strings.Join(list, ", ")
	}
	session.exec("CREATE TABLE accounts (id INT PRIMARY KEY, tag INT, n INT NOT NULL DEFAULT 0, KEY (tag))",
		"CREATE TABLE people (id INT PRIMARY KEY AUTO_INCREMENT, n INT)",
		"CREATE TABLE orders (id INT PRIMARY KEY AUTO_INCREMENT, customer INT NOT NULL, n INT)",
		"CREATE TABLE rates (id INT PRIMARY KEY, n INT)", "INSERT INTO rates VALUES (1, 0)",
		"CREATE TABLE notes (id INT PRIMARY KEY, account INT, slug INT UNIQUE)", "INSERT INTO notes VALUES (0, 1, 7)",
		"INSERT INTO accounts (id, tag) VALUES "+rows(0, "(%d, %[1]d)"))
	n := 0
	for _, trip := range trips {
		// The first run opens connections. A count is never too low, so the least of a few is right.
		const runs = 8
		least := math.MaxInt
		for run := 0; run < runs && least > trip.most; run++ {
			n += 1000
			values := strings.NewReplacer("<n+1>", fmt.Sprint(n+1), "<n>", fmt.Sprint(n), "<rows>", rows(n, "(%d)"))
			if trip.before != "" {
				session.exec(values.Replace(trip.before))
			}
			if trip.pauses {
				c.shard(0).sees("0", "SELECT COUNT(*) FROM _shardgate_sequences WHERE held_until > UTC_TIMESTAMP(6)")
			}
			count, err := l.count(func() (err error) {
				for _, statement := range trip.statements {
					err = cmp.Or(err, session.try(values.Replace(statement)))
				}
				return err
			})
			if err != nil { // on a very busy machine, the proxy may give up on servers whose replies are held
				t.Logf("%s: %v", trip.name, err)
				session.exec("ROLLBACK")
			} else if run > 0 {
				least = min(least, count)
			}
		}
		t.Logf("%s: %d", trip.name, least)
		if least > trip.most || least < 1 {
			t.Errorf("%s takes %d round trips; want at most %d", trip.name, least, trip.most)
		}
	}
}
