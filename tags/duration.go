package tags

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

const (
	// minLease leaves time for a renewal to cross a network.
	minLease = 10 * time.Millisecond
	// maxDuration keeps sums of durations and clock readings from overflowing.
	maxDuration = 10 * 365 * 24 * time.Hour
)

// ParseWait reads the value of wait=: a duration, 0, or "forever", which is the
// longest Duration.
func ParseWait(text string) (time.Duration, error) {
	if strings.EqualFold(strings.TrimSpace(text), "forever") {
		return math.MaxInt64, nil
	}
	return duration(text, "500ms, 2s, 0 or forever")
}

// ParseLease reads the value of lease=: a duration of at least 10ms.
func ParseLease(text string) (time.Duration, error) {
	d, err := duration(text, "500ms, 30s or 2m")
	if err == nil && d < minLease {
		return 0, fmt.Errorf("%q is too short to keep a lock: use at least %v", text, minLease)
	}
	return d, err
}

// ParseHold reads the value of hold=: a duration, or 0 for none.
func ParseHold(text string) (time.Duration, error) {
	return duration(text, "30s, 1m or 24h")
}

func duration(text, examples string) (time.Duration, error) {
	clean := strings.ToLower(strings.TrimSpace(text))
	// A space may stand beside a unit, but "1 5s" is not 15s.
	words := strings.Fields(clean)
	for i := 1; i < len(words); i++ {
		if isDigit(words[i-1][len(words[i-1])-1]) && isDigit(words[i][0]) {
			words[i] = " " + words[i]
		}
	}
	clean = strings.Join(words, "")

	d, err := time.ParseDuration(clean)
	switch {
	case err == nil && d < 0:
		return 0, fmt.Errorf("%q is negative: write, for example, %s", text, examples)
	case err == nil && d > maxDuration:
		return 0, fmt.Errorf("%q is over the limit of ten years: write, for example, %s", text, examples)
	case err == nil:
		return d, nil
	}
	if n, err := strconv.ParseFloat(clean, 64); err == nil && n > 0 && isDigit(clean[0]) {
		likely, other := clean+"s", clean+"ms"
		if n >= 500 { // Java's libraries count in milliseconds
			likely, other = other, likely
		}
		return 0, mendable{fmt.Sprintf("%q has no unit: write %s or %s", text, likely, other), likely}
	}
	if days, err := strconv.ParseUint(strings.TrimSuffix(clean, "d"), 10, 12); err == nil {
		hours := fmt.Sprintf("%dh", days*24)
		return 0, mendable{fmt.Sprintf("%q is in days, and the largest unit is the hour: write %s", text, hours), hours}
	}
	return 0, fmt.Errorf("%q is not a duration: write, for example, %s", text, examples)
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
