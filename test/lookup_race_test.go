package test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// In a relay, one row has each token at any time. The token passes from shard to shard, and so does a box with two things.
const relayTables = `runners: {key: id, algorithm: mod, lookups: [team]}
	boxes: {key: place, algorithm: mod, lookups: [id]}
	things: {parent: boxes, key: box}`

func (c *client) startRelay() {
	c.exec("CREATE TABLE runners (id INT PRIMARY KEY, token INT UNIQUE, team INT, n INT NOT NULL DEFAULT 0, KEY (team))",
		"CREATE TABLE boxes (id INT PRIMARY KEY, place INT NOT NULL)", "CREATE TABLE things (id INT, box INT, KEY (box))",
		"INSERT INTO runners (id)"+valuesUpTo(24, "#"), "UPDATE runners SET token = id, team = id WHERE id <= 3")
}

// handOn gives a token to another row.
func (c *client) handOn(token, from, to int) error {
	err := c.tryAll("BEGIN", fmt.Sprint("UPDATE runners SET token = NULL, team = NULL WHERE id = ", from),
		fmt.Sprintf("UPDATE runners SET token = %d, team = %[1]d WHERE id = %d", token, to), "COMMIT")
	if err != nil {
		c.exec("ROLLBACK")
	}
	return err
}

func TestALookupFindsAValueThatPassesBetweenShards(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.cluster(t, relayTables)
		proxies := []*runningProxy{c.serve(), c.serve()}
		setUp := proxies[0].connect()
		setUp.startRelay()

		// An entry's sites only grow, so each value is a new one, and passes over all the shards.
		var token atomic.Int64
		var isOver atomic.Bool
		var group sync.WaitGroup
		var updates atomic.Int64
		token.Store(1)
		for i, level := range []string{"", "", "READ COMMITTED", "REPEATABLE READ"} {
			reader, random := proxies[i%2].connect(), rand.New(rand.NewPCG(*seed, uint64(i)))
			group.Go(func() {
				for !isOver.Load() && !t.Failed() {
					reader.seekToken(random, level, int(token.Load()), &updates)
				}
			})
		}
		writer := proxies[1].connect()
		for value := 10; value < 10+20**rounds && !t.Failed(); value++ {
			writer.retry(func() error {
				return writer.tryAll("BEGIN", fmt.Sprintf("INSERT INTO runners (id, token, team) VALUES (%d, %d, %[2]d), (%[1]d + 1, NULL, NULL), "+
					"(%[1]d + 2, NULL, NULL), (%[1]d + 3, NULL, NULL)", 4*value, value), fmt.Sprintf("INSERT INTO boxes VALUES (%d, 0)", value),
					fmt.Sprintf("INSERT INTO things VALUES (1, %d), (2, %[1]d)", value), "COMMIT")
			})
			token.Store(int64(value))
			for step := range 3 {
				writer.retry(func() error { return writer.handOn(value, 4*value+step, 4*value+step+1) })
				writer.retry(func() error {
					return writer.try(fmt.Sprintf("UPDATE boxes SET place = %d WHERE id = %d", step+1, value))
				})
			}
		}
		isOver.Store(true)
		group.Wait()
		setUp.expect(fmt.Sprint(updates.Load()), "SELECT SUM(n) FROM runners")
	})
}

// retry repeats a transaction while it is a deadlock's victim.
func (c *client) retry(transaction func() error) {
	c.t.Helper()
	err := transaction()
	for errorNumber(err) == 1213 {
		c.exec("ROLLBACK")
		err = transaction()
	}
	if err != nil {
		c.t.Error(err)
	}
}

// seekToken checks that one row has a token, in one of many ways.
func (c *client) seekToken(random *rand.Rand, level string, token int, updates *atomic.Int64) {
	queries := []string{
		"SELECT 1 FROM runners WHERE token = #", "SELECT 1 FROM runners WHERE team = #", "SELECT COUNT(*) FROM runners WHERE token IN (#, -1)",
		"SELECT 1 FROM runners WHERE token = # FOR UPDATE", "SELECT 1 FROM runners WHERE team = # LOCK IN SHARE MODE",
		"SELECT COUNT(*) FROM runners a JOIN runners b ON b.token = a.team WHERE a.token = #",
		"SELECT IF(# = 1, 1, COUNT(*) - 1) FROM things WHERE box = #", "SELECT IF(# = 1, 1, COUNT(*) - 1) FROM boxes b JOIN things ON box = b.id WHERE b.id = #",
		"UPDATE runners SET n = n + 1 WHERE token = #", "UPDATE runners SET n = n + 1 WHERE team = #",
	}
	query := strings.ReplaceAll(queries[random.IntN(len(queries))], "#", fmt.Sprint(token))
	isUpdate := strings.HasPrefix(query, "UPDATE")
	c.retry(func() (err error) {
		if level != "" {
			c.exec("SET TRANSACTION ISOLATION LEVEL "+level, "BEGIN")
		}
		got, err := c.tryText(query)
		if isUpdate && err == nil {
			got, err = c.tryText("SELECT ROW_COUNT()")
		}
		if err == nil && level != "" {
			err = c.try("COMMIT")
		}
		if err == nil && got != "1" {
			return fmt.Errorf("%s under %q: got %q", query, level, got)
		}
		if err == nil && isUpdate {
			updates.Add(1)
		}
		return err
	})
}

func TestALookupPassesOverStrays(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		g, ops := s.growing(t, clubTables)
		w := g.twin()
		w.succeed(club...)
		ops.exec("RESHARD START")
		ops.reaches("ready")
		w.seek(20 * *rounds)
		ops.exec("RESHARD SWITCH")
		for shard := range 2 { // the strays get values that their rows have not, as if those had been swept from the index
			g.shard(shard).exec(fmt.Sprint("UPDATE members SET email = CONCAT('gone', id), phone = 'gone' WHERE id % 3 <> ", shard),
				fmt.Sprint("UPDATE items SET cart_id = id % 24 + 1 WHERE _shardgate_root % 3 <> ", shard))
		}
		for i := range 24 {
			for _, sql := range []string{
				"SELECT id FROM members WHERE email = 'gone#'", "UPDATE members SET n = n + 1 WHERE email = 'gone#'", "SELECT * FROM items WHERE cart_id = #",
				"SELECT COUNT(DISTINCT region) FROM members WHERE email = 'gone#'", "SELECT i.id FROM carts c JOIN items i ON i.cart_id = c.id WHERE c.id = #",
			} {
				w.same(strings.ReplaceAll(sql, "#", fmt.Sprint(i)))
			}
		}
		w.same("SELECT COUNT(DISTINCT region) FROM members WHERE phone LIKE 'gone'")
		w.seek(40 * *rounds)
	})
}

func TestALookupOnALaggingReplicaFindsTheOldRow(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		c := s.replicatedCluster(t, relayTables)
		c.extra = "replica_reads: {max_lag: 10m}"
		writer := c.serve().connect()
		writer.startRelay()
		c.awaitReplicas()
		reader := c.serve().connect() // whose proxy does not wait for those writes
		eventually(t, func() error {
			return errorUnless(reader.text("SELECT @@read_only + 0 FROM runners WHERE id IN (1, 6)") == "1; 1")
		})
		for _, replicas := range c.replicas {
			root(t, replicas[0]).exec("FLUSH TABLES WITH READ LOCK")
		}
		must(t, writer.handOn(1, 1, 6))
		writer.expect("6", "SELECT id FROM runners WHERE token = 1")
		for _, begin := range []string{"DO 0", "START TRANSACTION READ ONLY"} {
			reader.exec(begin)
			reader.expect("1", "SELECT id FROM runners WHERE token = 1")
			reader.expect("1", "SELECT id FROM runners WHERE team = 1")
		}
	})
}

func TestALookupNeedsNoShardButItsOwn(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		spare := s.spare(t)
		app := s.cluster(t, relayTables, s.servers[0], s.servers[1], spare).serve().connect()
		app.startRelay()
		app.exec("UPDATE runners SET token = id WHERE id % 3 < 2")
		isKeptThere := map[int]bool{}
		for token := 3; token <= 24; token += 3 {
			isKeptThere[token] = strings.Contains(app.text(fmt.Sprint("EXPLAIN ROUTE SELECT id FROM runners WHERE token = ", token)), " s2 ")
		}
		spare.Kill()
		for token, isLost := range isKeptThere {
			app.expect(fmt.Sprint(token), fmt.Sprint("SELECT id FROM runners WHERE id IN (1, 3, 6, 9, 12, 15, 18, 21, 24) AND token = ", token))
			if got, err := app.tryText(fmt.Sprint("SELECT id FROM runners WHERE token = ", token)); isLost != (err != nil) || !isLost && got != fmt.Sprint(token) {
				t.Errorf("token %d: got %q, %v", token, got, err)
			}
		}
	})
}
