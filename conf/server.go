package conf

import (
	"crypto/tls"
	"math"
	"slices"
	"time"

	"gopkg.in/yaml.v3"
)

func (r *reader) config(node *yaml.Node) *Config {
	s := r.section(node, "the file",
		"listen", "http", "http_hosts", "proxy_protocol_networks", "tls", "backend_tls", "users",
		"pool", "limits", "merge", "gather", "replica_reads", "transactions", "log", "shutdown", "databases")
	s.require("users", "databases")
	c := &Config{Path: r.path, Listen: s.address("listen", "127.0.0.1:3307"), HTTP: s.address("http", "127.0.0.1:9307")}
	c.HTTPHosts, c.ProxyProtocolNetworks = s.hosts("http_hosts"), s.networks("proxy_protocol_networks")

	if s.has("tls") {
		t := r.section(s.values["tls"], "tls", "cert", "key", "required")
		t.require("cert", "key")
		c.TLS, c.RequireTLS = &tls.Config{Certificates: t.certificates()}, t.flag("required", false)
	}
	if s.has("backend_tls") {
		t := r.section(s.values["backend_tls"], "backend_tls", "ca", "cert", "key")
		if t.has("cert") || t.has("key") {
			t.require("cert", "key")
		}
		c.BackendTLS = &tls.Config{RootCAs: t.authorities(), Certificates: t.certificates()}
	}

	pool := r.section(s.values["pool"], "pool", "max_connections", "wait_timeout")
	c.Pool = Pool{pool.number("max_connections", 64, 1, 100_000), pool.duration("wait_timeout", 5*time.Second)}

	limits := r.section(s.values["limits"], "limits", "max_packet_bytes", "max_memory_bytes", "max_connections", "max_scatter_statements",
		"max_prepared_statements", "login_timeout", "idle_transaction_timeout", "statement_timeout")
	c.Limits = Limits{
		MaxPacketBytes:         limits.number("max_packet_bytes", 64<<20, 1<<10, 1<<30),
		MaxMemoryBytes:         limits.number("max_memory_bytes", 1<<30, 1<<20, math.MaxInt),
		MaxConnections:         limits.number("max_connections", 20_000, 1, 1_000_000),
		MaxScatterStatements:   limits.number("max_scatter_statements", 48, 1, 100_000),
		MaxPreparedStatements:  limits.number("max_prepared_statements", 16_382, 1, 1_000_000),
		LoginTimeout:           limits.duration("login_timeout", 10*time.Second),
		IdleTransactionTimeout: limits.durationOrOff("idle_transaction_timeout", 10*time.Minute),
		StatementTimeout:       limits.durationOrOff("statement_timeout", time.Hour),
	}

	log := r.section(s.values["log"], "log", "format", "slow_threshold", "literals")
	c.Log = Log{log.choice("format", "text", "text", "json"), log.durationOrOff("slow_threshold", time.Second), log.flag("literals", false)}
	c.Shutdown = Shutdown{r.section(s.values["shutdown"], "shutdown", "drain_timeout").durationOrOff("drain_timeout", 30*time.Second)}

	merge := r.section(s.values["merge"], "merge", "max_memory_bytes", "two_phase_offset")
	c.Merge = Merge{merge.number("max_memory_bytes", 64<<20, 1<<10, math.MaxInt32), merge.number("two_phase_offset", 1000, 1, math.MaxInt32)}

	gather := r.section(s.values["gather"], "gather", "max_rows", "max_bytes", "max_concurrent")
	c.Gather = Gather{
		MaxRows:       gather.number("max_rows", 1_000_000, 1, math.MaxInt32),
		MaxBytes:      gather.number("max_bytes", 256<<20, 1<<10, math.MaxInt32),
		MaxConcurrent: gather.number("max_concurrent", 8, 1, 10_000),
	}

	reads := r.section(s.values["replica_reads"], "replica_reads", "max_lag", "own_writes", "multi_shard")
	c.ReplicaReads = ReplicaReads{
		MaxLag:     reads.duration("max_lag", time.Second),
		OwnWrites:  reads.choice("own_writes", "proxy", "proxy", "session", "off"),
		MultiShard: reads.flag("multi_shard", true),
	}

	transactions := r.section(s.values["transactions"], "transactions", "snapshots", "multi_shard_writes", "keep_decisions")
	c.Transactions = Transactions{
		Snapshots:        transactions.choice("snapshots", "cluster", "cluster", "proxy", "off"),
		MultiShardWrites: transactions.flag("multi_shard_writes", true),
		KeepDecisions:    transactions.duration("keep_decisions", time.Hour),
	}

	c.Databases = r.databases(s.values["databases"])
	for _, item := range s.list("users") {
		c.Users = append(c.Users, r.user(item, c))
	}
	s.requireItems("users")
	return c
}

func (r *reader) user(node *yaml.Node, c *Config) User {
	s := r.section(node, "a user", "name", "password", "read_only", "admin", "databases", "max_connections")
	s.require("name", "password")
	password, _ := r.scalar(s.values["password"], "password")
	u := User{Name: s.text("name", ""), Password: Secret(password), ReadOnly: s.flag("read_only", false), Admin: s.flag("admin", false)}
	u.MaxConnections = s.number("max_connections", 0, 0, 1_000_000)
	if u.Name != "" && slices.ContainsFunc(c.Users, func(other User) bool { return other.Name == u.Name }) {
		r.fail(node, "there is already a user %q", u.Name)
	}
	s.requireItems("databases")
	for _, item := range s.list("databases") {
		name, ok := r.scalar(item, "databases")
		if ok && !slices.ContainsFunc(c.Databases, func(d Database) bool { return d.Name == name }) {
			r.fail(item, "user %q may use the database %q, which the file does not define", u.Name, name)
		}
		u.Databases = append(u.Databases, name)
	}
	return u
}
