package token

import (
	"math/rand/v2"
	"strings"
	"testing"
)

var hash = strings.Repeat("0123456789abcdef", 4)

func TestParse(t *testing.T) {
	const bootstrap = "abc123.0123456789abcdef"
	for text, want := range map[string]Token{
		"K10" + hash + "::server:p:w":                    {hash, ServerUser, "p:w"},
		" K10" + strings.ToUpper(hash) + "::node:pw\r\n": {hash, AgentUser, "pw"},
		"K10" + hash + "::" + bootstrap:                  {hash, "", bootstrap},
		bootstrap:                                        {"", "", bootstrap},
		`a "$b" c`:                                       {"", "", `a "$b" c`},
		"K10 is my dog":                                  {"", "", "K10 is my dog"},
	} {
		if got, err := Parse(text); err != nil || got != want {
			t.Errorf("%q: got %+v and %v", text, got, err)
		}
	}
}

func TestParseRefusesWithoutQuoting(t *testing.T) {
	for text, want := range map[string]string{
		" ":                                 "empty",
		"K10" + hash:                        "cut short",
		"K10" + hash + "::server:":          "cut short",
		"K10" + hash + "::hunter2":          "cut short",
		"K10" + hash[1:] + "::node:hunter2": "damaged",
		"K11" + hash + "::node:hunter2":     "upgrade",
		"hunter2\nhunter2":                  "one line",
		strings.Repeat("hunter2", 200):      "longer",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.30q: got %v, want %q", text, err, want)
		}
	}
}

func TestAnyPasswordSurvivesTheFullForm(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	alphabet := []rune("aK10:.$'\"é")
	for range 2000 {
		password := make([]rune, 1+random.IntN(30))
		for i := range password {
			password[i] = alphabet[random.IntN(len(alphabet))]
		}
		want := Token{hash, ServerUser, string(password)}
		if got, err := Parse(want.Text()); err != nil || got != want {
			t.Fatalf("%+v became %+v and %v", want, got, err)
		}
	}
	if made, err := Parse(NewBootstrap()); err != nil || !made.IsBootstrap() {
		t.Errorf("a new bootstrap token parses as %+v and %v", made, err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("K10" + hash + "::server:pw")
	f.Add("abc123.0123456789abcdef")
	f.Fuzz(func(t *testing.T, text string) {
		if first, err := Parse(text); err == nil {
			if again, err := Parse(first.Text()); err != nil || again != first || first.Secret == "" {
				t.Errorf("%+v became %+v and %v", first, again, err)
			}
		}
	})
}

func TestIsRandomPassword(t *testing.T) {
	for text, want := range map[string]bool{NewPassword(): true, "": false, "harbour": false, "a-long-phrase-that-a-person-chose": false} {
		if IsRandomPassword(text) != want {
			t.Errorf("%q: want %t", text, want)
		}
	}
}
