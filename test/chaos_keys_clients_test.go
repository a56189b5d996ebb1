package test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// A contest has few values for many clients.
//
//	people  An email is unique, and so is a badge while it has its index. Its id is the shard key.
//	teams   Sharded by region, so the id needs an index.
//	tasks   They live with their team, and go with it.
//	posts   They go with their author, lose their reviewer, and keep their team from being deleted.
//	seats   Each label is on exactly one at all times, though labels are swapped and seats change shards.
//	        The label is the primary key: by any other, even one server's locking read misses a value that changes rows while it waits.
var contestSchema = []string{
	"CREATE TABLE people (id INT PRIMARY KEY, email VARCHAR(20) COLLATE utf8mb4_general_ci UNIQUE, badge INT, nick INT, n INT NOT NULL DEFAULT 0)",
	"CREATE TABLE teams (id INT PRIMARY KEY, region INT NOT NULL)",
	"CREATE TABLE tasks (id INT PRIMARY KEY, team INT, FOREIGN KEY (team) REFERENCES teams (id) ON DELETE CASCADE ON UPDATE CASCADE)",
	`CREATE TABLE posts (id INT PRIMARY KEY, author INT NOT NULL, reviewer INT, team INT,
		FOREIGN KEY (author) REFERENCES people (id) ON DELETE CASCADE ON UPDATE CASCADE,
		FOREIGN KEY (reviewer) REFERENCES people (id) ON DELETE SET NULL ON UPDATE CASCADE, FOREIGN KEY (team) REFERENCES teams (id))`,
	"CREATE TABLE seats (id INT NOT NULL UNIQUE, aisle INT NOT NULL, label INT PRIMARY KEY)",
	"INSERT INTO seats VALUES (0, 0, 0), (1, 1, 1), (2, 2, 2), (3, 3, 3), (4, 0, 4), (5, 1, 5)",
}

const seatCount = 6

// contestKeys are the columns by which a row is sought. The values of those up to the bar are unique.
var contestKeys = map[string]string{"people": "id email | badge nick", "teams": "id |", "tasks": "id | team", "posts": "id | author", "seats": "id label |"}

// contestReferences are the child, its column and its parent.
var contestReferences = [][3]string{{"tasks", "team", "teams"}, {"posts", "author", "people"}, {"posts", "reviewer", "people"}, {"posts", "team", "teams"}}

func (t *teller) anyPerson() int { return t.random.IntN(12) }
func (t *teller) anyTeam() int   { return t.random.IntN(6) }
func (t *teller) anyChild() int  { return t.random.IntN(24) }
func (t *teller) anyBadge() int  { return t.random.IntN(60) }

func (t *teller) anyEmail() string {
	return fmt.Sprintf("'%c@%d'", "aA"[t.random.IntN(2)], t.random.IntN(8))
}

func (t *teller) storePerson() {
	form := []string{
		"INSERT INTO %s", "INSERT IGNORE INTO %s", "REPLACE INTO %s", "INSERT INTO %s ON DUPLICATE KEY UPDATE n = n + 1",
		"INSERT INTO %s ON DUPLICATE KEY UPDATE email = VALUES(email)",
	}[t.random.IntN(5)]
	var rows []string
	for range 1 + t.random.IntN(2) {
		rows = append(rows, fmt.Sprintf("(%d, %s, %d, %d)", t.anyPerson(), t.anyEmail(), t.anyBadge(), t.random.IntN(4)))
	}
	t.ask(fmt.Sprintf(form, "people (id, email, badge, nick) VALUES "+listed(rows)))
}

var contestWrites = oneOf(
	(*teller).storePerson, (*teller).storePerson, (*teller).storePerson,
	func(t *teller) { t.ask("UPDATE people SET email = "+t.anyEmail()+" WHERE id = ?", t.anyPerson()) },
	func(t *teller) {
		t.ask("UPDATE people SET badge = ?, nick = ? WHERE email = "+t.anyEmail(), t.anyBadge(), t.random.IntN(4))
	},
	func(t *teller) { t.ask("UPDATE people SET id = ? WHERE email = "+t.anyEmail(), t.anyPerson()) },
	func(t *teller) { t.ask("DELETE FROM people WHERE email = " + t.anyEmail()) },
	func(t *teller) { t.ask("DELETE FROM people WHERE id = ?", t.anyPerson()) },
	func(t *teller) {
		t.ask("INSERT INTO teams VALUES (?, ?) ON DUPLICATE KEY UPDATE region = VALUES(region)", t.anyTeam(), t.random.IntN(8))
	},
	func(t *teller) { t.ask("INSERT INTO teams VALUES (?, ?)", t.anyTeam(), t.random.IntN(8)) },
	func(t *teller) { t.ask("UPDATE teams SET region = ? WHERE id = ?", t.random.IntN(8), t.anyTeam()) },
	func(t *teller) { t.ask("UPDATE teams SET id = ? WHERE id = ?", t.anyTeam(), t.anyTeam()) },
	func(t *teller) { t.ask("DELETE FROM teams WHERE id = ?", t.anyTeam()) },
	func(t *teller) { t.ask("INSERT INTO tasks VALUES (?, ?)", t.anyChild(), t.anyTeam()) },
	func(t *teller) { t.ask("REPLACE INTO tasks VALUES (?, ?)", t.anyChild(), t.anyTeam()) },
	func(t *teller) { t.ask("UPDATE tasks SET team = ? WHERE id = ?", t.anyTeam(), t.anyChild()) },
	func(t *teller) {
		t.ask("INSERT INTO posts VALUES (?, ?, ?, NULL)", t.anyChild(), t.anyPerson(), t.anyPerson())
	},
	func(t *teller) {
		t.ask("REPLACE INTO posts VALUES (?, ?, NULL, ?)", t.anyChild(), t.anyPerson(), t.anyTeam())
	},
	func(t *teller) { t.ask("UPDATE posts SET author = ? WHERE id = ?", t.anyPerson(), t.anyChild()) },
	func(t *teller) {
		t.ask("UPDATE seats SET aisle = ? WHERE label = ?", t.random.IntN(8), t.random.IntN(seatCount))
	},
)

func (t *teller) swapSeats() {
	labels := t.random.Perm(seatCount)
	ids := t.numbers("SELECT id FROM seats WHERE label = ? FOR UPDATE", labels[0])
	t.check(len(ids) == 1, "label", labels[0], "is on the seats", ids)
	if t.err == nil {
		t.ask("UPDATE seats SET label = -1 - id WHERE id = ?", ids[0])
		t.ask("UPDATE seats SET label = ? WHERE label = ?", labels[0], labels[1])
		t.ask("UPDATE seats SET label = ? WHERE id = ?", labels[1], ids[0])
	}
}

func (t *teller) findSeat() {
	label := t.random.IntN(seatCount)
	t.expect(label, "SELECT label FROM seats WHERE label = ?", label)
}

// These two lock all that they read, gaps too, and so see the tables of one moment.

func (t *teller) findNoEmailTwice() {
	emails := strings.Fields(strings.NewReplacer("NULL", "", ";", "").Replace(t.ask("SELECT LOWER(email) FROM people LOCK IN SHARE MODE")))
	t.check(len(slices.Compact(slices.Sorted(slices.Values(emails)))) == len(emails), "the emails are", emails)
}

func (t *teller) findNoOrphan() {
	r := contestReferences[t.random.IntN(len(contestReferences))]
	parents := t.numbers("SELECT id FROM " + r[2] + " LOCK IN SHARE MODE")
	for _, key := range t.numbers(fmt.Sprintf("SELECT %s FROM %s WHERE %[1]s IS NOT NULL LOCK IN SHARE MODE", r[1], r[0])) {
		t.check(slices.Contains(parents, key), r, "has", key, "but the parents are", parents)
	}
}

var contestants = []kind{
	{"a write", byDefault, contestWrites},
	{"a write", readCommitted, contestWrites},
	{"a write", byDefault, contestWrites},
	{"a write", readCommitted, contestWrites},
	{"two writes", byDefault, transaction(contestWrites, contestWrites)},
	{"two writes", readCommitted, transaction(contestWrites, contestWrites)},
	{"a write that is undone", byDefault, transaction(say("SAVEPOINT s"), contestWrites, say("ROLLBACK TO s"), contestWrites)},
	{"a swap", byDefault, transaction((*teller).swapSeats)},
	{"a swap", readCommitted, transaction((*teller).swapSeats)},
	{"a read by label", byDefault, (*teller).findSeat},
	{"a read by label", onPrimaries, transaction((*teller).findSeat, (*teller).findSeat)},
	{"a search for faults", byDefault, transaction(oneOf((*teller).findNoEmailTwice, (*teller).findNoOrphan))},
}

// contestErrors are those that the rows or a fault can cause. 0 is a lost connection.
var contestErrors = []uint16{0, 1040, 1062, 1180, 1194, 1205, 1213, 1290, 1317, 1402, 1429, 1430, 1451, 1452, 1761, 1969, 3024}

func (c *contest) keepFighting(ctx context.Context, p *process, stream uint64) {
	db, err := sql.Open("mysql", strings.TrimSuffix(p.dsn, "?interpolateParams=true"))
	if err != nil {
		c.Error(err)
		return
	}
	defer db.Close()
	db.SetMaxIdleConns(0) // so that a session ends when it is closed
	random, sessions := rand.New(rand.NewPCG(*seed, stream)), sessionsBySetting{}
	defer sessions.close()
	for ctx.Err() == nil {
		k := contestants[random.IntN(len(contestants))]
		c.recess.RLock()
		c.track(p, func(int64) { c.note(k, sessions.run(db, k, newTeller(random.Uint64()))) })
		c.recess.RUnlock()
	}
}

func (c *contest) note(k kind, err error) {
	outcome := fmt.Sprint(k.name, ": error ", errorNumber(err))
	if err == nil {
		c.acked.Add(1)
		outcome = k.name + ": done"
	} else if errors.Is(err, errTorn) {
		outcome = k.name + ": wrong"
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tally[outcome]++
	mustAwaitMove := errorNumber(err) == refused && strings.Contains(err.Error(), "is being resharded")
	isFault := errors.Is(err, errTorn) || !slices.Contains(contestErrors, errorNumber(err)) && !mustAwaitMove
	if isFault && c.tally[outcome] <= 3 {
		c.Errorf("%s %s: %s: %v", time.Now().Format(time.StampMilli), c.phase, k.name, err)
	}
}
