package ddl

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// Program creates or drops a stored program. If that fails on one shard, the others get back what they had.
func Program(j *job.Job, p *plan.Program) error {
	shards := p.Shards
	if p.Purges {
		shards = j.Plan.Database.All
	}
	return changeSchema(j, scope{shards: shards, takesTurn: p.Tables != nil}, nil, func(c *change) error { return programChange{c}.apply(p) })
}

// A programChange is the making or dropping of a stored program while it runs.
type programChange struct{ *change }

// apply holds a trigger's table meanwhile, and until every proxy knows of the change. So a write fires it for all its rows or none.
func (c programChange) apply(p *plan.Program) error {
	steps, earlier, err := c.programSteps(p)
	if err != nil {
		return err
	}
	if p.Tables != nil {
		gates, err := c.planHold(p.Tables...)
		if err == nil {
			err = c.hold.take(gates)
		}
		if err != nil {
			return err
		}
		defer c.hold.release()
		defer c.announce()
	}
	for i, s := range steps {
		if err := c.steps.runUnheld(s); err != nil {
			return c.restorePrograms(p, steps[:i], earlier, c.steps.explain(err, steps[i:]))
		}
	}
	return nil
}

// A storedProgram is one as SHOW CREATE gives it.
type storedProgram struct{ mode, text, charset, collation string }

// programSteps returns the steps, and the program of that name on each shard that has one. All but one shard
// lose the old program first, so that an interrupted statement leaves it missing on some shards, but never different.
func (c programChange) programSteps(p *plan.Program) (steps []step, earlier map[*shardConn]*storedProgram, err error) {
	earlier = map[*shardConn]*storedProgram{}
	var purges []step
	for _, on := range c.shards {
		if len(c.shards) > 1 {
			err = c.wait.patiently(func(int) (err error) {
				earlier[on], err = on.readProgram(p)
				return err
			})
		}
		if err == nil && p.HasText && p.Shards.Has(on.number) {
			err = on.checkHomeCollation(p)
		}
		if err != nil {
			return nil, nil, err
		}
		if p.Shards.Has(on.number) {
			steps = append(steps, step{on: on, query: cloned(c.Query(c.Plan.Direct, 0))})
		}
		if p.Purges && earlier[on] != nil && on.number != p.Shards.First() {
			purges = append(purges, step{on: on, query: wire.Query{SQL: []byte(dropProgram(p))}, isPreparatory: true})
		}
	}
	return slices.Concat(purges, steps), earlier, nil
}

func dropProgram(p *plan.Program) string {
	return "DROP " + p.Kind + " IF EXISTS " + sqltext.QuoteName(p.Name)
}

// checkHomeCollation refuses a program whose strings would be of another kind than on the home shard. No clause can set their default.
func (on *shardConn) checkHomeCollation(p *plan.Program) error {
	home, own, err := on.collationsOf()
	if err != nil || home == own {
		return err
	}
	return wire.Refuse("the strings of "+p.Name, fmt.Sprintf("they would be in %s on shard %s, but in %s on the home shard", own, on.Shard.Name, home),
		"run ALTER DATABASE COLLATE "+home+" on that shard")
}

// readProgram returns nil if the shard has none of that name.
func (on *shardConn) readProgram(p *plan.Program) (*storedProgram, error) {
	variables := ownVariables(on.job.Statement.Dialect)
	variables["character_set_results"] = "'binary'" // the text stays in the character set that it was sent in
	err := on.adapt(variables)
	if err != nil {
		return nil, err
	}
	rows, err := textRows(on.Conn, "SHOW CREATE "+p.Kind+" "+sqltext.QuoteName(p.Name))
	if code := wire.Code(err); code == mysql.ER_SP_DOES_NOT_EXIST || code == mysql.ER_TRG_DOES_NOT_EXIST {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return &storedProgram{mode: rows[0][1], text: rows[0][2], charset: rows[0][3], collation: rows[0][4]}, nil
}

// restorePrograms undoes some steps, and returns the cause, with any that it could not.
func (c programChange) restorePrograms(p *plan.Program, steps []step, earlier map[*shardConn]*storedProgram, cause error) error {
	var left []step
	for _, s := range steps {
		if c.restoreProgram(s.on, p, earlier[s.on]) != nil {
			left = append(left, s)
		}
	}
	if left == nil {
		return cause
	}
	e := *wire.AsError(cause)
	e.Message = fmt.Sprintf("%s. The statement could not be undone on %s; drop the program and create it again", e.Message, places(c.Plan.Database, left))
	return &e
}

func (c programChange) restoreProgram(on *shardConn, p *plan.Program, earlier *storedProgram) error {
	err := cmp.Or(c.steps.asClient(on, longestWait), on.Exec(dropProgram(p)))
	if err != nil || earlier == nil {
		return err
	}
	err = on.adapt(map[string]string{
		"sql_mode": sqltext.QuoteText(earlier.mode), "character_set_client": sqltext.QuoteText(earlier.charset),
		"collation_connection": sqltext.QuoteText(earlier.collation),
	})
	if err != nil {
		return err
	}
	return on.Exec(earlier.text)
}
