package command

import (
	"shardgate/internal/plan"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/syntax"
)

// The statement that is explained gets a plan of its own when the command runs, and so has its own rights checked.

// Explain plans EXPLAIN, DESCRIBE and MariaDB's ANALYZE of a statement, and DESCRIBE of a table.
func Explain(b *draft.Builder) (plan.Action, error) {
	if b.HasPhrase(0, "EXPLAIN", "ROUTE") && len(b.Tokens) > 2 {
		return explainRoute(b), nil
	}
	next := endOfOptions(b)
	explain := &plan.Explain{Head: syntax.Span(0, next), Runs: b.Is(0, "ANALYZE") || b.Is(1, "ANALYZE")}
	if namesDatabase(b, next) {
		d, err := b.FindDatabase(b.Name(next + 2))
		if err != nil {
			return nil, err
		}
		explain.Database, next = d.Name, next+3
	}
	switch {
	case startsReadOrWrite(b, next):
		explain.Statement = syntax.Span(next, len(b.Tokens))
		return explain, nil
	case b.Is(next, "INTO"):
		return b.Unparsed(wire.Refuse("EXPLAIN ... INTO", "the variable would get the names that only a shard knows", "leave out INTO")), nil
	case b.HasPhrase(next, "FOR", "CONNECTION"):
		return b.Unparsed(wire.Refuse("EXPLAIN FOR CONNECTION", "a session has no server's connection of its own",
			"EXPLAIN the statement that SHOW FULL PROCESSLIST shows")), nil
	case describesTable(b):
		return showTable(b, 1)
	}
	return b.Unsupported("EXPLAIN or ANALYZE statements of this form"), nil
}

// AnalyzesStatement tells that use of ANALYZE from ANALYZE TABLE.
func AnalyzesStatement(b *draft.Builder) bool {
	return b.Is(0, "ANALYZE") && !b.Is(1, "TABLE", "TABLES", "LOCAL", "NO_WRITE_TO_BINLOG")
}

func explainRoute(b *draft.Builder) plan.Action {
	if b.Is(2, "ANALYZE") && len(b.Tokens) > 3 {
		return &plan.ExplainRoute{Statement: syntax.Span(3, len(b.Tokens)), Runs: true}
	}
	return &plan.ExplainRoute{Statement: syntax.Span(2, len(b.Tokens))}
}

// endOfOptions takes those of either server, which is left to reject the other's.
func endOfOptions(b *draft.Builder) int {
	next := 1
	if b.Is(1, "ANALYZE", "EXTENDED", "PARTITIONS") {
		next = b.Skip(2, "ALL")
	}
	if b.HasPhrase(next, "FORMAT", "=") {
		next += 3
	}
	return next
}

// namesDatabase reports whether MySQL's FOR SCHEMA clause stands at token i.
func namesDatabase(b *draft.Builder, i int) bool {
	const since = 80200
	return !b.Dialect.MariaDB && b.Dialect.Version >= since && b.Is(i, "FOR") && b.Is(i+1, "SCHEMA", "DATABASE") && b.IsName(i+2)
}

func startsReadOrWrite(b *draft.Builder, i int) bool {
	return b.Is(i, "SELECT", "WITH", "TABLE", "VALUES", "(", "INSERT", "REPLACE", "UPDATE", "DELETE")
}

// describesTable holds for a table's name, which may be that of an option, with at most a column or a pattern after it.
func describesTable(b *draft.Builder) bool {
	return !b.Is(0, "ANALYZE") && !b.Is(1, "ANALYZE", "FOR") && len(b.Tokens) <= b.EndOfName(1)+1
}
