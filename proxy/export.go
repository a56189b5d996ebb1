package proxy

import (
	"math"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"shardgate/internal/guard"
	"shardgate/readsplit"
)

// An exporter makes metrics of what is counted elsewhere. Which servers and backends they describe can change.
type exporter struct{ *Server }

func (exporter) Describe(chan<- *prometheus.Desc) {}

type series chan<- prometheus.Metric

// add sends a sample. Its labels alternate names and values.
func (s series) add(name, help string, value float64, labels ...string) {
	kind, named := prometheus.GaugeValue, prometheus.Labels{}
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	for pair := range slices.Chunk(labels, 2) {
		named[pair[0]] = pair[1]
	}
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, named), kind, value)
}

func (s series) count(name, help string, count *atomic.Uint64, labels ...string) {
	s.add(name, help, float64(count.Load()), labels...)
}

func (e exporter) Collect(to chan<- prometheus.Metric) {
	s := series(to)
	s.add("client_connections", "Clients that are connected.", float64(e.census.sockets.Load()))
	s.add("panics_total", "Bugs that have ended a connection or interrupted background work.", float64(e.metrics.panics.Load()+guard.Panics.Load()))
	e.transactions(s)
	e.pools(s)
	e.limits(s)
	e.replicas(s)
}

func (e exporter) transactions(s series) {
	c := &e.coordinator.Counts
	for kind, count := range map[string]*atomic.Uint64{"one_phase": &c.OnePhase, "two_phase": &c.TwoPhase, "unknown": &c.Unknown} {
		s.count("commits_total", "Commits of transactions that wrote, by their protocol, or unknown if the client could not be told the outcome.",
			count, "kind", kind)
	}
	for outcome, count := range map[string]*atomic.Uint64{"committed": &c.RecoveredCommits, "rolled_back": &c.RecoveredAborts} {
		s.count("xa_recovered_branches_total", "XA branches that this proxy's recovery has finished.", count, "outcome", outcome)
	}
	s.count("statement_retries_total", "Statements that were run again, after a replica had failed or a primary had changed.", &c.Retries)
	s.count("deadlocks_total", "Transactions that were rolled back to end a deadlock across shards.", &c.Deadlocks)
	s.count("half_commits_met_total", "Times that a statement found that it would see half of a commit, and did not.", &c.HalvesMet)
	s.count("half_commit_rollbacks_total", "Transactions that got error 1213, since they could not go on without seeing half of a commit.", &c.HalvesRefused)
	s.count("abandoned_statements_total", "Statements that were stopped because their client had gone.", &c.AbandonedByTheirClients)
	s.add("xa_oldest_unresolved_seconds", "For how long the oldest XA branch is known to have been prepared.", e.coordinator.OldestUnresolved().Seconds())
	s.add("xa_torn_transactions", "Transactions of which a shard has lost its part, and whose rows are refused.", float64(e.coordinator.TornCount()))
}

func (e exporter) pools(s series) {
	for _, server := range e.fleet.Servers() {
		stats := server.Stats()
		s.add("pool_max_connections", "The size of a server's pool.", float64(stats.Size), "server", server.Addr)
		s.add("pool_open_connections", "Pooled connections to a server.", float64(stats.Open), "server", server.Addr)
		s.add("pool_idle_connections", "Pooled connections that are not lent out.", float64(stats.Idle), "server", server.Addr)
		s.add("pool_waits_total", "Times that a statement queued for a connection.", float64(stats.Waits), "server", server.Addr)
		s.add("pool_wait_seconds_total", "Time that statements have queued for a connection.", stats.Waited.Seconds(), "server", server.Addr)
	}
}

func (e exporter) limits(s series) {
	lent, limit := e.memory.Usage()
	s.add("memory_reserved_bytes", "What statements and sessions hold of limits.max_memory_bytes.", float64(lent))
	s.add("memory_limit_bytes", "The value of limits.max_memory_bytes.", float64(limit))
	hits := &e.metrics.hits
	for name, count := range map[string]*atomic.Uint64{
		"connections": &hits[connectionLimit], "user_connections": &hits[userConnectionLimit], "login_timeout": &hits[loginLimit],
		"idle_transaction_timeout": &hits[idleTransactionLimit], "prepared_statements": &hits[preparedLimit],
		"statement_timeout":  &e.coordinator.Counts.Timeouts,
		"scatter_statements": &e.scatters.Refusals, "concurrent_gathers": &e.fleet.Gathers.Refusals, "pool_wait": &e.fleet.PoolRefusals,
		"memory": &e.memory.Refusals,
	} {
		s.count("limit_hits_total", "Connections and statements that a limit has refused or ended.", count, "limit", name)
	}
}

func (e exporter) replicas(s series) {
	s.count("primary_changes_total", "Times that shards have come to have another primary.", &e.splitter.PrimaryChanges)
	for reason := range readsplit.Reasons {
		target := "primary"
		if reason == readsplit.Fresh {
			target = "replica"
		}
		s.count("reads_total", "Choices of a backend for reading one shard.", &e.splitter.Reads[reason], "target", target, "reason", reason.String())
	}
	flags := map[bool]float64{true: 1}
	for _, shard := range e.fleet.Shards() {
		for _, b := range shard.Backends() {
			status, labels := e.splitter.Status(b), []string{"database", shard.Database, "shard", shard.Name, "backend", b.Server.Addr + "/" + b.Schema}
			lag := status.Lag.Seconds()
			if !status.LagKnown {
				lag = math.Inf(1)
			}
			s.add("backend_up", "Whether a backend answers.", flags[status.Fault == nil], labels...)
			s.add("backend_primary", "Whether a backend is its shard's primary.", flags[status.Primary], labels...)
			s.add("backend_lag_seconds", "The most that a backend can be behind its primary; +Inf if that is not known.", lag, labels...)
		}
	}
}
