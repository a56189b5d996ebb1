package marks

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

const modelRest, modelRetention = 10, 40 // in steps

// A state is one shard at one moment. It is never changed.
type state struct {
	of      Peer
	rows    map[string]Head
	commits map[int64]Commit // all that it has, by number
	at      int64
}

func (s state) heads() *Heads {
	heads := NewHeads(s.of)
	for lane, head := range s.rows {
		if err := heads.Add([]string{lane, fmt.Sprint(head.Latest), head.Text()}); err != nil {
			panic(err)
		}
	}
	return heads
}

func (s state) with(rows map[string]Head) state {
	s.rows = maps.Clone(s.rows)
	maps.Copy(s.rows, rows)
	return s
}

// lackedBy returns the commits that it shares with another shard, and that that lacks.
func (s state) lackedBy(other state) (lacked []Commit) {
	for number, c := range s.commits {
		if _, has := other.commits[number]; !has && c.Counts[other.of] != 0 {
			lacked = append(lacked, c)
		}
	}
	return lacked
}

// A model is three shards, on which lanes commit one branch at a time, and which fold apart.
type model struct {
	random *rand.Rand
	now    int64
	states map[Peer][]state
	lanes  [3]struct {
		name   string
		latest int64
		due    []Peer // the shards that have yet to get its last commit
		shards []Peer
	}
}

func newModel(seed uint64, steps int) *model {
	m := &model{random: rand.New(rand.NewPCG(seed, 0)), states: map[Peer][]state{}}
	for _, p := range []Peer{x, y, z} {
		m.states[p] = []state{{of: p, rows: map[string]Head{}, commits: map[int64]Commit{}}}
	}
	for range steps {
		m.now++
		m.step()
	}
	return m
}

func (m *model) last(p Peer) state { return m.states[p][len(m.states[p])-1] }

func (m *model) put(s state) {
	s.at = m.now
	m.states[s.of] = append(m.states[s.of], s)
}

func (m *model) step() {
	i := m.random.IntN(len(m.lanes))
	switch l := &m.lanes[i]; {
	case m.random.IntN(6) == 0:
		m.fold([]Peer{x, y, z}[m.random.IntN(3)])
	case len(l.due) > 0:
		m.commitBranch(i)
	default:
		if l.name == "" || m.now-l.latest > modelRest || m.random.IntN(3) == 0 {
			l.name = fmt.Sprint("lane", m.now)
		}
		l.latest, l.shards = m.now, []Peer{x, y, z}
		m.random.Shuffle(3, func(a, b int) { l.shards[a], l.shards[b] = l.shards[b], l.shards[a] })
		l.shards = l.shards[:2+m.random.IntN(2)]
		l.due = l.shards
		m.commitBranch(i)
	}
}

func (m *model) commitBranch(i int) {
	l := &m.lanes[i]
	s := m.last(l.due[0])
	counts, raised := s.rows[l.name].Counts(), Counts{}
	for _, peer := range l.shards {
		if peer != s.of {
			counts[peer]++
			raised[peer] = counts[peer]
		}
	}
	s = s.with(map[string]Head{l.name: NewHead(s.of, l.latest, counts)})
	s.commits = maps.Clone(s.commits)
	s.commits[l.latest], l.due = Commit{Lane: l.name, Number: l.latest, Counts: raised}, l.due[1:]
	m.put(s)
}

func surveyOf(states ...state) *Survey {
	var all []*Heads
	for _, s := range states {
		all = append(all, s.heads())
	}
	return NewSurvey(all, func(Peer) bool { return false })
}

func (m *model) fold(p Peer) {
	s, cutOff := m.last(p), m.now-modelRetention
	lanes := surveyOf(m.last(x), m.last(y), m.last(z)).Foldable(cutOff, nil)[p]
	if lanes == nil {
		return
	}
	s = s.with(map[string]Head{FoldedLane: s.heads().Fold(lanes, cutOff)})
	for _, lane := range lanes {
		delete(s.rows, lane)
	}
	m.put(s)
}

func (m *model) any(p Peer) state { return m.states[p][m.random.IntN(len(m.states[p]))] }

func (m *model) at(p Peer, moment int64) state {
	i, _ := slices.BinarySearchFunc(m.states[p], moment+1, func(s state, at int64) int { return int(s.at - at) })
	return m.states[p][i-1]
}

func eachModel(t *testing.T, test func(*model)) {
	for seed := range uint64(8) {
		t.Log("seed", seed)
		test(newModel(seed, 400))
	}
}

func TestGapsHoldEveryCommitThatIsLacked(t *testing.T) {
	eachModel(t, func(m *model) {
		equal(t, len(m.last(x).rows) < 40 && m.last(x).heads().Folded.Latest > 0, true)
		for range 200 {
			ahead, behind := m.any(x), m.any(y)
			gaps := ahead.heads().GapsTo(behind.heads())
			for _, c := range ahead.lackedBy(behind) {
				equal(t, slices.ContainsFunc(gaps, func(g Gap) bool { return g.Lane == "" || g.Lane == c.Lane && g.Holds(c) }), true)
			}
		}
	})
}

func TestGapsAtOneMomentAreExact(t *testing.T) {
	eachModel(t, func(m *model) {
		for moment := range m.now {
			ahead, behind, size := m.at(x, moment), m.at(y, moment), 0
			for _, gap := range ahead.heads().GapsTo(behind.heads()) {
				equal(t, gap.Lane != "", true)
				size += int(gap.Size())
			}
			equal(t, size, len(ahead.lackedBy(behind)))
		}
	})
}

func TestOnlyWholeCommitsMayBeTrimmed(t *testing.T) {
	eachModel(t, func(m *model) {
		for range 50 {
			own, one, other := m.any(x), m.any(y), m.last(z)
			if m.random.IntN(2) == 0 {
				own, one = m.last(x), m.last(y)
			}
			survey := surveyOf(own, one, other)
			for number, c := range m.last(x).commits {
				_, isOnOne := one.commits[number]
				_, isOnOther := other.commits[number]
				isWhole := (isOnOne || c.Counts[y] == 0) && (isOnOther || c.Counts[z] == 0)
				if got := survey.IsWhole(c, x); got != isWhole && (got || own.at == m.last(x).at && one.at == m.last(y).at) {
					t.Fatalf("commit %+v: got %v", c, got)
				}
				equal(t, c.Counts[z] != 0 && surveyOf(m.last(x)).IsWhole(c, x), false)
			}
		}
	})
}

func TestLevellingClosesOneGapAndNoOther(t *testing.T) {
	eachModel(t, func(m *model) {
		for range 30 {
			ahead, restored := m.last(x).heads(), m.any(y)
			ofThird := m.last(z).heads().GapsTo(restored.heads())
			gaps := ahead.GapsTo(restored.heads())
			for len(gaps) > 0 {
				i := m.random.IntN(len(gaps))
				restored, gaps = restored.with(ahead.Level(restored.heads(), gaps[i])), slices.Delete(gaps, i, i+1)
				sameGaps(t, ahead.GapsTo(restored.heads()), gaps)
			}
			sameGaps(t, m.last(z).heads().GapsTo(restored.heads()), ofThird)
			equal(t, slices.ContainsFunc(restored.heads().GapsTo(ahead), func(g Gap) bool { return g.Lane == "" }), false)
		}
	})
}

func sameGaps(t *testing.T, got, want []Gap) {
	t.Helper()
	if len(got) != len(want) || slices.ContainsFunc(got, func(g Gap) bool { return !slices.Contains(want, g) }) {
		t.Fatalf("got the gaps %v; want %v", got, want)
	}
}

func TestNothingIsFoldedPastAnOldGapOrAnUnknownPeer(t *testing.T) {
	on := func(p Peer, rows map[string]Head) *Heads { return state{of: p, rows: rows}.heads() }
	level := []*Heads{
		on(x, map[string]Head{"old": NewHead(x, 1, Counts{y: 1}), "abroad": NewHead(x, 2, Counts{foreign: 1}), "used": NewHead(x, 3, Counts{y: 1})}),
		on(y, map[string]Head{"old": NewHead(y, 1, Counts{x: 1}), "used": NewHead(y, 20, Counts{x: 1})}),
	}
	never := func(Peer) bool { return false }
	equal(t, NewSurvey(level, never).Foldable(10, nil), map[Peer][]string{x: {"old"}, y: {"old"}})
	equal(t, len(NewSurvey(level, func(p Peer) bool { return p == foreign }).Foldable(10, nil)[x]), 2)
	equal(t, NewSurvey(level, never).Foldable(10, map[string]bool{"a": true}), map[Peer][]string{})
	equal(t, NewSurvey(append(level, on(z, map[string]Head{"lost": NewHead(z, 5, Counts{x: 1})})), never).Foldable(10, nil), map[Peer][]string{})
}
