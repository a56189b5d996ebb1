package ddl

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// A scratch is a table that stands in for a target. It has no foreign keys: left behind by a crash, those would stop writes to their parents.
type scratch struct {
	*change
	of   *target
	name string

	// On MySQL no two tables of a database can share a check's name, so the scratch table has others.
	checks map[string]string // by the names that the client knows, in lower case
	names  []string          // pairs of a name of its own and the client's, for messages
}

func (c *change) scratchFor(t *target) *scratch {
	s := &scratch{change: c, of: t, name: plan.TrialTable, checks: map[string]string{}}
	if t.site.Part > 0 {
		s.name += "_" + strconv.Itoa(t.site.Part)
	}
	return s
}

// drop also removes one that an earlier statement has had to leave.
func (s *scratch) drop() error { return s.of.on.exec("DROP TABLE IF EXISTS " + s.name) }

var checkInDefinition = regexp.MustCompile("(?m)^  CONSTRAINT `((?:[^`]|``)+)` CHECK ")

// createLike makes it with the target's definition, and no rows.
func (s *scratch) createLike() error {
	err := cmp.Or(s.drop(), s.of.on.exec("CREATE TABLE "+s.name+" LIKE "+sqltext.QuoteName(s.of.name)))
	if err != nil || s.Statement.Dialect.MariaDB {
		return err
	}
	for i, match := range checkInDefinition.FindAllStringSubmatch(s.of.before, -1) { // LIKE numbers them in this order
		name, own := strings.ReplaceAll(match[1], "``", "`"), fmt.Sprintf("%s_chk_%d", s.name, i+1)
		s.checks[strings.ToLower(name)], s.names = own, append(s.names, "'"+own+"'", "'"+name+"'")
	}
	return nil
}

// copyRows fills it from the target. limit is empty, or a clause.
func (s *scratch) copyRows(d *schema.Definition, limit string) (copied uint64, err error) {
	var columns []string
	for _, column := range d.Columns {
		if !column.Generated {
			columns = append(columns, sqltext.QuoteName(column.Name))
		}
	}
	listed := strings.Join(columns, ", ")
	err = s.of.on.exec(fmt.Sprintf("INSERT INTO %s (%s) SELECT %[2]s FROM %s %s", s.name, listed, sqltext.QuoteName(s.of.name), limit))
	return s.of.on.End.AffectedRows, err
}

// definition reads it on a control connection, and so only while it is not held.
func (s *scratch) definition() (*schema.Definition, error) { return s.of.on.definitionOf(s.name) }

// statement returns the client's statement as it is for the scratch table.
func (s *scratch) statement(d *plan.Define) string {
	piece := s.name
	if d.Verb == plan.Alter && d.AddedKeys != nil && s.checksKeys { // as a server does to check a new foreign key
		piece += " ALGORITHM = COPY"
		if d.Trial.After != nil && !s.startsWithPartitions(d) {
			piece += ","
		}
	}
	sql := string(s.QueryAt(d.Trial.Around(piece), s.of.site).SQL)
	if d.Verb == plan.Create || s.Statement.Dialect.MariaDB {
		return sql
	}
	return s.renameChecks(sql)
}

func (s *scratch) startsWithPartitions(d *plan.Define) bool {
	i := slices.IndexFunc(d.Trial.After, func(piece plan.Piece) bool { return piece.Kind == plan.Keep })
	return i >= 0 && s.Statement.Is(d.Trial.After[i].Span.From, "PARTITION")
}

func (s *scratch) renameChecks(sql string) string {
	var text sqltext.Statement
	_ = text.Read([]byte(sql), s.Statement.Dialect) // it has been read before
	var renamed []byte
	var done int32
	for i, token := range text.Tokens {
		var own string
		switch {
		case !text.IsName(i):
		case text.Is(i-2, "DROP", "ALTER") && text.Is(i-1, "CHECK", "CONSTRAINT"):
			own = s.checks[strings.ToLower(text.Name(i))]
		case text.Is(i-1, "CONSTRAINT") && text.Is(i+1, "CHECK"):
			own = fmt.Sprintf("%s_new_%d", s.name, i)
			s.names = append(s.names, "'"+own+"'", "'"+text.Name(i)+"'")
		}
		if own != "" {
			renamed, done = append(append(renamed, sql[done:token.Start]...), " "+own+" "...), token.End
		}
	}
	return string(renamed) + sql[done:]
}

// alter runs such a statement, and returns how many rows the server has copied. An error has the names that the client knows.
func (s *scratch) alter(sql, spelled string) (copied uint64, err error) {
	on := s.of.on
	err = s.steps.asClient(on, min(s.wait.patience, longestWait))
	if err == nil {
		err = on.Exec(sql)
	}
	if err == nil {
		return on.End.AffectedRows, nil
	} else if on.Lost() || wire.Code(err) == mysql.ER_OPTION_PREVENTS_STATEMENT {
		return 0, err
	}
	e := *wire.AsError(err)
	e.Message = strings.NewReplacer(append(s.names, s.name, spelled)...).Replace(e.Message)
	return 0, &e
}
