package catalog

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// A table without a rule lives on the home shard. So a rule that is misspelt, or left out, must not go unnoticed:
// its table would be served from one shard.

// checkRuleless disables the tables that would be served from the home shard, though other shards hold a part of them.
func (tp *tablePlanner) checkRuleless(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	names, err := tp.ruleless()
	if err != nil {
		return err
	}
	for _, name := range names {
		holder, refusal, err := tp.findOutsideHome(ctx, name)
		if err != nil {
			return fmt.Errorf("table %s: %w", name, err)
		}
		if holder == "" {
			continue
		}
		t := tp.database.Table(name)
		tp.database.Tables[name], tp.spread[name] = t, holder
		if refusal != nil {
			tp.disableTable(t, refusal)
		} else {
			tp.waiting = true
			t.Unusable = wire.Errorf(mysql.ER_CONNECT_TO_FOREIGN_DATA_SOURCE,
				"Table %s has no rule, and may have rows on shard %s, which is down", name, holder)
		}
	}
	tp.checkQualifiedRules()
	return nil
}

// ruleless names the tables that some shard has, and that neither the file nor either side of a move places.
func (tp *tablePlanner) ruleless() ([]string, error) {
	found := map[string]bool{}
	for _, tables := range tp.outlines {
		for name := range tables {
			found[name] = true
		}
	}
	for name, p := range tp.wanted() {
		if !p.isHome() {
			delete(found, name)
		}
	}
	for name, p := range tp.next.Tables {
		if !p.isHome() {
			delete(found, name)
		}
		if p.Split == (split{}) {
			continue
		}
		t, err := tp.placed(name, p, tp.database) // the database has other parts if the file has changed the split
		if err != nil {
			return nil, err
		}
		maps.DeleteFunc(found, func(name string, _ bool) bool { return t.HasPart(name) })
	}
	maps.DeleteFunc(found, func(name string, _ bool) bool {
		isMoving := tp.next.Move != nil && !tp.next.Move.Other.Tables[name].isHome()
		return isMoving || tp.database.SplitTableOf(name) != nil
	})
	return slices.Sorted(maps.Keys(found)), nil
}

// findOutsideHome returns another shard than home that holds a part of a table. The refusal is nil if that is down, and only may.
func (tp *tablePlanner) findOutsideHome(ctx context.Context, name string) (holder string, refusal, err error) {
	home := tp.next.Shards[schema.Home].Name
	for _, m := range tp.next.Shards[schema.Home+1:] {
		table := tp.outlines[m.Name][name]
		if tp.down[m.Name] != nil && tp.mayHold(m, name) {
			holder = m.Name
		}
		if table == nil || table.isView() {
			continue
		}
		hasRows, err := HasRows(ctx, tp.shards[m.Name], table.name, "TRUE")
		switch {
		case err != nil && backend.ErrorNumber(err) != mysql.ER_NO_SUCH_TABLE:
			return "", nil, err
		case hasRows && !tp.isStillAsRead(ctx, tp.leader()): // a move may have just begun to copy it
			return "", nil, ErrOvertaken
		case hasRows && tp.isInFile(name):
			return m.Name, fmt.Errorf("its rule would strand rows that are on shard %s; correct the rule, or drop or rename the table there", m.Name), nil
		case hasRows:
			return m.Name, fmt.Errorf("it has no rule, which puts it on shard %s and would strand its rows on shard %s; "+
				"give it a rule, or drop or rename the table there%s", home, m.Name, tp.misspellingHint()), nil
		case tp.outlines[home][name] != nil && !tp.isInFile(name) && tp.hasNewIdleRule():
			return m.Name, fmt.Errorf("it has no rule, though shards %s and %s both have it; give it one, such as {shard: %[1]s} to keep it whole%[3]s",
				home, m.Name, tp.misspellingHint()), nil
		}
	}
	return holder, nil, nil
}

// mayHold reports whether a shard that is down is suspected of rows of a table without a rule.
// It had some at the last look, or nobody has looked yet and a rule seems misspelt.
func (tp *tablePlanner) mayHold(m member, name string) bool {
	isUnseen := m.Pending && tp.basis == nil
	return tp.knownSpread[name] == m.Name || isUnseen && !tp.isInFile(name) && tp.idleRules() != nil
}

// idleRules returns the file's rules that name no table.
func (tp *tablePlanner) idleRules() (names []string) {
	for _, rule := range tp.file.Tables {
		physical := rule.Name
		if rule.Split.Algorithm != "" {
			physical = rule.Split.TableName(0, len(tp.file.Shards), 0)
		}
		if !tp.exists(strings.ToLower(physical)) && tp.down[rule.Shard] == nil {
			names = append(names, rule.Name)
		}
	}
	return names
}

func (tp *tablePlanner) exists(name string) bool {
	return slices.ContainsFunc(tp.up(), func(shard *backend.Shard) bool { return tp.outlines[shard.Name][name] != nil })
}

func (tp *tablePlanner) isNewRule(name string) bool {
	return tp.heedsFile() && (tp.stored == nil || tp.stored.Tables[strings.ToLower(name)].isHome())
}

func (tp *tablePlanner) hasNewIdleRule() bool {
	return slices.ContainsFunc(tp.idleRules(), tp.isNewRule)
}

func (tp *tablePlanner) misspellingHint() string {
	const mostNamed = 5
	names := tp.idleRules()
	if names == nil {
		return ""
	}
	return fmt.Sprintf(" (a rule may be misspelt, as no table is named %s)", strings.Join(names[:min(len(names), mostNamed)], " or "))
}

// checkQualifiedRules refuses a rule such as shop.orders, which would leave the table orders without one.
func (tp *tablePlanner) checkQualifiedRules() {
	for _, name := range tp.idleRules() {
		bare, isQualified := strings.CutPrefix(strings.ToLower(name), strings.ToLower(tp.file.Name)+".")
		if isQualified && tp.isNewRule(name) {
			tp.faults = append(tp.faults, fmt.Errorf("database %s: the rule %s names no table; leave out the database, and write %s", tp.file.Name, name, bare))
		}
	}
}

// checkFirstRule is checkRows for a table that has had no rule. RESHARD cannot move one that several shards have already.
func (tp *tablePlanner) checkFirstRule(ctx context.Context, name string, t *schema.Table) (refusal, err error) {
	refusal, err = tp.rows.checkRows(ctx, name, t, tp.up())
	isSpread := slices.ContainsFunc(tp.next.Shards[schema.Home+1:], func(m member) bool { return tp.outlines[m.Name][name] != nil })
	if refusal != nil && wire.Code(refusal) == 0 && t.Sharded() && isSpread {
		refusal = fmt.Errorf("%w; if it has been written to without its rule, dump the home shard's rows, delete them there, "+
			"and load them through the proxy", refusal)
	}
	return refusal, err
}

// lacksRule returns a refusal if the file has no rule for an existing table that the record places.
func (tp *tablePlanner) lacksRule(name string, recorded placement) (refusal, err error) {
	if recorded.isHome() || tp.isInFile(name) {
		return nil, nil
	}
	t, err := tp.table(name, recorded)
	if err != nil || t.Definition == nil {
		return nil, err
	}
	return fmt.Errorf("the file has no rule for it, which would strand its rows: they are placed as %q; restore the rule%s, "+
		"or make the table whole with {shard: %s} and RESHARD", recorded.location, tp.misspellingHint(), tp.next.Shards[schema.Home].Name), nil
}
