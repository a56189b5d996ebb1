package screen

import (
	"cmp"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/rewrite/internal/access"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/physical"
	"shardgate/rewrite/internal/syntax"
)

// JudgeTokens returns the one shard that has every table which a span could be naming,
// given those already pinned. It takes each name for a table's, and each a.b for a database's table.
func JudgeTokens(b *draft.Builder, within sqltext.Span, pinned schema.ShardSet, writes bool) (schema.ShardSet, error) {
	refuse := func(reason string) error {
		return wire.Refuse("a statement of this form", "the proxy cannot parse it, and "+reason, "write it in more common SQL")
	}
	d := b.Plan.Database
	if d == nil {
		var err error
		d, err = b.FindDatabase("")
		if err != nil {
			return pinned, err
		}
	}
	q := b.QualifiersIn(within)
	before := len(b.Plan.Substitutions)
	if err := Expressions(b, within); err != nil {
		return pinned, err
	}
	if len(b.Plan.Substitutions) > before && b.Mentions(within, "SELECT") {
		return pinned, refuse("it reads the session's state")
	}
	for i := within.From; i < within.To; i++ {
		if !b.IsName(i) {
			continue
		}
		name := b.Name(i)
		t := d.Tables[strings.ToLower(name)]
		if hider, err := b.Temporary(d, name); err == nil {
			t = cmp.Or(hider, t)
		} else if t != nil {
			return pinned, err
		}
		switch {
		case b.IsQualifier(i) && name == d.Name && !q.Standalone[name]:
			if err := b.DropOwnQualifier(i, q); err != nil {
				return pinned, err
			}
		case b.MayBeForeign(i, d, q):
			return pinned, refuse("it may name another database, " + name)
		case t == nil, b.Defining && (!t.Whole() || t.Holders == pinned):
		case t.Sharded() || t.Rule.Global && writes:
			return pinned, refuse(name + " is on several shards")
		case t.Definition.IsUneven() && b.HasStar(within):
			return pinned, draft.ErrUnevenStar
		case t.Unusable != nil:
			return pinned, t.Unusable
		case t.Whole():
			pinned.Unite(&t.Holders)
		}
		if t == nil || b.Defining {
			continue
		}
		err := access.Reaches(b, d, t, false)
		if writes {
			err = cmp.Or(access.Changes(b, d, t), access.CheckUnfollowed(b, d, t))
		}
		if err != nil {
			return pinned, err
		}
	}
	if pinned.Len() > 1 {
		return pinned, refuse("its tables are on several shards")
	}
	if pinned.Len() == 0 {
		pinned.Add(schema.Home)
	}
	if b.Defining {
		return pinned, physical.NameFirstParts(b, d, within)
	}
	return pinned, nil
}

// LetHomeReject returns an error, or an action that first lets the home shard find the statement's mistakes.
func LetHomeReject(b *draft.Builder, refusal error) (plan.Action, error) {
	d := b.Catalog.Database(b.Session.Database)
	if d == nil || !homeCanJudge(b) || physical.NameFirstParts(b, d, b.All()) != nil {
		return nil, refusal
	}
	if b.Plan.Splits != nil && b.Is(0, "DELETE", "INSERT", "REPLACE") { // whose table may take no alias
		return nil, refusal
	}
	b.Plan.Reusable, b.Plan.Database = false, d
	return &plan.Unparsed{Refusal: refusal, ForHome: syntax.Splice(b.All())}, nil
}

// homeCanJudge reports whether a read or a write can name only the client's lasting tables in the default database.
func homeCanJudge(b *draft.Builder) bool {
	isReadOrWrite := b.Is(0, "(", "SELECT", "WITH", "UPDATE", "DELETE", "INSERT", "REPLACE")
	if !isReadOrWrite || b.Catalog.Own != nil {
		return false
	}
	for i := range b.Tokens {
		isOwnName := b.IsName(i) && strings.HasPrefix(strings.ToLower(b.Name(i)), schema.OwnPrefix)
		if isOwnName || b.IsQualifier(i) && b.Is(i+3, ".", "(") {
			return false
		}
	}
	for i := range syntax.TableNames(b.Statement, b.All()) {
		if b.IsQualifier(i) {
			return false
		}
	}
	return !b.Is(0, "INSERT", "REPLACE") || !b.Mentions(syntax.Span(0, b.Find(b.All(), "(", "VALUES", "VALUE", "SET", "SELECT", "WITH", "TABLE")), ".")
}
