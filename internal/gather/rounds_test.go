package gather

import (
	"slices"
	"strconv"
	"testing"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

const posts, authors = 0, 1

// forum returns the progress of a join of posts to their authors, with no rows read.
func forum(c *course, ofPosts, ofAuthors plan.Narrowing) *progress {
	mentions := []*plan.Mention{{Fragment: posts, Narrowing: ofPosts, Share: 1}, {Fragment: authors, Narrowing: ofAuthors, Share: 1}}
	author, id := plan.LinkEnd{IsIndexed: true}, plan.LinkEnd{IsIndexed: true, IsUnique: true}
	mentions[posts].Links = []plan.Link{{Own: author, Other: id, To: mentions[authors], Positions: []int{0}}}
	mentions[authors].Links = []plan.Link{{Own: id, Other: author, To: mentions[posts], Positions: []int{1}}}
	return newProgress(c, &plan.Gather{
		Fragments: []plan.Fragment{{Mentions: mentions[:1]}, {Mentions: mentions[1:]}}, Page: &plan.Page{Fragment: posts, IsIndexed: true},
	})
}

func TestWhatIsReadFirstWithoutAsking(t *testing.T) {
	for name, c := range map[string]struct {
		progress *progress
		want     []int
	}{
		"one post":                   {forum(&course{}, plan.ByUniqueKey, plan.Filtered), []int{posts}},
		"one author before a page":   {forum(&course{batch: 20}, plan.Unfiltered, plan.ByUniqueKey), []int{authors}},
		"one of each":                {forum(&course{}, plan.ByUniqueKey, plan.ByUniqueKey), []int{posts, authors}},
		"a tenant's posts":           {forum(&course{}, plan.ByShardKey, plan.Unfiltered), []int{posts}},
		"those by some authors":      {forum(&course{}, plan.ByShardKey, plan.Filtered), nil},
		"a page's first batch":       {forum(&course{batch: 20}, plan.Unfiltered, plan.Filtered), []int{posts}},
		"one after it fell short":    {forum(&course{batch: 80, runs: 1}, plan.Unfiltered, plan.Filtered), nil},
		"two tables with conditions": {forum(&course{}, plan.ByIndex, plan.Filtered), nil},
	} {
		if got := c.progress.obviousRound(); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v; want %v", name, got, c.want)
		}
	}
}

func TestTheSideWithFewerRowsIsReadFirst(t *testing.T) {
	for matchingPosts, want := range map[float64]int{50: posts, 50_000: authors} {
		p := forum(&course{}, plan.ByIndex, plan.ByIndex)
		p.sizes = sizes{p.fragments[posts].Mentions[0]: {1e6, matchingPosts, matchingPosts}, p.fragments[authors].Mentions[0]: {1e4, 500, 500}}
		if got := p.cheapest(); got != want {
			t.Errorf("with %v posts, fragment %d is first; want %d", matchingPosts, got, want)
		}
	}
}

func TestLongListsOfKeysAreGivenUp(t *testing.T) {
	for _, c := range []struct {
		authors  plan.Narrowing
		keys     int
		isUsable bool
	}{{plan.Unfiltered, maxWholeKeys, true}, {plan.Unfiltered, maxWholeKeys + 1, false}, {plan.Filtered, maxKeys, true}, {plan.Filtered, maxKeys + 1, false}} {
		p := forum(&course{}, plan.Unfiltered, c.authors)
		p.noteLoading(authors)
		for id := range c.keys {
			p.keys[place{authors, 0}].add(&schema.Column{Type: "int"}, &wire.Value{Data: []byte(strconv.Itoa(id))})
		}
		p.loaded[authors] = true
		if got := p.usable(&p.fragments[posts].Mentions[0].Links[0]) != nil; got != c.isUsable {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
