package rewrite

import (
	"cmp"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// byTokens plans a query that the parser rejects. It runs if one shard certainly answers it.
func (p *planner) byTokens(within sqltext.Span) (plan.Action, error) {
	p.plan.Substitutions, p.plan.Guards, p.plan.Leaves = nil, nil, nil
	verb := 0
	if p.Is(0, "WITH") {
		verb = p.Find(within, "SELECT", "UPDATE", "DELETE")
	}
	writes := p.Is(verb, "UPDATE", "DELETE")
	if writes {
		if err := p.checkWritable(); err != nil {
			return nil, err
		}
	}
	pinned, refusal := p.judgeTokens(within, schema.ShardSet{}, writes)
	if refusal != nil {
		return p.unparsed(refusal), nil
	}
	if writes {
		return &writeDraft{route: plan.Route{Pinned: pinned}, Returning: true}, nil
	}
	shares := p.mentions(within, "SHARE")
	return &readDraft{route: plan.Route{Pinned: pinned}, Locks: shares || p.mentions(within, "UPDATE"), Shares: shares}, nil
}

// judgeTokens returns the one shard that has every table which a span could be naming,
// given those already pinned. It takes each name for a table's, and each a.b for a database's table.
func (p *planner) judgeTokens(within sqltext.Span, pinned schema.ShardSet, writes bool) (schema.ShardSet, error) {
	refuse := func(reason string) error {
		return wire.Refuse("a statement of this form", "the proxy cannot parse it, and "+reason, "write it in more common SQL")
	}
	d := p.plan.Database
	if d == nil {
		var err error
		if d, err = p.database(""); err != nil {
			return pinned, err
		}
	}
	q := p.qualifiers(within)
	before := len(p.plan.Substitutions)
	if err := p.screen(within); err != nil {
		return pinned, err
	}
	if len(p.plan.Substitutions) > before && p.mentions(within, "SELECT") {
		return pinned, refuse("it reads the session's state")
	}
	for i := within.From; i < within.To; i++ {
		if !p.IsName(i) {
			continue
		}
		name := p.Name(i)
		t := d.Tables[strings.ToLower(name)]
		if hider, err := p.temporary(d, name); err == nil {
			t = cmp.Or(hider, t)
		} else if t != nil {
			return pinned, err
		}
		switch {
		case p.isQualifier(i) && name == d.Name && !q.standalone[name]:
			p.dropQualifier(i)
		case p.mayBeForeign(i, d, q):
			return pinned, refuse("it may name another database, " + name)
		case t == nil, p.defining && (!t.Whole() || t.Holders == pinned):
		case t.Sharded() || t.Rule.Global && writes:
			return pinned, refuse(name + " is on several shards")
		case t.Definition.IsUneven() && p.hasStar(within):
			return pinned, errUnevenStar
		case t.Unusable != nil:
			return pinned, t.Unusable
		case t.Whole():
			pinned.Unite(&t.Holders)
		}
		if t == nil || p.defining {
			continue
		}
		err := p.reaches(d, t, false)
		if writes {
			err = p.changes(d, t)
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
	if p.defining {
		return pinned, p.nameFirstParts(d, within)
	}
	return pinned, nil
}

func (p *planner) unsupported(construct string) plan.Action {
	return p.unparsed(wire.Refuse(construct, "the proxy cannot tell what they would do on each shard", "run them on the shards directly"))
}

func (p *planner) unparsed(refusal error) plan.Action {
	p.plan.Reusable, p.plan.Direct, p.plan.Substitutions, p.plan.Leaves, p.functions = false, nil, nil, nil, nil
	return &plan.Unparsed{Refusal: refusal}
}
