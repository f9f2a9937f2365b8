package service

import (
	"errors"
	"strings"
)

var errOpenQuote = errors.New("a quotation mark is not closed")

// Split separates text into words as a shell does, but expands nothing.
func Split(text string) (words []string, err error) {
	const spaces = " \t\r\n"
	for {
		if text = strings.TrimLeft(strings.TrimPrefix(strings.TrimLeft(text, spaces), "\\\n"), spaces); text == "" {
			return words, nil
		}
		var word string
		if word, text, err = cutWord(text, spaces); err != nil {
			return nil, err
		}
		words = append(words, word)
	}
}

// cutWord unquotes text up to the first of ends that stands outside quotes.
func cutWord(text, ends string) (word, rest string, err error) {
	var b strings.Builder
	var quote byte
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case quote != 0 && c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case quote == 0 && strings.IndexByte(ends, c) >= 0:
			return b.String(), text[i:], nil
		case c == '\\' && i+1 < len(text) && (quote == 0 || quote == '"' && strings.IndexByte("\"\\`$\n", text[i+1]) >= 0):
			if i++; text[i] != '\n' {
				b.WriteByte(text[i])
			}
		default:
			b.WriteByte(c)
		}
	}
	if quote != 0 {
		return "", "", errOpenQuote
	}
	return b.String(), "", nil
}

// Quote returns text as one word, which a shell and systemd's environment files read alike.
func Quote(text string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "`", "\\`", `$`, `\$`).Replace(text) + `"`
}
