package main

import (
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

var percentEscape = regexp.MustCompile(`%[[:xdigit:]]{2}`)

// escapeWord percent-encodes a key or token, so that it is harmless to a terminal
// and stays one word when it is pasted into a shell. Quotes would not do: the
// shell removes them, and runs a $(…) between them.
func escapeWord(word string) string {
	var b strings.Builder
	for i := 0; i < len(word); {
		r, size := utf8.DecodeRuneInString(word[i:])
		visible := (unicode.IsLetter(r) || unicode.IsDigit(r)) && !unicode.Is(unicode.Other_Default_Ignorable_Code_Point, r)
		// A key is not to look like a flag, nor like a URL given by mistake.
		plain := strings.ContainsRune(":._", r) || i > 0 && strings.ContainsRune("-+=@", r) || r == '/' && !strings.HasSuffix(word[:i], ":")
		for _, c := range []byte(word[i : i+size]) {
			if visible || plain {
				b.WriteByte(c)
			} else {
				fmt.Fprintf(&b, "%%%02X", c)
			}
		}
		i += size
	}
	return b.String()
}

// unescapeWord undoes escapeWord. A % that starts no escape stands for itself.
func unescapeWord(word string) string { return unescape(word, "") }

// unescapePattern is unescapeWord for a glob, in which an escaped * is no wildcard.
func unescapePattern(pattern string) string { return unescape(pattern, `\`) }

func unescape(word, quote string) string {
	return percentEscape.ReplaceAllStringFunc(word, func(escape string) string {
		c, _ := url.PathUnescape(escape)
		return quote + c
	})
}

// escapeText makes what a server sent safe to print.
func escapeText(text string) string {
	quoted := strconv.Quote(text)
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}
