package main

import (
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEscapeWord(t *testing.T) {
	for key, want := range map[string]string{
		"lock:shop.Inventory:a-b/c@d": "lock:shop.Inventory:a-b/c@d",
		"lock:库存:é":                   "lock:库存:é",
		"lock:$(a b)\n\xff":           "lock:%24%28a%20b%29%0A%FF",
		"-x%41":                       "%2Dx%2541",
	} {
		assert.Equal(t, want, escapeWord(key))
	}
	assert.Equal(t, "100%", unescapeWord("100%"))
}

func FuzzPrintedKeyCanBeTyped(f *testing.F) {
	for _, key := range []string{"\x1b[2J\u009b\u202e\u3164", "%25%", "redis://x", "'\"`\\*?[{~#!&|;<>", "\xc3\ufffd"} {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, key string) {
		word := escapeWord(key)
		require.Equal(t, key, unescapeWord(word))
		require.False(t, strings.ContainsAny(word, " '\"`\\*?[{~#!&|;<>$(\u3164") || redisURL.MatchString(word), word)
		require.False(t, strings.ContainsFunc(word+escapeText(key), func(r rune) bool { return !unicode.IsPrint(r) }))
	})
}
