package ddl

import (
	"slices"

	"shardgate/internal/job"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// Where a parent's primary key is its shard key, each child is taken to be where its key leads. Rows that were
// stored while that parent did not exist are not. So they are moved there before the parent's table is made.

// A Placer moves the rows of a child to where their keys lead.
type Placer func(*job.Job, *schema.Lineage) error

// A placeFirst ends CREATE TABLE before it has made anything.
type placeFirst struct {
	parent   *schema.Table
	children []*schema.Table
}

func (*placeFirst) Error() string { return "some rows are not where their parents will be" }

// run moves the rows, and has the statement run again.
func (p *placeFirst) run(j *job.Job, place Placer) error {
	again := &job.Race{Final: wire.Refuse("making "+p.parent.Name()+" now",
		"the rows of "+p.children[0].Name()+" must first be moved to its shards, and more keep coming", "pause the writes to that table")}
	for _, child := range p.children {
		now := j.Cluster().Now().Database.Table(child.Name())
		if now.Lineage == nil || !haveOneType(now.Lineage.Root, child.Lineage.Root) { // the statement itself may have retyped it
			return again
		}
		err := place(j, child.Lineage)
		if err != nil {
			return err
		}
	}
	return again
}

// shutChildrenOut finds the children of a new table where it will look for them, and keeps their gates shut until open is called.
func (c *change) shutChildrenOut(made *schema.Table) (open func(), err error) {
	children := slices.DeleteFunc(c.Plan.Database.ChildrenOf(made), func(t *schema.Table) bool { return t.Lineage == nil })
	if len(children) == 0 || !made.IsShardedByPrimary() {
		return func() {}, nil
	}
	other := c.apart()
	gates, err := other.planHold(children...)
	gates.drains = true
	if err == nil {
		err = other.hold.take(gates)
	}
	var misplaced []*schema.Table
	for i := 0; err == nil && i < len(children); i++ {
		var targets []*target
		var found bool
		targets, err = other.targetsOf(children[i], children[i].Name())
		if err == nil {
			found, err = other.hasRowsWhere(targets, children[i].Lineage.IsNotPlacedByKey())
		}
		if found {
			misplaced = append(misplaced, children[i])
		}
	}
	if misplaced != nil {
		err = &placeFirst{made, misplaced}
	}
	if err != nil {
		other.hold.forget()
		return nil, err
	}
	other.hold.unlock() // as no table can be made beside locks
	return func() {
		c.announce()
		other.hold.release()
	}, nil
}
