package images

import (
	"fmt"
	"strings"
	"testing"
)

func TestParseList(t *testing.T) {
	l, err := parseList("l.txt", "# base\n busybox \n\nhttps://me:hunter2@a.test/app\na.test:5000/team/app:1 # ours\n")
	if got, want := fmt.Sprint(l.names), "[docker.io/library/busybox:latest a.test:5000/team/app:1]"; got != want || l.whole {
		t.Errorf("got %s (whole: %t), want %s", got, l.whole, want)
	}
	if err == nil || !strings.HasPrefix(err.Error(), "l.txt:4: ") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got error %v", err)
	}
}

func FuzzParseList(f *testing.F) {
	f.Add("busybox # base\na.test/app:1@sha256:" + strings.Repeat("0", 64) + "\nNot A Name")
	f.Fuzz(func(t *testing.T, text string) {
		l, err := parseList("l.txt", text)
		if l.whole != (err == nil) {
			t.Fatalf("whole is %t with error %v", l.whole, err)
		}
		var clean strings.Builder
		for _, name := range l.names {
			clean.WriteString(name.String() + "\n")
		}
		// A name near the length limit may pass it when spelled out in full.
		if again, err := parseList("l.txt", clean.String()); err == nil && fmt.Sprint(again.names) != fmt.Sprint(l.names) {
			t.Fatalf("%v reads back as %v", l.names, again.names)
		}
	})
}
