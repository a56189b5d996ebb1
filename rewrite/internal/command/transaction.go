package command

import (
	"slices"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/syntax"
)

// TransactionControl plans the statements that start or end a transaction, and those on savepoints.
func TransactionControl(b *draft.Builder) (plan.Action, error) {
	i := b.Skip(1, "WORK")
	switch {
	case b.Is(0, "BEGIN") && i == len(b.Tokens):
		return &plan.Begin{}, nil
	case b.HasPhrase(0, "START", "TRANSACTION"):
		return startTransaction(b.SQL)
	case b.Is(0, "SAVEPOINT"):
		return savepoint(b, plan.SetSavepoint, 1)
	case b.HasPhrase(0, "RELEASE", "SAVEPOINT"):
		return savepoint(b, plan.ReleaseSavepoint, 2)
	case b.Is(0, "ROLLBACK") && b.Is(i, "TO"):
		return savepoint(b, plan.RollbackSavepoint, min(b.Skip(i+1, "SAVEPOINT"), len(b.Tokens)-1))
	case b.Is(0, "COMMIT", "ROLLBACK"):
		end := &plan.End{Commit: b.Is(0, "COMMIT"), Chain: b.HasPhrase(i, "AND", "CHAIN")}
		i = b.Skip(max(b.Skip(i, "AND", "CHAIN"), b.Skip(i, "AND", "NO", "CHAIN")), "NO", "RELEASE")
		end.Release = b.Is(i, "RELEASE") && !end.Chain
		if end.Release {
			i++
		}
		if i < len(b.Tokens) {
			return nil, b.SyntaxError(i)
		}
		return end, nil
	}
	return b.Unsupported(strings.ToUpper(b.Name(0)) + " statements of this form"), nil
}

func startTransaction(s *syntax.SQL) (plan.Action, error) {
	begin := &plan.Begin{}
	for _, option := range s.Split(syntax.Span(2, len(s.Tokens))) {
		switch phrase := s.Phrase(option); {
		case phrase == "WITH CONSISTENT SNAPSHOT":
			begin.Snapshot = true
		case isAccessMode(phrase) && (begin.Access == "" || begin.Access == phrase):
			begin.Access = phrase
		default:
			return nil, s.SyntaxError(option.From)
		}
	}
	return begin, nil
}

func savepoint(b *draft.Builder, verb plan.SavepointVerb, name int) (plan.Action, error) {
	if !b.IsName(name) || name+1 < len(b.Tokens) {
		return nil, b.SyntaxError(name)
	}
	b.Plan.Reusable = false // ORMs make up a new name each time
	return &plan.Savepoint{Verb: verb, Name: b.Name(name)}, nil
}

// readCharacteristics reads the list that follows SET TRANSACTION.
func readCharacteristics(s *syntax.SQL, list sqltext.Span) (c plan.Characteristics, err error) {
	for _, item := range s.Split(list) {
		phrase := s.Phrase(item)
		switch level := strings.TrimPrefix(phrase, "ISOLATION LEVEL "); {
		case isAccessMode(phrase):
			c.Access = phrase
		case level != phrase && isIsolationLevel(level):
			c.Isolation = level
		default:
			return c, s.SyntaxError(item.From)
		}
	}
	if list.Empty() {
		return c, s.SyntaxError(list.From)
	}
	return c, nil
}

func isIsolationLevel(phrase string) bool {
	return slices.Contains([]string{"READ UNCOMMITTED", "READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"}, phrase)
}

func isAccessMode(phrase string) bool { return phrase == "READ ONLY" || phrase == "READ WRITE" }
