package draft

import (
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

var errTwoShards = wire.Refuse("this statement", "it needs two shards, and neither can see the other's rows", "query each by itself")

// OnShard returns the tree of a read that one shard answers: the given one, or any if the set is empty.
func OnShard(shard schema.ShardSet, read *plan.Direct) plan.Node {
	return &plan.Choose{Route: plan.Route{Pinned: shard}, One: read, Several: &plan.Replan{Why: errTwoShards}}
}

// WriteTree returns the tree of a write whose rows each shard finds by itself. Unless refusal is nil, it says why only one shard may.
func WriteTree(r plan.Route, write *plan.Write, refusal error) *plan.Choose {
	mutate := &plan.Mutate{Input: write}
	if refusal != nil {
		return &plan.Choose{Route: r, One: mutate, Several: &plan.Replan{Why: refusal}}
	}
	return &plan.Choose{Route: r, One: mutate, Several: mutate}
}
