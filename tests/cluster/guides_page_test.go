package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"skerry/tests/harness"
)

const guidesDir = "../../docs/guides"

// A guideStep is a shell block of a page, or something that its reader does by hand.
//
// A block runs on the host that "# on HOST" last named. A text block after it is
// all that it prints, with … for any text and, alone on a line, for any lines.
// Its fence may say "sh fails", or "sh settles" to repeat it until it is right.
// A line that begins with "> " is done by hand.
type guideStep struct {
	line                int
	byHand              string
	host, script, shows string
	fails, settles      bool
}

var (
	guidePart = regexp.MustCompile("(?ms)^> ([^\n]*)$|^```([^\n]*)\n(.*?)^```$")
	guideHost = regexp.MustCompile(`^# on (\S+)\n`)
)

// parseGuide refuses any block that would go unchecked.
func parseGuide(page string) (steps []guideStep, err error) {
	var host string
	for _, at := range guidePart.FindAllStringSubmatchIndex(page, -1) {
		step := guideStep{line: 1 + strings.Count(page[:at[0]], "\n")}
		if at[2] >= 0 {
			step.byHand = page[at[2]:at[3]]
			steps = append(steps, step)
			continue
		}
		fence, body := page[at[4]:at[5]], page[at[6]:at[7]]
		switch last := len(steps) - 1; fence {
		case "text":
			if last < 0 || steps[last].script == "" || steps[last].shows != "" {
				return nil, fmt.Errorf("line %d: no command prints this", step.line)
			}
			steps[last].shows = body
		case "sh", "sh fails", "sh settles":
			if named := guideHost.FindStringSubmatch(body); named != nil {
				host = named[1]
			}
			if host == "" {
				return nil, fmt.Errorf("line %d: no host is named", step.line)
			}
			step.host, step.script, step.fails, step.settles = host, body, fence == "sh fails", fence == "sh settles"
			steps = append(steps, step)
		default:
			return nil, fmt.Errorf("line %d: a %q block would not be run", step.line, fence)
		}
	}
	if len(steps) == 0 {
		return nil, errors.New("it has no commands")
	}
	return steps, nil
}

func readGuide(t *testing.T, name string) []guideStep {
	t.Helper()
	page, err := os.ReadFile(filepath.Join(guidesDir, name))
	harness.Must(t, err)
	steps, err := parseGuide(string(page))
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return steps
}

// printsAsShown compares output with a page's, but for blank lines and the width of spaces.
func printsAsShown(printed, shown string) bool {
	tidy := func(text string) (tidied string) {
		for line := range strings.Lines(text) {
			if words := strings.Fields(line); len(words) > 0 {
				tidied += strings.Join(words, " ") + "\n"
			}
		}
		return tidied
	}
	pattern := "^"
	for line := range strings.Lines(tidy(shown)) {
		if line == "…\n" {
			pattern += `(?:.*\n)*`
		} else {
			pattern += strings.ReplaceAll(regexp.QuoteMeta(line), "…", ".*")
		}
	}
	return regexp.MustCompile(pattern + "$").MatchString(tidy(printed))
}

func TestGuidesParse(t *testing.T) {
	pages, err := os.ReadDir(guidesDir)
	harness.Must(t, err)
	for _, page := range pages {
		readGuide(t, page.Name())
	}

	steps, err := parseGuide("```sh\n# on a\nx\n```\n> Pull it.\n```sh fails\ny\n```\nSo:\n```text\nno\n```\n")
	want := []guideStep{{line: 1, host: "a", script: "# on a\nx\n"}, {line: 5, byHand: "Pull it."}, {line: 6, host: "a", script: "y\n", shows: "no\n", fails: true}}
	if !reflect.DeepEqual(steps, want) {
		t.Errorf("got %+v: %v", steps, err)
	}
	for _, page := range []string{"Words.", "```sh\nx\n```", "```bash\n# on a\nx\n```", "> Pull it.\n```text\nx\n```"} {
		if _, err := parseGuide(page); err == nil {
			t.Errorf("%q was accepted", page)
		}
	}
}

func TestGuidesCompareOutput(t *testing.T) {
	for shown, want := range map[string]bool{
		"NAME AGE\nweb (1) 5s\n": true, "…\nweb … …s\n…\n": true,
		"NAME AGE\n": false, "web (1) 5s\n": false, "NAME…5s\n": false, "…\nweb .1. 5s\n": false, "…\nweb …\nNAME …\n": false,
	} {
		if printsAsShown("NAME     AGE\n\nweb (1)  5s", shown) != want {
			t.Errorf("%q: want %t", shown, want)
		}
	}
}
