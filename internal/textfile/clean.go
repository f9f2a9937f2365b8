package textfile

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"skerry/internal/health"
)

const (
	ctrlZ     = "\x1a"
	zeroWidth = "\ufeff\u200b\u2060"
	fixUTF8   = "save the file as plain UTF-8 text"
)

type lineError struct {
	line int
	err  error
}

func (e *lineError) Error() string { return fmt.Sprintf("line %d: %v", e.line, e.err) }

func (e *lineError) Unwrap() error { return e.err }

// Clean returns text as UTF-8 with LF line ends and unchanged line numbers.
// It decodes UTF-16, and drops byte order marks and a final Ctrl-Z. No-break
// and zero-width spaces, which come with text copied from web pages, are
// repaired in the margins and after a key, and kept inside values. Bytes in
// another encoding are accepted only in # comments, where no guess is needed.
func Clean(data []byte) ([]byte, error) {
	text := decodeUTF16(data)
	if strings.Contains(text, "\r") { // or it would be copied for nothing
		text = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(text)
	}
	if body, tail, found := strings.Cut(text, ctrlZ); found && strings.Trim(tail, ctrlZ+"\n") == "" {
		text = body
	}
	clean, number := make([]byte, 0, len(text)+1), 0
	for line := range strings.SplitSeq(text, "\n") {
		number++
		if strings.Contains(line, "\x00") {
			return nil, &lineError{number, health.Problemf(fixUTF8+", or restore it if it is damaged", "found a NUL byte")}
		}
		if !utf8.ValidString(line[:commentStart(line)]) {
			return nil, &lineError{number, health.Problemf(fixUTF8, "the text is neither UTF-8 nor UTF-16")}
		}
		clean = append(append(clean, repairSpaces(strings.ToValidUTF8(line, "\ufffd"))...), '\n')
	}
	return clean[:len(clean)-1], nil
}

// decodeUTF16 returns data unchanged unless it starts with a UTF-16 byte order
// mark or with an ASCII character in UTF-16.
func decodeUTF16(data []byte) string {
	var order binary.ByteOrder
	switch {
	case len(data) < 2 || len(data)%2 != 0:
		return string(data)
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), data[0] != 0 && data[1] == 0:
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}), data[0] == 0 && data[1] != 0:
		order = binary.BigEndian
	default:
		return string(data)
	}
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	return string(utf16.Decode(units))
}

// commentStart returns where a line's comment begins, or the line's length.
// A # that follows a quote may be part of a value, so it does not count.
func commentStart(line string) int {
	i := strings.IndexAny(line, `#"'`)
	if i >= 0 && line[i] == '#' && (i == 0 || line[i-1] == ' ' || line[i-1] == '\t') {
		return i
	}
	return len(line)
}

func repairSpaces(line string) string {
	body := strings.TrimLeftFunc(line, func(r rune) bool { return isBlank(r) || r == '-' })
	margin := strings.Map(plainSpace, line[:len(line)-len(body)])
	if key, value, found := strings.Cut(body, ":"); found && !strings.ContainsAny(key, `"'`) {
		rest := strings.TrimLeftFunc(value, isBlank)
		body = key + ":" + strings.Map(plainSpace, value[:len(value)-len(rest)]) + rest
	}
	trimmed := strings.TrimRightFunc(body, isBlank)
	return margin + trimmed + strings.Map(plainSpace, body[len(trimmed):])
}

func isBlank(r rune) bool {
	return r == '\t' || unicode.Is(unicode.Zs, r) || strings.ContainsRune(zeroWidth, r)
}

func plainSpace(r rune) rune {
	switch {
	case strings.ContainsRune(zeroWidth, r):
		return -1
	case unicode.Is(unicode.Zs, r):
		return ' '
	}
	return r
}
