package readsplit

import "testing"

func TestFiltersThatMayDropTables(t *testing.T) {
	for _, c := range []struct {
		column, value string
		drops         bool
	}{
		{"Replicate_Do_DB", "shop_0", false},
		{"Replicate_Ignore_Table", "mysql.user,shopX0.t", false},
		{"Replicate_Ignore_Table", "mysql.user,shop_0.t", true},
		{"Replicate_Wild_Ignore_Table", "mysql.%", false},
		{"Replicate_Wild_Ignore_Table", "sh%.log%", true},
		{"Replicate_Wild_Do_Table", `shop\_%.%`, false},
		{"Replicate_Wild_Do_Table", `shop\_0.%s`, true},
		{"Replicate_Do_Table", "shop_0._shardgate_heartbeats", true},
	} {
		var f filters
		f.note(c.column, c.value)
		if got := f.mayDropTablesOf("shop_0"); got != c.drops || !f.present {
			t.Errorf("%s = %s: drops tables is %v", c.column, c.value, got)
		}
	}
}
