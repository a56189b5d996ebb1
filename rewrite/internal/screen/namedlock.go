package screen

import (
	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/syntax"
)

func namedLock(b *draft.Builder, function string, call sqltext.Span) {
	b.Effects().NamedLocks = true
	arguments := b.Inside(call.From + 1)
	name := syntax.Span(arguments.From, b.Find(arguments, ","))
	value := plan.Wrap(function+"(", plan.Source(arguments), ")")
	if !name.Empty() {
		value = plan.Join(plan.Wrap(function+"(", plan.ClientLock(plan.Source(name), b.Dialect), ""), plan.Source(syntax.Span(name.To, call.To)))
	}
	switch function {
	case "GET_LOCK":
		if len(b.Effects().Taken) < maxRepeated && name.To-name.From < maxRepeated && canRepeat(b.SQL, name) {
			b.Effects().Taken = append(b.Effects().Taken, plan.ClientLock(plan.Source(name), b.Dialect))
		} else {
			b.Effects().TakesOthers = true
		}
	case "IS_USED_LOCK": // which gives the id of a backend connection; that of another proxy is raised above any session's
		elsewhere := plan.Wrap(" ELSE ", value, " + (1 << 32) END AS UNSIGNED)")
		value = plan.Join(plan.Wrap("CAST(CASE ", value, " WHEN 0 THEN NULL"), plan.Template{{Kind: plan.LockHolders}}, elsewhere)
	case "RELEASE_ALL_LOCKS": // among which is the connection's own
		value = plan.Wrap("(", value, " - 1)")
	}
	b.Substitute(call, value)
}

// maxRepeated bounds the names of locks that are computed again, and the tokens of each.
const maxRepeated = 50

// canRepeat reports whether an expression would have the same value if it were selected by itself after the statement.
func canRepeat(s *syntax.SQL, value sqltext.Span) bool {
	for i := value.From; i < value.To; i++ {
		class, _ := s.Call(i)
		if s.IsName(i) && class != sqltext.Pure && class != sqltext.Session && !syntax.IsIntroducer(s.Statement, i) && !s.Is(i, "NULL") ||
			s.Tokens[i].Kind == sqltext.UserVariable && mayAssign(s, i) {
			return false
		}
	}
	return !value.Empty()
}

// mayAssign reports whether the statement may set the user variable at token i.
func mayAssign(s *syntax.SQL, i int) bool {
	_, name := s.Variable(i)
	for n, into := 0, s.Find(s.All(), "INTO"); n < len(s.Tokens); n++ {
		if s.Tokens[n].Kind == sqltext.UserVariable && (s.Is(n+1, ":=") || into < n && n < syntax.EndOfInto(s.Statement, into)) {
			if _, other := s.Variable(n); other == name {
				return true
			}
		}
	}
	return false
}
