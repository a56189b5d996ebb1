package catalog

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/conf"
	"shardgate/internal/backend"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// A table without a rule lives on the home shard. So a rule that is misspelt, or left out, must not go unnoticed:
// its table would be served from one shard.

// checkRuleless disables the tables that would be served from the home shard, though other shards hold a part of them.
func (s *refresh) checkRuleless(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	names, err := s.ruleless()
	if err != nil {
		return err
	}
	for _, name := range names {
		holder, refusal, err := s.findOutsideHome(ctx, name)
		if err != nil {
			return fmt.Errorf("table %s: %w", name, err)
		}
		if holder == "" {
			continue
		}
		t := s.database.Table(name)
		s.database.Tables[name], s.spread[name] = t, holder
		if refusal != nil {
			s.disableTable(t, refusal)
		} else {
			s.waiting = true
			t.Unusable = wire.Errorf(mysql.ER_CONNECT_TO_FOREIGN_DATA_SOURCE, "Table %s has no rule, and may have rows on shard %s, which is down", name, holder)
		}
	}
	s.checkQualifiedRules()
	return nil
}

// ruleless names the tables that some shard has, and that neither the file nor either side of a move places.
func (s *refresh) ruleless() ([]string, error) {
	found := map[string]bool{}
	for _, tables := range s.outlines {
		for name := range tables {
			found[name] = true
		}
	}
	for name, p := range s.wanted() {
		if !p.isHome() {
			delete(found, name)
		}
	}
	for name, p := range s.next.Tables {
		if !p.isHome() {
			delete(found, name)
		}
		if p.Split == (split{}) {
			continue
		}
		t, err := s.placed(name, p, s.database) // the database has other parts if the file has changed the split
		if err != nil {
			return nil, err
		}
		maps.DeleteFunc(found, func(name string, _ bool) bool { return t.HasPart(name) })
	}
	maps.DeleteFunc(found, func(name string, _ bool) bool {
		isMoving := s.next.Move != nil && !s.next.Move.Other.Tables[name].isHome()
		return isMoving || s.database.SplitTableOf(name) != nil
	})
	return slices.Sorted(maps.Keys(found)), nil
}

// findOutsideHome returns another shard than home that holds a part of a table. The refusal is nil if that is down, and only may.
func (s *refresh) findOutsideHome(ctx context.Context, name string) (holder string, refusal, err error) {
	home := s.next.Shards[schema.Home].Name
	for _, m := range s.next.Shards[schema.Home+1:] {
		table := s.outlines[m.Name][name]
		if s.down[m.Name] != nil && s.mayHold(m, name) {
			holder = m.Name
		}
		if table == nil || table.isView() {
			continue
		}
		hasRows, err := HasRows(ctx, s.shards[m.Name], table.name, "TRUE")
		switch {
		case err != nil && backend.ErrorNumber(err) != mysql.ER_NO_SUCH_TABLE:
			return "", nil, err
		case hasRows && !s.isStillAsRead(ctx, s.leader()): // a move may have just begun to copy it
			return "", nil, ErrOvertaken
		case hasRows && s.isInFile(name):
			return m.Name, fmt.Errorf("its rule would strand rows that are on shard %s; correct the rule, or drop or rename the table there", m.Name), nil
		case hasRows:
			return m.Name, fmt.Errorf("it has no rule, which puts it on shard %s and would strand its rows on shard %s; "+
				"give it a rule, or drop or rename the table there%s", home, m.Name, s.misspellingHint()), nil
		case s.outlines[home][name] != nil && !s.isInFile(name) && s.hasNewIdleRule():
			return m.Name, fmt.Errorf("it has no rule, though shards %s and %s both have it; give it one, such as {shard: %[1]s} to keep it whole%[3]s",
				home, m.Name, s.misspellingHint()), nil
		}
	}
	return holder, nil, nil
}

// mayHold reports whether a shard that is down is suspected of rows of a table without a rule.
// It had some at the last look, or nobody has looked yet and a rule seems misspelt.
func (s *refresh) mayHold(m member, name string) bool {
	return s.knownSpread[name] == m.Name || m.Pending && s.basis == nil && !s.isInFile(name) && s.idleRules() != nil
}

func (s *refresh) isInFile(name string) bool {
	return slices.ContainsFunc(s.file.Tables, func(t conf.Table) bool { return strings.ToLower(t.Name) == name })
}

// idleRules returns the file's rules that name no table.
func (s *refresh) idleRules() (names []string) {
	for _, rule := range s.file.Tables {
		physical := rule.Name
		if rule.Split.Algorithm != "" {
			physical = rule.Split.TableName(0, len(s.file.Shards), 0)
		}
		if !s.exists(strings.ToLower(physical)) && s.down[rule.Shard] == nil {
			names = append(names, rule.Name)
		}
	}
	return names
}

func (s *refresh) exists(name string) bool {
	return slices.ContainsFunc(s.up(), func(shard *backend.Shard) bool { return s.outlines[shard.Name][name] != nil })
}

func (s *refresh) isNewRule(name string) bool {
	return s.heedsFile() && (s.stored == nil || s.stored.Tables[strings.ToLower(name)].isHome())
}

func (s *refresh) hasNewIdleRule() bool { return slices.ContainsFunc(s.idleRules(), s.isNewRule) }

func (s *refresh) misspellingHint() string {
	const mostNamed = 5
	names := s.idleRules()
	if names == nil {
		return ""
	}
	return fmt.Sprintf(" (a rule may be misspelt, as no table is named %s)", strings.Join(names[:min(len(names), mostNamed)], " or "))
}

// checkQualifiedRules refuses a rule such as shop.orders, which would leave the table orders without one.
func (s *refresh) checkQualifiedRules() {
	for _, name := range s.idleRules() {
		bare, isQualified := strings.CutPrefix(strings.ToLower(name), strings.ToLower(s.file.Name)+".")
		if isQualified && s.isNewRule(name) {
			s.faults = append(s.faults, fmt.Errorf("database %s: the rule %s names no table; leave out the database, and write %s", s.file.Name, name, bare))
		}
	}
}

// checkFirstRule is checkRows for a table that has had no rule. RESHARD cannot move one that several shards have already.
func (s *refresh) checkFirstRule(ctx context.Context, name string, t *schema.Table) (refusal, err error) {
	refusal, err = s.checkRows(ctx, name, t, s.up())
	isSpread := slices.ContainsFunc(s.next.Shards[schema.Home+1:], func(m member) bool { return s.outlines[m.Name][name] != nil })
	if refusal != nil && wire.Code(refusal) == 0 && t.Sharded() && isSpread {
		refusal = fmt.Errorf("%w; if it has been written to without its rule, dump the home shard's rows, delete them there, "+
			"and load them through the proxy", refusal)
	}
	return refusal, err
}

// lacksRule returns a refusal if the file has no rule for an existing table that the record places.
func (s *refresh) lacksRule(name string, recorded placement) (refusal, err error) {
	if recorded.isHome() || s.isInFile(name) {
		return nil, nil
	}
	t, err := s.table(name, recorded)
	if err != nil || t.Definition == nil {
		return nil, err
	}
	return fmt.Errorf("the file has no rule for it, which would strand its rows: they are placed as %q; restore the rule%s, "+
		"or make the table whole with {shard: %s} and RESHARD", recorded.location, s.misspellingHint(), s.next.Shards[schema.Home].Name), nil
}
