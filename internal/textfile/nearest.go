package textfile

import "strings"

// Nearest returns the known word that word most likely stands for, or "" if
// none is close. Letter case, dashes and underscores make no difference.
func Nearest(word string, known []string) string {
	word = fold(word)
	best, bestDistance := "", min(len(word)/4+1, 3)+1
	for _, candidate := range known {
		folded := fold(candidate)
		if max(len(word)-len(folded), len(folded)-len(word)) >= bestDistance {
			continue
		}
		if d := distance(word, folded); d < bestDistance && d < len(word) {
			best, bestDistance = candidate, d
		}
	}
	return best
}

func fold(word string) string {
	return strings.Map(func(r rune) rune {
		if strings.ContainsRune("-_ ", r) {
			return -1
		}
		return r
	}, strings.ToLower(word))
}

// distance counts the insertions, deletions, replacements and swaps of
// neighbours that turn a into b.
func distance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			default:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					d[i][j] = min(d[i][j], 1+d[i-2][j-2])
				}
			}
		}
	}
	return d[len(a)][len(b)]
}
