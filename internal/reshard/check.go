package reshard

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/catalog"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

// checkTables returns why the move's tables cannot be moved.
func checkTables(m *catalog.Move) (faults []error) {
	for _, name := range slices.Sorted(maps.Keys(m.To.Tables)) {
		if t := m.To.Tables[name]; t.Definition != nil {
			err := cmp.Or(checkDescent(m, t), checkTable(withRoot(m.To, t), m.To))
			if err == nil { // the others rely on its keys
				err = cmp.Or(checkKeptReferences(m, t), checkViewSources(m, t))
			}
			if err != nil {
				faults = append(faults, fmt.Errorf("table %s: %w", t.Name(), err))
			}
		}
	}
	for name, program := range m.From.Programs {
		title := strings.ToLower(name.Kind) + " " + name.Name
		if !m.To.All.Has(slices.Index(m.To.Shards, program.Shard)) {
			faults = append(faults, fmt.Errorf("the %s is on shard %s, which would leave; drop it first", title, program.Shard))
		} else if program.Text == "" {
			faults = append(faults, fmt.Errorf("the backend's account cannot read the text of the %s; create it anew through the proxy", title))
		} else if t := m.To.Tables[program.Table]; t != nil && t.Moving {
			faults = append(faults, fmt.Errorf("table %s has the %s, which the copies would set off; drop it first", t.Name(), title))
		}
		for _, t := range tablesIn(program, m.To) {
			if t.Moving && program.Table != strings.ToLower(t.Name()) && (!t.Rule.Global || !m.From.Table(t.Name()).Rule.Global) {
				faults = append(faults, fmt.Errorf("the %s names the table %s, which would move away from it; drop it first", title, t.Name()))
			}
		}
	}
	return faults
}

func checkTable(t *schema.Table, d *schema.Database) error {
	switch {
	case !t.Moving:
		return nil
	case !strings.EqualFold(t.Definition.Engine, "InnoDB"):
		return errors.New("only InnoDB tables can be moved")
	case t.Definition.Primary == nil:
		return errors.New("it has no primary key, by which its rows could be followed; add one first")
	case t.Definition.IsUneven():
		return errors.New("its columns differ between shards; complete that change first")
	}
	return t.Validate(d)
}

// tablesIn returns the tables that a program may name.
func tablesIn(program schema.Program, d *schema.Database) (tables []*schema.Table) {
	var s sqltext.Statement
	_ = s.Read([]byte(program.Text), sqltext.Dialect{Mode: program.Mode}) // a server has accepted it
	for i := range s.Tokens {
		if t := d.Tables[strings.ToLower(s.Name(i))]; s.IsName(i) && t != nil && !slices.Contains(tables, t) {
			tables = append(tables, t)
		}
	}
	return tables
}

// checkServers checks the tables, and that each server's binary log will tell of all their changes.
func (sc *scope) checkServers(ctx context.Context) error {
	faults := checkTables(sc.Move)
	for _, l := range sc.links.distinct() {
		if err := l.checkLog(ctx); err != nil && !isLasting(err) {
			return err
		} else if err != nil {
			faults = append(faults, err)
		}
	}
	if faults != nil {
		return failure{errors.Join(faults...)}
	}
	return nil
}

// checkLog checks that the link's account can read the binary log, and that this has the rows which others and the mover change.
func (l *link) checkLog(ctx context.Context) error {
	var logsRows, mayFollow bool
	err := l.reader.QueryRowContext(ctx, "SELECT @@log_bin AND @@sql_log_bin AND @@global.binlog_format = 'ROW' AND @@binlog_format = 'ROW'").Scan(&logsRows)
	if err == nil {
		err = backend.EachRow(ctx, l.reader, "SHOW GRANTS", nil, func(row []string) {
			mayFollow = mayFollow || followGrant.MatchString(row[0])
		})
	}
	if err == nil && logsRows {
		logsRows, err = l.logsShards(ctx)
	}
	switch {
	case err != nil && !isLasting(err):
		return err
	case err != nil || !mayFollow:
		return failf("the account of %s cannot read the binary log; grant it REPLICATION SLAVE and REPLICATION CLIENT", l.backends[0])
	case !logsRows:
		return failf("%s needs log_bin, binlog_format = ROW, and no binlog-do-db or binlog-ignore-db that leaves a shard out", l.backends[0].Server.Addr)
	}
	return nil
}

var followGrant = regexp.MustCompile(`^GRANT .*(ALL PRIVILEGES|REPLICATION SLAVE)(,.*)? ON \*\.\*`)

// checkTargets checks that no table is at a new place, since it would be replaced, and that the old ones can be copied.
// With made set, the tables at the new places are the move's own.
func (sc *scope) checkTargets(ctx context.Context, made bool) error {
	for _, name := range sc.Tables {
		t := sc.tables[name]
		for _, p := range t.other.places {
			if made || t.isShared(p) || schema.IsOwn(name) { // a new shard gets the proxy's tables when the move starts
				continue
			}
			if definition, _, err := sc.showCreate(ctx, p); definition != "" || err != nil {
				return cmp.Or(err, failf("%s has a table %s already; drop or rename it", sc.Shards[p.shard], p.name))
			}
		}
		if definition, err := sc.exactCreate(ctx, t.own.places[0]); err != nil {
			return err
		} else if strings.Contains(definition, " WITH SYSTEM VERSIONING") {
			return failf("table %s is system-versioned, and its history cannot be copied", t.own.Name())
		}
	}
	return nil
}

// fingerprints returns for each table a hash of its definitions and triggers at the old places and the new.
func (sc *scope) fingerprints(ctx context.Context) (map[string]string, error) {
	all := map[string]string{}
	for name, t := range sc.tables {
		hash := sha256.New()
		for _, p := range slices.Concat(t.own.places, keep(t.other.places, func(p place) bool { return !t.isShared(p) })) {
			definition, _, err := sc.showCreate(ctx, p)
			if err == nil {
				err = backend.EachRow(ctx, sc.links[p.shard].reader,
					"SELECT TRIGGER_NAME FROM information_schema.TRIGGERS WHERE TRIGGER_SCHEMA = ? AND EVENT_OBJECT_TABLE = ?",
					[]any{sc.Shards[p.shard].Primary().Schema, p.name}, func(row []string) { definition += row[0] })
			}
			hash.Write([]byte(definition))
			if err != nil {
				return nil, err
			}
		}
		all[name] = hex.EncodeToString(hash.Sum(nil)[:8])
	}
	return all, nil
}

// checkDefinitions finds DDL that has been run on the shards directly.
func (j *journal) checkDefinitions(ctx context.Context) error {
	now, err := j.fingerprints(ctx)
	if err != nil {
		return err
	}
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(j.Fingerprints)), j.Tables) {
		if now[name] != j.Fingerprints[name] {
			return failf("the definition of %s has been changed on a shard during the move; "+
				"undo that and RESHARD RESUME, or RESHARD CANCEL and start again", name)
		}
	}
	return nil
}

// checkColumns asks the servers themselves for the columns of the old places. One that the catalog lacks would be neither copied nor compared.
// It also finds the computed ones.
func (sc *scope) checkColumns(ctx context.Context) error {
	for _, name := range sc.Tables {
		t := sc.tables[name]
		for _, p := range newSide(sc.From.Tables[name]).places {
			if sc.links[p.shard] == nil {
				continue
			}
			var unknown []string
			err := backend.EachRow(ctx, sc.links[p.shard].reader, "SHOW COLUMNS FROM "+sc.sqlName(p), nil, func(row []string) {
				switch column, extra := t.own.Definition.Column(row[0]), row[5]; {
				case column == nil:
					unknown = append(unknown, row[0])
				case strings.Contains(extra, "STORED GENERATED") && !slices.Contains(t.computed, column):
					t.computed = append(t.computed, column)
				}
			})
			if err != nil && backend.ErrorNumber(err) != mysql.ER_NO_SUCH_TABLE {
				return err
			}
			if unknown != nil {
				return halt{fmt.Errorf("table %s on shard %s has the column %s, which the move does not know, and whose values would be lost; "+
					"save them and drop it there, then repeat the last RESHARD statement, or RESUME", p.name, sc.From.Shards[p.shard], unknown[0])}
			}
		}
	}
	return nil
}
