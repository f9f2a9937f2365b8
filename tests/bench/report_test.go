package main

import (
	"strings"
	"testing"

	"skerry/tests/harness"
)

func TestTableJudgesSkerryAgainstStock(t *testing.T) {
	stock := result{name: "stock", anonymousMiB: 300, startSeconds: 5}
	skerry := result{name: "skerry", anonymousMiB: 150, startSeconds: 5.5}
	harness.Must(t, harness.Contains(table([]result{stock, skerry}),
		"| 300 | 150 | 0.50× | at most 0.6×: pass |\n",
		"| 5.0 | 5.5 | 1.10× | at most 1×: miss |\n",
		"| Idle writes, KiB/min | 0 | 0 |  |  |\n"))

	if alone := table([]result{skerry}); strings.Contains(alone, "×") {
		t.Errorf("a comparison with no baseline:\n%s", alone)
	}
}

func TestFigureTableJudgesEachTarget(t *testing.T) {
	harness.Must(t, harness.Contains(figureTable("agent", []figure{{"Memory", 60, 60}, {"Start", 5.2, 5}, {"Bytes", 9, 0}}),
		"| Memory | 60.0 | at most 60: pass |\n", "| Start | 5.2 | at most 5: miss |\n", "| Bytes | 9.0 |  |\n"))
}
