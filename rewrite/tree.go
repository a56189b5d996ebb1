package rewrite

import "shardgate/internal/plan"

// A draft is a read or a write before its tree is put together.
type draft struct {
	route   plan.Route
	refusal error // why it cannot run on several shards
}

type readDraft struct {
	plan.Direct
	draft
	merge *plan.Merge
}

type writeDraft struct {
	plan.Mutate
	plan.Write
	draft
}

func treeOf(action plan.Action) plan.Action {
	switch a := action.(type) {
	case *readDraft:
		if a.merge == nil {
			return &plan.Choose{Route: a.route, One: &a.Direct, Several: &plan.Replan{Why: a.refusal}}
		}
		a.merge.Access = a.Access
		return &plan.Choose{Route: a.route, One: &a.Direct, Several: a.merge}
	case *writeDraft:
		a.Input = &a.Write
		if a.Global != nil {
			return &a.Mutate
		}
		if a.refusal != nil {
			return &plan.Choose{Route: a.route, One: &a.Mutate, Several: &plan.Replan{Why: a.refusal}}
		}
		return &plan.Choose{Route: a.route, One: &a.Mutate, Several: &a.Mutate}
	case *plan.Gather:
		if a.Change != nil || a.Into != nil {
			return &plan.Mutate{Input: a}
		}
	}
	return action
}
