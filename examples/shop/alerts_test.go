package main

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/taglock/taglock/internal/testserver"
)

const alertsFile = "../../otellock/alerts.yml"

func TestAlertsPassPromtool(t *testing.T) {
	t.Parallel()
	promtool := testserver.Find(t, "promtool")
	for _, args := range [][]string{{"check", "rules", alertsFile}, {"test", "rules", "../../otellock/alerts_test.yml"}} {
		out, err := exec.Command(promtool, args...).CombinedOutput()
		assert.NoError(t, err, "%s", out)
	}
}

var (
	selectorPattern = regexp.MustCompile(`(\w*_\w+)(?:\{([^}]*)\})?(\(?)`) // a function, if the last group matches
	matcherPattern  = regexp.MustCompile(`(\w+)(?:=~|!~|!=|=)"([^"]*)"`)
	groupingPattern = regexp.MustCompile(`by \(([^)]*)\)`)
	templatePattern = regexp.MustCompile(`\$labels\.(\w+)`)
)

func TestAlertsNameOnlyWhatTheShopExports(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	f.restock("tea", 1)
	scrape := f.shops[0].get("/metrics")
	exported := func(metric, label, value string) {
		assert.Regexp(t, `(?m)^`+metric+`\{(.*,)?`+label+`="`+value+`"`, scrape)
	}

	var file struct {
		Groups []struct {
			Rules []struct {
				Alert, Expr string
				Annotations map[string]string
			}
		}
	}
	text, err := os.ReadFile(alertsFile)
	require.NoError(t, err)
	require.NoError(t, yaml.Unmarshal(text, &file))
	require.Len(t, file.Groups, 1)
	require.Len(t, file.Groups[0].Rules, 4)

	for _, rule := range file.Groups[0].Rules {
		var labels []string
		for _, grouping := range groupingPattern.FindAllStringSubmatch(rule.Expr, -1) {
			labels = append(labels, strings.Split(grouping[1], ", ")...)
		}
		for _, annotation := range rule.Annotations {
			for _, use := range templatePattern.FindAllStringSubmatch(annotation, -1) {
				labels = append(labels, use[1])
			}
		}
		metrics := 0
		for _, selector := range selectorPattern.FindAllStringSubmatch(rule.Expr, -1) {
			if selector[3] != "" {
				continue
			}
			metrics++
			for _, label := range labels {
				if label != "job" { // which Prometheus adds
					exported(selector[1], label, `[^"]+`)
				}
			}
			for _, matcher := range matcherPattern.FindAllStringSubmatch(selector[2], -1) {
				for value := range strings.SplitSeq(matcher[2], "|") {
					exported(selector[1], matcher[1], regexp.QuoteMeta(value))
				}
			}
		}
		assert.Positive(t, metrics, rule.Alert)
		assert.NotEmpty(t, labels, rule.Alert)
	}
}
