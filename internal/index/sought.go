package index

import (
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// A statement finds the sites of the values that it has sought in one of three ways:
//
//   - It locks their entries, so that no value can pass to another site.
//   - It peeks at them, reads its rows, and then confirms that they have gained no site meanwhile.
//   - It reads them from its transaction's snapshots, which the marks keep in line with those of the rows: see recall.go.

// ErrPassed is the error of a statement that may have missed a row, as a value has come to another site while it ran.
var ErrPassed = &job.Race{Final: wire.Errorf(mysql.ER_LOCK_WAIT_TIMEOUT, "A value has passed to a row on another shard meanwhile; run the statement again")}

func namesOf(sought []plan.Sought) []string {
	names := make([]string, len(sought))
	for i, s := range sought {
		names[i] = s.Name
	}
	return names
}

// step begins one of EXPLAIN ROUTE ANALYZE, which shows the values rather than the query for their entries.
func step(j *job.Job, act string, sought []plan.Sought) (done func()) {
	if !j.Tracing() {
		return func() {}
	}
	var ways []plan.Way
	values := map[plan.Way][][]wire.Value{}
	for _, s := range sought {
		if values[s.Way] == nil {
			ways = append(ways, s.Way)
		}
		values[s.Way] = append(values[s.Way], s.Cells)
	}
	var names, conditions []string
	for _, way := range ways {
		names, conditions = append(names, way.String()), append(conditions, way.Index.Parts.Among(values[way]))
	}
	return j.StepFor(act+" "+strings.Join(names, " and "), strings.Join(conditions, "; "))
}

// SitesOf returns those at which a sought value's rows may be.
func (all Entries) SitesOf(s plan.Sought) []schema.Site {
	if s.Lineage != nil {
		return all[s.Name].ChildSites(s.Lineage)
	}
	return all[s.Name].Sites(s.Index)
}

// Place gives some values their Sites.
func (all Entries) Place(sought []plan.Sought) {
	for i, s := range sought {
		sought[i].Sites = all.SitesOf(s)
	}
}

// Exceed reports whether the entries lead some value beyond its Sites.
func (all Entries) Exceed(sought []plan.Sought) bool {
	return slices.ContainsFunc(sought, func(s plan.Sought) bool {
		return slices.ContainsFunc(all.SitesOf(s), func(site schema.Site) bool { return !slices.Contains(s.Sites, site) })
	})
}

// Newest returns the entry with only the holder that it got last, which is the likeliest to have the value. e may be nil.
func (e *Entry) Newest() *Entry {
	if e == nil || len(e.Holders) < 2 {
		return e
	}
	return &Entry{Name: e.Name, Holders: e.Holders[len(e.Holders)-1:]}
}

// AreWithinReach reports whether the shards that keep some values' entries seem to be up.
func AreWithinReach(j *job.Job, sought []plan.Sought) bool {
	return !slices.ContainsFunc(sought, func(s plan.Sought) bool { return !j.Cluster().Shards[s.Shard].SeemsUp() })
}

// Glance is Peek for some values, between the steps of a statement. On a primary that has just been demoted, it may lag as a replica does.
func Glance(j *job.Job, sought []plan.Sought) (Entries, error) {
	defer step(j, "look up", sought)()
	return peekFor(j, namesOf(sought), uncommitted)
}

// Guess is a cheaper Glance for one value. If that has an entry, it may lack the holders that are being committed.
func Guess(j *job.Job, sought []plan.Sought) (Entries, error) {
	done := step(j, "look up", sought)
	entries, err := peekFor(j, namesOf(sought), committed)
	done()
	if err != nil || len(entries) > 0 {
		return entries, err
	}
	return Glance(j, sought)
}

// PeekWithin is Peek for some values, during a step.
func PeekWithin(j *job.Job, sought []plan.Sought) (Entries, error) {
	defer step(j, "look up", sought)()
	return Peek(j, j.Cluster(), namesOf(sought))
}

// Confirm follows the step in which a statement has read its rows. It returns ErrPassed unless its Unsure values have kept to their Sites.
func Confirm(j *job.Job) error {
	return confirm(j, func(names []string) (Entries, error) { return peekFor(j, names, latest) })
}

// ConfirmWithin is Confirm during that step.
func ConfirmWithin(j *job.Job) error {
	return confirm(j, func(names []string) (Entries, error) { return Peek(j, j.Cluster(), names) })
}

func confirm(j *job.Job, peek func(names []string) (Entries, error)) error {
	unsure := j.Unsure
	if len(unsure) == 0 {
		return nil
	}
	j.Unsure = nil
	defer step(j, "confirm the lookup of", unsure)()
	entries, err := peek(namesOf(unsure))
	if err != nil || entries.Exceed(unsure) { // a later attempt does without the entries
		return ErrPassed
	}
	return nil
}

// Hold is Lock for some values. Those by which the statement finds rows to change get exclusive locks, as it may go on to store them.
func Hold(j *job.Job, sought []plan.Sought) (Entries, error) {
	defer step(j, "look up and lock", sought)()
	var exclusive, shared []string
	for _, s := range sought {
		if s.IsExclusive {
			exclusive = append(exclusive, s.Name)
		} else {
			shared = append(shared, s.Name)
		}
	}
	these, err := Lock(j, j.Plan.Database, exclusive, xa.Lock)
	if err != nil {
		return nil, err
	}
	those, err := Lock(j, j.Plan.Database, shared, xa.Share)
	return united([]Entries{these, those}), err
}
