package plan

import (
	"strings"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
)

// Call runs a procedure.
type Call struct {
	action
	Shard    int
	Writes   bool
	Controls bool     // it starts or ends transactions
	Key      *CallKey // if that picks the shard
}

// CallKey is the argument that all of a procedure's statements have as their shard key.
type CallKey struct {
	Value        sqltext.Span
	IsRepeatable bool // it has the same value if a server computes it beforehand
	Parameter    *schema.Column
	Tables       []*schema.Table // which are co-located
}

// Place returns the shard for a value of the argument. It reports false unless all the tables agree, also those whose keys are too small for it.
func (k *CallKey) Place(value schema.Constant) (shard int, isPlaced bool) {
	var shards schema.ShardSet
	for _, t := range k.Tables {
		shard, err := t.Place(k.Parameter.Fit(value))
		if err != nil {
			return 0, false
		}
		shards.Add(shard)
	}
	return shards.First(), shards.Len() == 1
}

func (e *explanation) call(call *Call) {
	shard, isPlaced := call.Shard, true
	if call.Key != nil {
		shard, isPlaced = call.Key.Place(e.Constant(call.Key.Value))
	}
	if !isPlaced {
		e.rows = append(e.rows, []string{"direct, once the key is computed", "by key", strings.TrimSpace(string(e.Statement.Text))})
		return
	}
	e.add("direct", []schema.Site{{Shard: shard}}, e.Plan.Direct)
}
