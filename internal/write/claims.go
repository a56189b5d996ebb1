package write

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// An id that a client gives must be unique over all sites, which no server sees. A write of such ids:
//
//  1. waits for any INSERT that has been assigned one and commits by itself, and probes the other sites for them;
//  2. locks the suspects in its own transaction, and so waits for whoever is writing them, as it would on one server;
//  3. writes;
//  4. probes again. Of two writes of one id, at least the later sees the other's row here. It is undone, and starts again.
//
// Without suspects, it locks nothing but its own rows, and for many ids the gaps between those; see amongown.go.

const (
	maxRaces     = 20
	maxRacePause = 200 * time.Millisecond

	shareLock     = "LOCK IN SHARE MODE"
	exclusiveLock = "FOR UPDATE"
)

// A race is the failure of a write that has met another with one of its ids, and is to start again.
type race struct{ final error }

func (r race) Error() string { return r.final.Error() }
func (r race) Unwrap() error { return r.final }

var errRace = race{wire.Errorf(mysql.ER_LOCK_WAIT_TIMEOUT, "The statement was undone, as others keep writing the same id; try restarting transaction")}

// untilUnraced calls attempt again after each race, which has undone it. Racers that have both been undone pause for different times.
func untilUnraced(j *job.Job, attempt func(isFirst bool) error) error {
	outcome, sequence, settings, lastID := j.Outcome, j.Client.Sequence(), j.Session.Settings, j.Session.LastInsertID
	for n := 1; ; n++ {
		err := attempt(n == 1)
		lost, isRace := errors.AsType[race](err)
		if !isRace {
			return err
		}
		hadRows := j.HasRows
		j.Outcome, j.Session.Settings, j.Session.LastInsertID = outcome, settings, lastID
		if n == maxRaces || hadRows && !j.Client.Rewind(sequence) {
			return lost.final
		}
		time.Sleep(rand.N(min(time.Millisecond<<n, maxRacePause)))
		if err := j.Tx.CheckTime(); err != nil {
			return err
		}
	}
}

// recheck is the look after the write.
func (p *probe) recheck() error {
	p.written = true
	found, err := p.run()
	if err == nil && len(found) > 0 {
		return errRace
	}
	return err
}

// atSites runs work at each of some sites, in their order, as one step of the statement.
func (p *probe) atSites(sites []schema.Site, use xa.Use, work func(*backend.Conn, schema.Site) error) error {
	if len(sites) == 0 {
		return nil
	}
	shards := make([]*backend.Shard, len(sites))
	for i, site := range sites {
		shards[i] = p.cluster.Shards[site.Shard]
	}
	shards = slices.Compact(shards)
	conns, err := p.job.EnterShards(shards, use)
	if err != nil {
		return err
	}
	for _, site := range sites {
		if err == nil {
			err = work(conns[slices.Index(shards, p.cluster.Shards[site.Shard])], site)
		}
	}
	return p.job.Tx.Leave(err)
}

// lock reads the id and some further values of the rows that are suspected, in the session's transaction.
func (p *probe) lock(all suspects, lock string, further []string, visit func(schema.Site, schema.ID, []wire.Value)) error {
	columns := strings.Join(append([]string{p.column.Export(sqltext.QuoteName(p.column.Name), false)}, further...), ", ")
	return p.atSites(all.sites(), useFor(lock), func(conn *backend.Conn, site schema.Site) error {
		for ids := range slices.Chunk(all[site], idsPerQuery) {
			result, err := conn.Fetch(p.selectRows(columns, site, match{ids: ids}, allRows+" "+lock))
			if err != nil {
				return err
			}
			for _, row := range result.Rows {
				visit(site, p.column.ParseID(row[0].Data), row[1:])
			}
		}
		return nil
	})
}

func useFor(lock string) xa.Use {
	if lock == shareLock {
		return xa.Share
	}
	return xa.Lock
}

// noteOdds adds to the known suspects the ids that the statement itself gives to rows of different sites.
func (p *probe) noteOdds() {
	for i := 1; i < len(p.claims); i++ {
		if a, b := p.claims[i-1], p.claims[i]; a.ID == b.ID && a.Site != b.Site {
			p.known[a.Site], p.known[b.Site] = append(p.known[a.Site], a.ID), append(p.known[b.Site], b.ID)
		}
	}
	for _, ids := range p.known {
		slices.Sort(ids)
	}
}

// findDuplicate follows the write. It compares the known suspects with the rows that have been stored, and returns the error of a pair that are equal.
func (p *probe) findDuplicate() (duplicate, err error) {
	all := suspects{}
	for _, claim := range p.claims {
		for site := range p.known {
			if site != claim.Site && p.known.has(site, claim.ID) {
				all[site], all[claim.Site] = append(all[site], claim.ID), append(all[claim.Site], claim.ID)
			}
		}
	}
	keys := p.table.IDKeys()
	var further []string
	for _, key := range keys {
		further = append(further, keyText(key), keyWeight(p.table.Definition, key))
	}
	type entry struct {
		key    int
		weight string
	}
	holders := map[entry]schema.Site{}
	err = p.lock(all, shareLock, further, func(site schema.Site, _ schema.ID, cells []wire.Value) {
		for i, key := range keys {
			text, weight := cells[2*i], cells[2*i+1]
			if holder, held := holders[entry{i, string(weight.Data)}]; held && holder != site && !weight.Null && duplicate == nil {
				duplicate = p.duplicateOf(key, string(text.Data))
			}
			holders[entry{i, string(weight.Data)}] = site
		}
	})
	return duplicate, err
}

// keyText returns SQL for a row's entry in a key, as a server's message has it.
func keyText(key schema.Unique) string {
	values := make([]string, len(key.Columns))
	for i, name := range key.Columns {
		values[i] = "CONVERT(" + sqltext.QuoteName(name) + " USING utf8mb4)"
	}
	return "CAST(CONCAT_WS('-', " + strings.Join(values, ", ") + ") AS BINARY)"
}

// keyWeight returns SQL for bytes that are the same where rows are equal in a key. They are NULL for a row that equals none.
func keyWeight(d *schema.Definition, key schema.Unique) string {
	values := make([]string, len(key.Columns))
	for i, name := range key.Columns {
		column, quoted := d.Column(name), sqltext.QuoteName(name)
		value := column.Export(quoted, false)
		if column.Collation != "" {
			value = fmt.Sprintf("WEIGHT_STRING(IF(%s = RTRIM(%[1]s), RTRIM(%[1]s), %[1]s))", quoted)
		}
		values[i] = "HEX(" + value + ")"
	}
	return "CAST(CONCAT(" + strings.Join(values, ", ' ', ") + ") AS BINARY)"
}

func (p *probe) duplicateOf(key schema.Unique, entry string) error {
	if key.Partial {
		return refuseVague(p.table)
	}
	name := key.Name
	if !p.job.Session.MariaDB {
		name = p.table.Name() + "." + name
	}
	return wire.Errorf(mysql.ER_DUP_ENTRY, "Duplicate entry '%s' for key '%s'", entry, name)
}

func refuseVague(t *schema.Table) error {
	return wire.Refuse("this value of "+t.Definition.AutoIncrement().Name+", which a row on another shard or physical table has too",
		"the proxy cannot tell whether they are equal in the rest of their unique key", "give that key's columns as plain values, or give another id")
}
