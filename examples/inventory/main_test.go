package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/testserver"
)

func TestMain(m *testing.M) {
	testserver.RunWorkers(map[string]func([]string) error{
		"inventory": func(args []string) error { return run(context.Background(), os.Stdout, args[0]) },
	})
	m.Run()
}

func TestInMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, run(t.Context(), &out, ""))
		assert.Equal(t, `Five calls at once (. waits, # runs, 20ms a column):
  product 0  ##########
  product 0  ..........##########
  product 0  ....................##########
  product 1  ##########
  product 2  ##########

10 buyers for a stock of 8:
  without the lock: 10 sold, 7 left in stock
  with the lock:     8 sold, 0 left in stock
`, out.String())
	})
}

func TestTwoProcessesShareOneStock(t *testing.T) {
	url := testserver.Redis(t).URL()
	total := 0
	for _, w := range []*testserver.Worker{testserver.StartWorker(t, "inventory", url), testserver.StartWorker(t, "inventory", url)} {
		line := w.Line()
		for !strings.Contains(line, "with the lock") {
			line = w.Line()
		}
		var sold int
		_, err := fmt.Sscanf(strings.TrimSpace(line), "with the lock: %d sold, 0 left", &sold)
		require.NoError(t, err, line)
		require.NoError(t, w.Wait())
		total += sold
	}
	assert.Equal(t, initialStock, total)
}
