package xa

import (
	"slices"
	"strings"
	"testing"
)

// Suspects are capitals, younger the later in the alphabet; other connections are small letters.
func TestVictims(t *testing.T) {
	for waits, want := range map[string]string{
		"AB":                "",
		"AB BC xA":          "",
		"AB BA":             "B",
		"Ax xB By yA":       "B",
		"AB BC CA":          "C",
		"AB BA CA BC":       "B", // C only queues ahead of B
		"AB BA CD DC":       "BD",
		"AB BA AC CA":       "BC",
		"CA AC CB BC":       "C",
		"xy yx Ax Bx":       "", // that is the server's to end
		"AB BC CB DA xD Cx": "C",
	} {
		g := graph{}
		var suspects []string
		for wait := range strings.FieldsSeq(waits) {
			g[wait[:1]] = append(g[wait[:1]], wait[1:])
			if wait[0] < 'a' {
				suspects = append(suspects, wait[:1])
			}
		}
		if got := strings.Join(victims(g, suspects), ""); got != want {
			t.Errorf("%s: the victims are %q; want %q", waits, got, want)
		}
	}
}

func TestHoldersWithoutAnIDCountOnlyWhenTheyAreCertain(t *testing.T) {
	view := innodbView{
		transactions: []innodbTransaction{{"7", "waiter", "row", true}, {"0", "holder", "", true}, {"0", "reader", "", false}},
		waits:        []lockWait{{"7", "0", "row"}},
	}
	check := func(want ...string) {
		t.Helper()
		var got []string
		for _, pair := range view.blockings() {
			got = append(got, pair[1].connection)
		}
		slices.Sort(got)
		if !slices.Equal(got, want) {
			t.Errorf("it waits for %q; want %q", got, want)
		}
	}
	check("holder")
	view.transactions = append(view.transactions, innodbTransaction{"0", "other", "", true})
	check()
	view.waits = append(view.waits, view.waits[0])
	check("holder", "other")
}
