package test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"shardgate/internal/sandbox"
)

const (
	stormTimeout = 10 * time.Second // of a statement

	fullFaults = 210 // as in make chaos, which has time for every round
)

var (
	stormPhases = []string{"copying", "ready", "switching", "switched", "finishing"}
	stormShards = []string{"the home shard", "a source", "the target"}
)

// A storm is one move under transfers, during which a shard with a lossless replica changes its primary.
type storm struct {
	*ledger
	*movePair
	shard   int
	crash   string // the phase in which it does; if empty, there is a planned change in every phase
	network *network
}

func TestChaosInAMove(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		var rounds []storm
		for shard := range stormShards {
			for _, crash := range append([]string{""}, stormPhases...) {
				rounds = append(rounds, storm{shard: shard, crash: crash})
			}
		}
		rand.New(rand.NewPCG(*seed, 0)).Shuffle(len(rounds), func(i, j int) { rounds[i], rounds[j] = rounds[j], rounds[i] })
		for i := range max(1, *faults*len(rounds)/fullFaults) {
			round := rounds[i%len(rounds)]
			name := stormShards[round.shard] + " hands over in every phase"
			if round.crash != "" {
				name = stormShards[round.shard] + " crashes while " + round.crash
			}
			t.Run(name, func(t *testing.T) { round.run(t, s) })
		}
	})
}

func (s *storm) run(t *testing.T, on *site) {
	s.setUp(t, on)
	table := func(shard int, name string) string { return "`" + s.schema(shard) + "`.`" + name + "`" }
	s.strikeAt("copying", mover+"INSERT INTO "+table(2, "t"), func() { s.insist("RESHARD START", "copying", "ready") })
	s.reaches(s.proxies[1], "ready")
	s.strike("ready")
	s.reaches(s.proxies[1], "ready")
	s.strikeAt("switching", "UPDATE "+table(s.random.IntN(2), "_shardgate_record")+" SET gate", func() { s.insist("RESHARD SWITCH", "switched") })
	s.awaitProgress()
	s.strike("switched")
	s.awaitProgress()
	s.strikeAt("finishing", mover+"DELETE FROM "+table(1, "t"), func() { s.insist("RESHARD FINISH", "done") })
	s.awaitProgress()
	s.stop()

	s.shards[s.shard], s.replicas = s.primary, nil
	s.audit()
	equal(t, s.ask(s.proxies[0], "SELECT /*+ PRIMARY */ COUNT(*), SUM(balance) FROM t"), fmt.Sprint(ledgerAccounts, " 0"))
	equal(t, s.ask(s.proxies[0], "CHECK SHARDS"), "")
	slowest := time.Duration(s.slowest.Load())
	t.Log("the slowest statement took", slowest)
	equal(t, slowest < stormTimeout+chaosGrace, true)
}

func (s *storm) setUp(t *testing.T, on *site) {
	servers := on.spares(t, 2, on.lossless()...)
	s.movePair, s.network = &movePair{on, servers[0], servers[1]}, newNetwork(t)
	must(t, s.replica.Follow(t.Context(), s.primary))
	must(t, s.awaitAcks(s.primary, true))
	c := s.clusterWith(t, s.shard)
	c.extra = fmt.Sprintf("limits: {statement_timeout: %v}", stormTimeout)
	s.ledger = &ledger{faulty: true, chaos: &chaos{cluster: c, random: rand.New(rand.NewPCG(*seed, uint64(s.shard))), outcomes: map[int64]error{}}}
	file := func(shards string) string {
		return s.network.reroute(c.yamlOf(placement{shards: shards, tables: ledgerTables}), c.backends()...)
	}
	for range 2 {
		g, err := c.tryServe(file("0 1"))
		must(t, err)
		must(t, os.WriteFile(g.path, []byte(file("0 1 2")), 0o600))
		db, err := sql.Open("mysql", "ops"+strings.TrimPrefix(g.dsn(), "app"))
		must(t, err)
		t.Cleanup(func() { _ = db.Close() })
		s.proxies = append(s.proxies, &process{db: db})
	}
	s.openAccounts(ledgerAccounts)
	ctx, cancel := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	for i := range uint64(2) {
		random := rand.New(rand.NewPCG(*seed, i))
		clients.Go(func() { s.repeat(ctx, s.proxies[i], func(db *sql.DB) error { return s.transfer(db, random) }) })
	}
	s.stop = func() {
		cancel()
		clients.Wait()
	}
	t.Cleanup(s.stop)
	s.awaitProgress()
}

// lossless returns the options of servers whose commits can wait for a replica.
func (s *site) lossless() []string {
	if s.flavor == sandbox.MySQL {
		return []string{"--plugin-load=semisync_source.so;semisync_replica.so", "--rpl-semi-sync-replica-enabled", "--rpl-semi-sync-source-timeout=1000000000"}
	}
	return []string{"--rpl-semi-sync-master-wait-point=AFTER_SYNC", "--rpl-semi-sync-slave-enabled", "--rpl-semi-sync-master-timeout=1000000000"}
}

// awaitAcks has a server's commits wait for its replica, or no longer.
func (s *site) awaitAcks(server *sandbox.Server, waits bool) error {
	variable := "rpl_semi_sync_master_enabled"
	if s.flavor == sandbox.MySQL {
		variable = "rpl_semi_sync_source_enabled"
	}
	_, err := server.Root.Exec(fmt.Sprintf("SET GLOBAL %s = %v", variable, waits))
	return err
}

// insist repeats a statement until the move has one of some states.
func (s *storm) insist(statement string, states ...string) {
	eventually(s.T, func() error {
		_, err := s.proxies[0].db.Exec(statement)
		status := s.ask(s.proxies[1], "SHOW RESHARD")
		if state, _, _ := strings.Cut(status, " "); !slices.Contains(states, state) {
			return errors.Join(err, fmt.Errorf("SHOW RESHARD says %q; want %s", status, states))
		}
		return nil
	})
}

// strikeAt calls drive, and meanwhile changes the primary as soon as a proxy has sent a statement.
func (s *storm) strikeAt(phase, statement string, drive func()) {
	sent := s.network.setAnywhere(statement, true, func(*link) {
		if s.crash == phase {
			s.primary.Kill()
		}
	})
	var driving sync.WaitGroup
	defer driving.Wait()
	driving.Go(drive)
	select {
	case <-sent:
	case <-time.After(time.Minute):
		s.Fatalf("no proxy has sent %s", statement)
	}
	s.strike(phase)
}

func (s *storm) strike(phase string) {
	switch s.crash {
	case phase:
		s.primary.Kill()
		s.applyRelayLog(s.T, s.replica)
		must(s.T, s.replica.Promote(s.Context()))
		s.primary = s.replica
	case "":
		handOver(s.T, s.primary, s.replica, func() { must(s.T, errors.Join(s.awaitAcks(s.replica, true), s.awaitAcks(s.primary, false))) })
		s.swap(s.T)
	}
}

var mariaDBPosition = regexp.MustCompile(`^\d+-\d+-\d+$`)

// applyRelayLog waits until a replica has applied all that it has acknowledged.
func (s *site) applyRelayLog(t *testing.T, server *sandbox.Server) {
	replica := root(t, server)
	if s.flavor == sandbox.MySQL {
		replica.exec("STOP REPLICA IO_THREAD")
		replica.sees("1", "SELECT GTID_SUBSET(RECEIVED_TRANSACTION_SET, @@global.gtid_executed) FROM performance_schema.replication_connection_status")
		return
	}
	replica.exec("STOP REPLICA IO_THREAD")
	status := strings.Fields(replica.text("SHOW REPLICA STATUS"))
	replica.sees("0", "SELECT MASTER_GTID_WAIT('"+status[slices.IndexFunc(status, mariaDBPosition.MatchString)]+"', 1)")
}
