package conformance

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"skerry/tests/harness"
)

// results is the record of every try of every test, in this run and earlier
// ones. Its file has a line "STATE NAME" for each, in ginkgo's words.
type results struct {
	dir  string
	file *os.File

	mu    sync.Mutex
	tries map[string][]string
}

func openResults(t *testing.T, dir string) *results {
	harness.Must(t, os.MkdirAll(dir, 0o755))
	file, err := os.OpenFile(filepath.Join(dir, "results.txt"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	harness.Must(t, err)
	t.Cleanup(func() { harness.Must(t, file.Close()) })
	text, err := os.ReadFile(file.Name())
	harness.Must(t, err)
	r := &results{dir: dir, file: file, tries: map[string][]string{}}
	for line := range strings.Lines(string(text)) {
		state, test, _ := strings.Cut(line, " ")
		r.tries[key(test)] = append(r.tries[key(test)], state)
	}
	return r
}

// key evens out the spaces, on which ginkgo's ways to name a test differ.
func key(test string) string { return strings.Join(strings.Fields(test), " ") }

func (r *results) add(state, test string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tries[key(test)] = append(r.tries[key(test)], state)
	_, err := fmt.Fprintln(r.file, state, key(test))
	return err
}

func (r *results) of(test string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.tries[key(test)]
}

func (r *results) passed(test string) bool { return slices.Contains(r.of(test), "passed") }

// report prints the count, and fails unless every test has passed.
func (r *results) report(t *testing.T, tests []string) {
	var passed, retried int
	for _, test := range tests {
		switch tries := r.of(test); {
		case len(tries) == 0:
			t.Errorf("not run: %s", test)
		case !r.passed(test):
			t.Errorf("%s: %s", tries[len(tries)-1], test)
		default:
			passed++
			if slices.ContainsFunc(tries, func(state string) bool { return state != "passed" && state != "interrupted" }) {
				retried++
			}
		}
	}
	t.Logf("%d of %d passed, %d of them after a failure", passed, len(tests), retried)
}

// attempt records each test of one ginkgo run once.
type attempt struct {
	t       *testing.T
	results *results
	pending map[string]bool
}

func newAttempt(t *testing.T, results *results, tests []string) *attempt {
	a := &attempt{t: t, results: results, pending: map[string]bool{}}
	for _, test := range tests {
		a.pending[key(test)] = true
	}
	return a
}

func (a *attempt) record(state, test string) {
	if a.pending[key(test)] {
		delete(a.pending, key(test))
		fmt.Println(state, test)
		harness.Must(a.t, a.results.add(state, test))
	}
}

var (
	verdict = regexp.MustCompile(`^• (\[FAILED\] )?\[[0-9.]+ seconds\]\n`)
	// Ginkgo adds the step that failed to a test's name, and then its labels.
	decoration = regexp.MustCompile(`\[(It|\w+Each|DeferCleanup \(Each\))\] | \[[^\[]*\]\n`)
)

// follow records results as ginkgo prints them: a verdict, and the test's name
// on the next line.
func (a *attempt) follow(output io.Reader) {
	lines := bufio.NewReader(output)
	for previous := ""; ; {
		line, err := lines.ReadString('\n')
		if errors.Is(err, io.EOF) {
			return
		}
		harness.Must(a.t, err)
		if match := verdict.FindStringSubmatch(previous); match != nil {
			state := "passed"
			if match[1] != "" {
				state = "failed"
			}
			a.record(state, decoration.ReplaceAllString(line, ""))
		}
		previous = line
	}
}

// readReport records the rarer ends of a test, such as a panic or skipping itself.
func (a *attempt) readReport(file string) {
	data, err := os.ReadFile(file)
	harness.Must(a.t, err)
	var suites []struct {
		SpecReports []struct {
			ContainerHierarchyTexts           []string
			LeafNodeType, LeafNodeText, State string
			NumAttempts                       int
		}
	}
	harness.Must(a.t, json.Unmarshal(data, &suites))
	for _, suite := range suites {
		for _, spec := range suite.SpecReports {
			if spec.NumAttempts > 0 && spec.LeafNodeType == "It" {
				a.record(spec.State, strings.Join(append(spec.ContainerHierarchyTexts, spec.LeafNodeText), " "))
			}
		}
	}
}

func TestResultsOutlastAnInterruption(t *testing.T) {
	const good, bad, cutShort = "[sig-a] Pods start [Conformance]", "[sig-a] Pods  stop [Slow]", "[sig-b] Jobs end"
	dir := t.TempDir()
	newAttempt(t, openResults(t, dir), []string{good, bad, cutShort}).follow(strings.NewReader(`• [1.250 seconds]
[sig-a] Pods start [Conformance] [sig-a, Conformance]
  • [1.000 seconds]
  [sig-b] Jobs end [sig-b]
• [FAILED] [60.000 seconds]
[sig-a] Pods [BeforeEach] stop [Slow] [sig-a, Slow]
• [INTERRUPTED] [3.000 seconds]
[sig-b] Jobs [It] end [sig-b]
`))
	resumed := openResults(t, dir)
	for test, want := range map[string][]string{good: {"passed"}, bad: {"failed"}, cutShort: nil} {
		if got := resumed.of(test); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", test, got, want)
		}
	}
}
