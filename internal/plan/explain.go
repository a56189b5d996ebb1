package plan

import (
	"fmt"
	"slices"
	"strings"

	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// RouteColumns are those of EXPLAIN ROUTE.
var RouteColumns = []wire.Column{wire.TextColumn("plan"), wire.TextColumn("shard"), wire.TextColumn("sql")}

// These name steps, with ANALYZE and without.
const (
	KeysStep   = "compute the keys"
	LocateStep = "find the ids, and leave out the shards without them"
)

// Explain returns a row for each shard, or each physical table, that the bound statement would reach. It walks the tree
// as the engine does, but runs nothing. repeatable says whether the statement could have a snapshot.
func (b *Binding) Explain(repeatable bool) ([][]string, error) {
	e := explanation{Binding: b, repeatable: repeatable}
	var err error
	switch action := b.Plan.Action.(type) {
	case Node:
		err = e.node(action, nil)
	case *Define:
		e.add("schema change", action.Table.Sites(), b.Plan.Direct)
	case *Call:
		e.call(action)
	case *Drop:
		e.drop(action)
	case *Unparsed:
		err = action.Refusal
	default:
		e.addSession()
	}
	return e.rows, err
}

type explanation struct {
	*Binding
	repeatable bool
	rows       [][]string
}

func (e *explanation) node(n Node, sites []schema.Site) error {
	switch n := n.(type) {
	case *Choose:
		e.keys(&n.Route)
		sites = e.Sites(&n.Route)
		return e.node(e.Child(n, sites), sites)
	case *Locate:
		if ids := e.IDsOf(n); ids != nil && e.repeatable && !e.Session.CommitsByItself() {
			e.rows = append(e.rows, []string{LocateStep, "all", n.Table.Definition.AutoIncrement().IsAmong(ids)})
		}
		return e.node(n.Several, sites)
	case *Direct:
		e.add("direct", sites, e.Plan.Direct)
	case *Merge:
		return e.merge(n, sites)
	case *Gather:
		return e.gather(n)
	case *Mutate:
		return e.mutate(n, sites)
	case *Replan:
		return &GatherNeeded{n.Why}
	}
	return nil
}

// keys adds the step that computes a route's values, if it has been run or would be, and those that have looked some up.
func (e *explanation) keys(r *Route) {
	if e.computed != nil || e.NeedsKeys(r) {
		e.add(KeysStep, nil, r.KeyQuestion())
	}
	for rest := slices.Clone(e.Sought); len(rest) > 0; {
		first := rest[0]
		var values [][]wire.Value
		rest = slices.DeleteFunc(rest, func(s Sought) bool {
			isAlike := s.Way == first.Way && s.Shard == first.Shard
			if isAlike {
				values = append(values, s.Cells)
			}
			return isAlike
		})
		e.rows = append(e.rows, []string{"look up " + first.String(), e.Plan.Database.Shards[first.Shard], first.Index.Parts.Among(values)})
	}
}

func (w Way) String() string {
	if w.Lineage != nil {
		return w.Lineage.Child.Name() + " by its parent " + w.Index.Table.Name()
	}
	return w.Index.Table.Name() + " by " + w.Index.Name
}

func (e *explanation) mutate(m *Mutate, sites []schema.Site) error {
	switch input := m.Input.(type) {
	case *Write:
		return e.write(input, sites)
	case *Insert:
		return e.insert(input)
	case *Gather:
		return e.gather(input)
	}
	e.addSession()
	return nil
}

func (e *explanation) drop(drop *Drop) {
	for i, t := range drop.Tables {
		sql := SQL("DROP TABLE %s", drop.Names[i])
		if t.Split != nil {
			sql = Template{{Text: "DROP TABLE "}, {Kind: PartName, Table: t}}
		}
		e.add("schema change", t.Sites(), sql)
	}
}

func (e *explanation) addSession() {
	e.rows = append(e.rows, []string{"session", "", string(e.Statement.Text)})
}

func (e *explanation) add(kind string, sites []schema.Site, sql Template) {
	if len(sites) == 0 {
		e.addRow(kind, "any", e.Query(sql, schema.Home))
	}
	for _, site := range sites {
		e.addRow(kind, e.Plan.Database.Shards[site.Shard], e.QueryAt(sql, site))
	}
}

func (e *explanation) addRow(kind, shard string, q wire.Query) {
	e.rows = append(e.rows, []string{kind, shard, strings.TrimSpace(string(q.SQL))})
}

func (e *explanation) merge(m *Merge, sites []schema.Site) error {
	choice, err := e.StrategyFor(m, sites, e.repeatable)
	if choice.Strategy == TwoPhase {
		e.Bounds, e.RowOffset, e.RowLimit = "<keys from the cursor on>", choice.Offset/uint64(len(sites)), choice.Count
		e.add(choice.DescribeProbes(), sites, m.Paging.Probe)
		e.add(m.Describe(choice), sites, m.Paging.Fetch)
		return err
	}
	e.RowLimit = choice.RowsPerShard(m)
	e.add(m.Describe(choice), choice.Sites, m.Part)
	return err
}

// Describe names the way in which a Merge runs.
func (m *Merge) Describe(choice Choice) string {
	text := "merge: concatenate"
	switch g := m.Grouping; {
	case choice.Strategy == TwoPhase:
		return fmt.Sprintf("merge: two-phase; 2. order, take %d", choice.Count)
	case choice.Strategy == InSequence:
		text = "merge: one shard after another"
	case g != nil && g.Keys == 0:
		text = "merge: aggregate"
	case g != nil && g.Resort != nil:
		text = "merge: group, sort in memory"
	case g != nil:
		text = "merge: group"
	case m.Order != nil:
		text = "merge: order"
	}
	if choice.Offset > 0 {
		text += fmt.Sprintf(", skip %d", choice.Offset)
	}
	if choice.IsLimited() {
		text += fmt.Sprintf(", take %d", choice.Count)
	}
	if choice.Why != "" {
		text += "; not two-phase: " + choice.Why
	}
	return text
}

// DescribeProbes names the first phase of a choice that has two.
func (c Choice) DescribeProbes() string {
	return fmt.Sprintf("merge: two-phase, as offset %d is deep; 1. probe and count to find it", c.Offset)
}

func (e *explanation) write(write *Write, sites []schema.Site) error {
	_, err := e.Stays(write.NewKeys, sites)
	switch {
	case err != nil:
		return err
	case write.Global != nil:
		for shard, name := range e.Plan.Database.Shards {
			e.addRow("write every copy", name, e.Query(e.Plan.Direct, shard))
		}
	case len(sites) <= 1 && !e.MeetsStrays:
		e.add("direct", sites, e.Plan.Direct)
	default:
		e.add("write atomically", sites, write.Part)
	}
	return nil
}

func (e *explanation) insert(insert *Insert) error {
	var batch Batch
	if err := batch.Survey(e.Binding, insert, nil); err != nil {
		return err
	}
	if !batch.canPlaceRows() {
		e.rows = append(e.rows, []string{"write, once the keys are computed", "by key", strings.TrimSpace(string(e.Statement.Text))})
		return nil
	}
	if err := batch.Divide(1, 1); err != nil {
		return err
	}
	kind, ids := "direct", ""
	if batch.NewIDs > 0 {
		ids = ", with new ids shown from 1"
	}
	if batch.Claims != nil {
		ids += ", and check the ids on the other shards"
	}
	switch {
	case insert.Table.Rule.Global:
		for _, name := range e.Plan.Database.Shards {
			e.addRow("write every copy"+ids, name, batch.Parts[0].Query)
		}
		return nil
	case len(batch.Parts) > 1:
		kind = "write atomically"
	}
	for _, part := range batch.Parts {
		e.addRow(kind+ids, e.Plan.Database.Shards[part.Site.Shard], part.Query)
	}
	return nil
}
