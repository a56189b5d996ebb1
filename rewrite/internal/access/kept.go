package access

import (
	"strings"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/draft"
)

// CheckDuties refuses a write with duties if it would hide rows from the servers' checks of foreign keys, and from the proxy's too.
func CheckDuties(b *draft.Builder, t *schema.Table, duties schema.Duties) error {
	for _, hint := range b.Hints {
		if duties.Exist() && strings.Contains(strings.ToUpper(string(b.Bytes(hint))), "FOREIGN_KEY_CHECKS") {
			return wire.Refuse("this SET_VAR in a write to "+t.Name(), "the proxy checks its foreign keys", "SET the variable for the session")
		}
	}
	if duties.Exist() && (b.ProgramsReadKeyChecks || readsKeyChecks(b)) {
		return wire.Refuse("@@foreign_key_checks in a write to "+t.Name()+", or in a trigger or function that it runs",
			"the proxy keeps its constraints, and may turn that off on the shards", "copy it to a user variable first")
	}
	if duties.NeedRows() && b.Dialect.MariaDB && b.Is(0, "DELETE") && b.Mentions(b.All(), "IGNORE") && !b.Clause("LIMIT").Empty() {
		return wire.Refuse("IGNORE with LIMIT in a DELETE from "+t.Name(), "the rows that it skips do not count, and only the proxy knows those",
			"leave out one of the two")
	}
	if other := b.KeyedByPrograms; other != nil && duties.ChecksOff {
		return wire.Refuse("this write to "+t.Name(), "the proxy checks its foreign keys, so no server would check those of "+other.Name()+
			", to which a trigger or a function writes", "do that work in the application's transaction")
	}
	return nil
}

func readsKeyChecks(b *draft.Builder) bool {
	for i, token := range b.Tokens {
		if token.Kind != sqltext.SystemVariable {
			continue
		}
		if scope, name := b.Variable(i); name == draft.KeyChecks && scope != "global" {
			return true
		}
	}
	return false
}

// CheckUnfollowed refuses a write that no planner has looked into, such as one through a view, if it may leave duties to the proxy.
func CheckUnfollowed(b *draft.Builder, d *schema.Database, written ...*schema.Table) error {
	for _, t := range written {
		w := schema.AnyWrite(t)
		if b.OnlyAdds() {
			w = schema.Write{Inserts: true}
		} else if b.Is(0, "DELETE") {
			w = schema.Write{Deletes: true}
		}
		if t.Definition != nil && d.DutiesOf(t, w).Exist() {
			return wire.Refuse("this form of a write to "+t.Name(), "the proxy must know its rows, to keep their constraints over all shards",
				"name the table itself, in a plain statement")
		}
	}
	return nil
}
