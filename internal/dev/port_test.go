package dev

import "testing"

var portExamples = map[string]string{
	"8080:30080":                      "127.0.0.1:8080:server:30080/tcp",
	" localhost:80:80/TCP ":           "127.0.0.1:80:server:80/tcp",
	"53:agent-2:30053/udp":            "127.0.0.1:53:agent-2:30053/udp",
	"0.0.0.0:80:81":                   "0.0.0.0:80:server:81/tcp",
	"[::1]:65535:agent-1:1/udp":       "[::1]:65535:agent-1:1/udp",
	"[::ffff:10.0.0.1]:80:server:443": "10.0.0.1:80:server:443/tcp",
	// These are refused.
	"": "", "80": "", "0:80": "", "80:65536": "", "1:2:3": "", "80:80/sctp": "", "10.0.0:80:80": "", "::1:80:80": "", "80:a b:80": "",
}

func TestParsePort(t *testing.T) {
	for text, want := range portExamples {
		port, err := ParsePort(text)
		if (err != nil) != (want == "") || err == nil && port.String() != want {
			t.Errorf("ParsePort(%q) = %v, %v; want %q", text, port, err, want)
		}
	}
}

func FuzzParsePort(f *testing.F) {
	for text := range portExamples {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		port, err := ParsePort(text)
		if err != nil {
			return
		}
		if again, err := ParsePort(port.String()); err != nil || again != port {
			t.Errorf("%q became %v, and then %v, %v", text, port, again, err)
		}
	})
}
