package main

import (
	"context"
	"encoding/xml"
	"errors"
	"strings"
	"testing"

	"skerry/tests/harness"
)

func sampleResults() *results {
	return &results{Jobs: map[string]*outcome{
		"stock-idle": {Column: "stock", Samples: map[measure][]float64{serverMemory: {300}, startTime: {5}, writeRate: {1000}, serverWrites: {0}, listTail: {0}}},
		"skerry-idle": {Column: "skerry", Samples: map[measure][]float64{
			serverMemory: {120}, startTime: {9, 3.5, 1}, writeRate: {990}, serverWrites: {10}, serverCPU: {1}, agentMemory: {45}, download: {61}, listTail: {0},
		}},
	}}
}

func TestTableJudgesEachTarget(t *testing.T) {
	harness.Must(t, harness.Contains(sampleResults().tables(),
		"| 300 | 120 | 0.40× | at most 0.42× | pass |\n",
		"| 5.00 | 3.50 | 0.70× | at most 0.6× | miss |\n",
		"| 1000 | 990 | 0.99× | at least 1× | miss |\n",
		"|  | 45.0 |  | at most 45 | pass |\n",
		"|  | 61.0 |  | at most 60 | miss |\n",
		"| 0 | 0 | 0× | at most 1× | pass |\n",
		// Neither a missing figure nor a missing baseline is a pass.
		"|  |  |  | at most 15 | not measured |\n",
		"|  | 1.00 |  | at most 0.4× | not measured |\n",
		"| 0 | 10.0 |  | at most 0.02× | not measured |\n"))
}

func TestPlotShowsWhatBothHave(t *testing.T) {
	plot := sampleResults().plot()
	harness.Must(t, xml.Unmarshal([]byte(plot), new(struct{})))
	harness.Must(t, harness.Contains(plot, `width="330.0"`, `width="132.0"`, "120 (0.40×)"))
	if strings.Contains(plot, string(serverCPU)) {
		t.Errorf("a measure with no baseline is drawn:\n%s", plot)
	}
}

func TestRunsAddUpAndAFailureLosesOnlyItsOwn(t *testing.T) {
	dir := t.TempDir()
	run := func(jobs ...job) (*results, error) {
		r, err := openResults(dir, quick)
		harness.Must(t, err)
		return r, runPhase(t.Context(), jobs, quick, "hash", r)
	}
	finds := func(name string, m measure, value float64) job {
		return job{name: name, column: "skerry", run: func(t *trial, _ context.Context) error { t.record(m, value); return nil }}
	}
	_, err := run(finds("first", download, 50), finds("second", agentMemory, 40))
	harness.Must(t, err)

	fails := job{name: "second", column: "skerry", run: func(t *trial, _ context.Context) error {
		t.record(agentMemory, 1)
		return errors.New("it broke\nlogs")
	}}
	r, err := run(fails, finds("third", agentTraffic, 20))
	if err == nil {
		t.Error("the run passed with a failed job")
	}
	harness.Must(t, harness.Contains(r.tables(), "at most 60 | pass", "at most 45 | not measured", "at most 15 | miss", "second failed: it broke\n"))

	if _, err := openResults(dir, full); err == nil {
		t.Error("figures of two methods were mixed")
	}
}
