package bench

import (
	"strings"
	"testing"
)

func TestReportJudgesMediansAgainstTheirTargets(t *testing.T) {
	for want, r := range map[string]row{
		"1.50 1.5 × floor: met":        {samples: samples{90, 3, 1}, floor: samples{2}, limit: 1.5},
		"1.75 1.5 × floor: MISSED":     {samples: samples{3, 4}, floor: samples{1, 2, 9}, limit: 1.5},
		"4.000 to 7.000 3 5 %: MISSED": {samples: samples{4, 6, 7}, unit: "%", limit: 5},
		"9.000 s 9.000 to 9.000 1":     {samples: samples{9}, unit: "s"},
	} {
		var table strings.Builder
		if err := report(&table, []row{r}); err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(strings.Fields(table.String()), " "); !strings.HasSuffix(got, want) {
			t.Errorf("got %q, want it to end with %q", got, want)
		}
	}
}
