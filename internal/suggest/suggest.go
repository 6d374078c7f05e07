// Package suggest finds the word that a misspelt one was meant to be.
package suggest

import (
	"fmt"
	"strings"

	"github.com/agext/levenshtein"
)

// Fold drops what people vary when they type a name: case and underscores.
func Fold(name string) string {
	return strings.ToLower(strings.ReplaceAll(name, "_", ""))
}

// Distance counts the edits between two folded words. Two neighbouring letters
// that changed places are one edit.
func Distance(a, b string) int {
	a, b = Fold(a), Fold(b)
	for i := 0; len(a) == len(b) && i+1 < len(a); i++ {
		if a[i] != b[i] {
			if a[i] == b[i+1] && a[i+1] == b[i] && a[i+2:] == b[i+2:] {
				return 1
			}
			break
		}
	}
	return levenshtein.Distance(a, b, nil)
}

// Closest returns the candidate nearest to word, or "" if none is near.
func Closest(word string, candidates []string) string {
	best, limit := "", min(1+len(word)/4, 3)
	for _, c := range candidates {
		if len(word) > len(c)+8 {
			continue
		}
		if d := Distance(word, c); d <= limit {
			best, limit = c, d-1
		}
	}
	return best
}

// Hint asks whether the closest candidate was meant, or else returns otherwise.
func Hint(word string, candidates []string, otherwise string) string {
	if c := Closest(word, candidates); c != "" {
		return fmt.Sprintf("did you mean %q?", c)
	}
	return otherwise
}
