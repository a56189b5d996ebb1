package plan

import "shardgate/internal/sqltext"

// ShowXA lists the unresolved transactions or, if One is set, gives the outcome of that with ID.
type ShowXA struct {
	action
	One bool
	ID  string
}

// ResolveXA finishes a transaction by hand.
type ResolveXA struct {
	action
	ID     string
	Commit bool
}

// AcceptLoss is RESOLVE XA ... ACCEPT, for all torn transactions or that with ID.
type AcceptLoss struct {
	action
	All bool
	ID  string
}

// ShowShards lists the backends.
type ShowShards struct{ action }

// ShowRules is SHOW SHARD RULES.
type ShowRules struct{ action }

// ShowIndexes is SHOW SHARD INDEXES.
type ShowIndexes struct{ action }

// ShowQueries is SHOW SHARD QUERIES.
type ShowQueries struct{ action }

// ShowPositions is SHOW SHARD POSITIONS.
type ShowPositions struct{ action }

// Reload is RELOAD CONFIG.
type Reload struct{ action }

// Reshard is SHOW RESHARD, or RESHARD with a verb.
type Reshard struct {
	action
	Verb string
}

// CheckShards looks for faults in a table of the plan's database or, if Table is empty, in all tables.
type CheckShards struct {
	action
	Table string
}

// SwitchBackend is DISABLE BACKEND or ENABLE BACKEND.
type SwitchBackend struct {
	action
	Addr    string
	Disable bool
}

// Kill ends another session, or only its statement.
type Kill struct {
	action
	Session       sqltext.Span
	StatementOnly bool
}

// ShowProcesses is SHOW PROCESSLIST.
type ShowProcesses struct {
	action
	Full bool
}
